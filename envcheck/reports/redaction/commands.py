"""Put the shell's own variables where a command named the home folder, the user or the host."""

import re

# Placeholders for this machine's identity. In a command the home folder is not `~`, which may be meant as it is there.
HOME = "<home>"
USER = "<user>"
HOST = "<host>"

_ANY_PLACEHOLDER = f"{HOME}|{USER}|{HOST}"
_POSIX_VARIABLES = {HOME: "$HOME", USER: "$USER", HOST: "$(hostname -s)"}
_CSH_VARIABLES = {HOME: "${HOME}", USER: "${USER}", HOST: "`hostname -s`"}
_CMD_VARIABLES = {HOME: "%USERPROFILE%", USER: "%USERNAME%", HOST: "%COMPUTERNAME%"}
_POWERSHELL_VARIABLES = {HOME: "${env:USERPROFILE}", USER: "${env:USERNAME}", HOST: "${env:COMPUTERNAME}"}

# A piece of a command: in single quotes, in double quotes, or without quotes.
_POSIX_PIECE = r"""'[^']*'|"(?:[^"\\]|\\.)*"|(?:[^\s"'\\]|\\.)+"""
_POWERSHELL_PIECE = r"""'(?:[^']|'')*'|"(?:[^"`]|`.)*"|[^\s"']+"""
_SPECIAL_IN_POWERSHELL_STRING = '[$`"\u201c-\u201e]'


def expand_placeholders(command: str, shell: str) -> str:
    """Replace each placeholder with the shell's variable, and change the quotes so that the shell expands it."""
    if not re.search(_ANY_PLACEHOLDER, command):
        return command
    if shell == "cmd":  # it expands variables whatever the quoting
        return _replace_placeholders(command, _CMD_VARIABLES)
    if shell == "powershell":
        return re.sub(_POWERSHELL_PIECE, _expand_powershell_piece, command)
    variables = _CSH_VARIABLES if shell == "csh" else _POSIX_VARIABLES
    return re.sub(_POSIX_PIECE, lambda piece: _expand_posix_piece(piece[0], variables), command)


def _replace_placeholders(text: str, variables: dict[str, str]) -> str:
    return re.sub(_ANY_PLACEHOLDER, lambda placeholder: variables[placeholder[0]], text)


def _expand_posix_piece(piece: str, variables: dict[str, str]) -> str:
    """Put the variables into one piece of a command, in double quotes. The rest of the piece keeps its quoting."""
    if not re.search(_ANY_PLACEHOLDER, piece):
        return piece
    if piece.startswith('"'):
        # An empty pair of quotes ends the variable's name where a letter follows; fish has no braces for that.
        piece = re.sub(rf"({_ANY_PLACEHOLDER})(?=[\w\[])", r'\1""', piece)
        return _replace_placeholders(piece, variables)
    quote = "'" if piece.startswith("'") else ""
    expanded = ""
    for part in re.split(f"({_ANY_PLACEHOLDER})", piece.strip(quote)):
        if part in variables:
            expanded += f'"{variables[part]}"'
        elif part:
            expanded += quote + part + quote
    return expanded


def _expand_powershell_piece(found: re.Match[str]) -> str:
    """Put the variables into one piece of a command, and the whole piece in double quotes, where they expand."""
    piece = found[0]
    if not re.search(_ANY_PLACEHOLDER, piece):
        return piece
    if piece.startswith("'"):
        content = piece[1:-1].replace("''", "'")
        piece = '"' + re.sub(_SPECIAL_IN_POWERSHELL_STRING, r"`\g<0>", content) + '"'
    elif not piece.startswith('"'):
        is_program = found.start() == 0  # a quoted program runs only after the call operator
        piece = f'& "{piece}"' if is_program else f'"{piece}"'
    return _replace_placeholders(piece, _POWERSHELL_VARIABLES)
