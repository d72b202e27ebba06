"""Put the shell's own variables where a command named the home folder, the user or the host."""

import re

# Stand-ins for this machine's identity. Commands mark the home folder apart, since a `~` there may be meant as it is.
HOME, USER, HOST = "<home>", "<user>", "<host>"

_POSIX = {HOME: "$HOME", USER: "$USER", HOST: "$(hostname -s)"}
_VARIABLES = {
    "csh": {HOME: "${HOME}", USER: "${USER}", HOST: "`hostname -s`"},
    "cmd": {HOME: "%USERPROFILE%", USER: "%USERNAME%", HOST: "%COMPUTERNAME%"},
    "powershell": {HOME: "${env:USERPROFILE}", USER: "${env:USERNAME}", HOST: "${env:COMPUTERNAME}"},
}
_MARK = f"{HOME}|{USER}|{HOST}"


def expand(command: str, shell: str) -> str:
    if not any(mark in command for mark in _POSIX):
        return command
    if shell == "cmd":  # which expands variables whatever the quoting
        return re.sub(_MARK, lambda mark: _VARIABLES[shell][mark[0]], command)
    if shell == "powershell":
        return re.sub(r"""'(?:[^']|'')*'|"(?:[^"`]|`.)*"|[^\s"']+""", _in_powershell, command)
    variables = _VARIABLES.get(shell, _POSIX)
    return re.sub(
        r"""'[^']*'|"(?:[^"\\]|\\.)*"|(?:[^\s"'\\]|\\.)+""", lambda part: _in_posix(part[0], variables), command
    )


def _in_posix(part: str, variables: dict[str, str]) -> str:
    quote = part[0] if part[0] in "\"'" else ""
    if quote == '"':
        # An empty pair of quotes ends the variable's name; fish has no braces for that.
        return re.sub(rf"({_MARK})(?=([\w\[])?)", lambda mark: variables[mark[1]] + ('""' if mark[2] else ""), part)
    pieces = re.split(f"({_MARK})", part.strip(quote) if quote else part)
    if len(pieces) == 1:
        return part
    return "".join(
        f'"{variables[piece]}"' if piece in variables else quote + piece + quote for piece in pieces if piece
    )


def _in_powershell(found: re.Match[str]) -> str:
    part = found[0]
    if not re.search(_MARK, part):
        return part
    if part[0] == "'":
        part = '"' + re.sub('[$`"\u201c-\u201e]', r"`\g<0>", part[1:-1].replace("''", "'")) + '"'
    elif part[0] != '"':
        part = f'"{part}"' if found.start() else f'& "{part}"'
    return re.sub(_MARK, lambda mark: _VARIABLES["powershell"][mark[0]], part)
