"""Read which files a distribution says that it installed: a wheel's RECORD, or conda's record of it."""

import os

from msgspec import Struct

from envcheck.host import peek
from envcheck.model.packages import Distribution
from envcheck.model.sizes import MIB
from envcheck.probes import conda_meta

_SIZE_LIMIT = 64 * MIB


class RecordedFile(Struct, frozen=True, gc=False):
    size: int | None = None
    digest: str = ""


RecordedFiles = dict[str, RecordedFile]  # by the path from the distribution's entry of sys.path, with "/"


def is_conda_record(distribution: Distribution) -> bool:
    """Tell whether only conda knows of this distribution, so that it has no .dist-info or .egg-info."""
    return distribution.metadata.endswith(".json")


def read_files(distribution: Distribution, containing: tuple[str, ...] = ("",)) -> RecordedFiles:
    """Read the files that a distribution lists, or only those whose path contains one of the given words."""
    if is_conda_record(distribution):
        return _read_conda_files(os.path.join(distribution.folder, distribution.metadata), containing)
    return parse_record(read_record(distribution), containing)


def read_record(distribution: Distribution) -> str:
    """Read the text of a wheel's RECORD. A line may keep "\\r" before its "\\n", since replacing those is slow."""
    path = os.path.join(distribution.folder, distribution.metadata, "RECORD")
    text = peek.read_bytes(path, _SIZE_LIMIT).decode("utf-8", "replace").removeprefix("\ufeff")
    return text if "\n" in text else text.replace("\r", "\n")


def read_binaries(distribution: Distribution) -> RecordedFiles:
    """Read the shared libraries and compiled modules that a distribution lists."""
    files = read_files(distribution, (".so", ".pyd", ".dll"))
    return {path: file for path, file in files.items() if is_binary(path)}


def parse_record(text: str, containing: tuple[str, ...] = ("",)) -> RecordedFiles:
    """Parse lines such as `nvidia/nccl/lib/libnccl.so.2,sha256=...,240706416`.

    A RECORD may have tens of thousands of lines, so those that contain none of the given words are not even split.
    """
    lines = text.split("\n")
    wanted_lines = []
    for word in containing:
        if word in text:
            wanted_lines += [line for line in lines if word in line]
    files = {}
    for line in wanted_lines:
        fields = line.rstrip("\r").rsplit(",", 2)
        if len(fields) == 3:
            written_path, digest, size = fields
            path = written_path.strip('"').replace("\\", "/").lstrip("/")
            files[path] = RecordedFile(peek.parse_number(size), digest)
    return files


def lists_package(distribution: Distribution, package: str) -> bool:
    """Tell whether the RECORD of a distribution has the `__init__.py` of a top-level package."""
    init_file = f"{package}/__init__.py"
    return not is_conda_record(distribution) and init_file in read_files(distribution, (init_file,))


def describe_missing_package(folder: str) -> str:
    """Say why a package that is listed cannot be imported from its folder, in words that follow its name."""
    if os.path.isdir(folder) and not os.access(folder, os.R_OK | os.X_OK):
        return f"cannot be imported: this user has no permission to read {folder}"
    return f"is listed as installed, but its files in {folder} are gone"


def is_binary(path: str) -> bool:
    """Tell whether a recorded path names a shared library or a compiled module."""
    name = path.rpartition("/")[2]
    return name.endswith((".so", ".pyd", ".dll")) or ".so." in name


def _read_conda_files(record: str, containing: tuple[str, ...]) -> RecordedFiles:
    """Read those files of a conda package that lie in site-packages."""
    files = {}
    for path_from_prefix, size in conda_meta.read_file_sizes(record).items():
        path = path_from_prefix.partition("site-packages/")[2]
        if path and any(word in path for word in containing):
            files[path] = RecordedFile(size)
    return files
