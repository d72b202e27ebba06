"""Words for the user's shell.

A word is either bare or in double quotes, never in single ones, so that redaction can put a variable in place of
the home folder and leave a command that still works.
"""

import re
from collections.abc import Sequence

from envcheck.model.snapshot import Snapshot

WINDOWS_SHELLS = ("cmd", "powershell")

# How each character that is special between double quotes is written there. Where a shell has no escape for it,
# the quotes are closed around it.
_ESCAPES = {
    "posix": {"!": "\"'!'\""} | {char: "\\" + char for char in '$`"\\'},
    "fish": {char: "\\" + char for char in '$"\\'},
    "csh": {char: f'"\\{char}"' for char in '$`"\\!'},
    "powershell": {char: "`" + char for char in '$`"\u201c\u201d\u201e'},
    "cmd": {},
}
_HOME = {"posix": "$HOME", "fish": "$HOME", "csh": "${HOME}", "cmd": "%USERPROFILE%", "powershell": "$env:USERPROFILE"}
_USER = {"posix": "${USER}", "fish": '$USER""', "csh": "${USER}", "cmd": "%USERNAME%", "powershell": "${env:USERNAME}"}
_HOST = {"csh": "`hostname`", "cmd": "%COMPUTERNAME%", "powershell": "${env:COMPUTERNAME}"}


class Unquotable(ValueError):
    """The shell has no way to take this text as text on one line."""


def shell_of(snapshot: Snapshot) -> str:
    if snapshot.environment.shell in _ESCAPES:
        return snapshot.environment.shell
    return "cmd" if snapshot.machine.system.os.value == "windows" else "posix"


def escape(text: str, shell: str) -> str:
    """As it is written between double quotes. A leading `~`, which redaction leaves in paths, means home again."""
    if not text.isprintable() or (shell == "cmd" and any(char in text for char in '"%!')):
        raise Unquotable(text)
    if text == "~" or text.startswith(("~/", "~\\")):
        return _HOME[shell] + escape(text[1:], shell)
    return "".join(_ESCAPES[shell].get(char, char) for char in text)


def quote(word: str, shell: str) -> str:
    # PowerShell takes a bare word that starts with a variable for an expression, so its paths are always quoted.
    others = {"cmd": r"/\\", "powershell": ""}.get(shell, "/,")
    if re.fullmatch(rf"(?!=)[\w+=:.{others}-]+", word, re.ASCII):
        return word
    return f'"{escape(word, shell)}"'


def command(words: Sequence[str], shell: str) -> str:
    line = " ".join(quote(word, shell) for word in words)
    return f"& {line}" if shell == "powershell" and line.startswith('"') else line


def without_identity(line: str, shell: str, *, home: str = "", user: str = "", host: str = "") -> str:
    """The same command, with variables where its paths named the home folder, the user or the host."""
    flags = re.IGNORECASE if shell in WINDOWS_SHELLS else 0
    home = home.rstrip("/\\")
    names = ((user, _USER[shell]), (host, _HOST.get(shell, "$(hostname)")))
    patterns = [(rf"(?<![\w/\\.-]){_written(home, shell)}(?![^/\\\":; ])", _HOME[shell])] if len(home) > 2 else []
    patterns += [
        (rf"(?<![^\W_])(?<![$%{{]){_written(name, shell)}(?![^\W_]|\w*=)", variable) for name, variable in names if name
    ]
    if not patterns:
        return line
    any_pattern = re.compile("|".join(f"({pattern})" for pattern, _ in patterns), flags)

    def in_word(word: re.Match[str]) -> str:
        if "://" in word[0] or not any(separator in word[0] for separator in "/\\"):
            return word[0]  # a user may be called pip or torch
        return any_pattern.sub(lambda found: patterns[(found.lastindex or 1) - 1][1], word[0])

    return re.sub(r'(?:"[^"]*"|\S)+', in_word, line)


def _written(text: str, shell: str) -> str:
    return re.escape("".join(_ESCAPES[shell].get(char, char) for char in text))
