"""What a fix does, before it is worded for an installer and a shell."""

from msgspec import Struct


class SetVariable(Struct, frozen=True):
    name: str
    value: str  # empty: unset it


class SetFolders(Struct, frozen=True):
    """Give a search path these entries; with `prepend`, ahead of those that it has."""

    variable: str
    folders: tuple[str, ...]
    prepend: bool = False


class Link(Struct, frozen=True):
    folder: str  # made if need be
    links: tuple[tuple[str, str], ...]  # each name, and the file that it leads to


class Install(Struct, frozen=True):
    requirements: tuple[str, ...]
    index: str | None = None
    # Write the files again though this version counts as installed, and leave its dependencies alone.
    afresh: bool = False


class Uninstall(Struct, frozen=True):
    names: tuple[str, ...]
    declared: bool = False  # the project asks for them by name, if it has a file that says what it asks for


class Run(Struct, frozen=True):
    words: tuple[str, ...]


Step = SetVariable | SetFolders | Link | Install | Uninstall | Run
