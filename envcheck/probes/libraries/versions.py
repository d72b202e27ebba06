"""Find the exact version of a library file.

Its bytes say what will load. Headers and metadata say only what was installed, so they come last.
"""

import os
import re
import time
from collections.abc import Mapping

from envcheck.binaries import Binary, code
from envcheck.catalog.cuda import decode_cuda_version, decode_library_version
from envcheck.catalog.nvidia import COMPONENTS
from envcheck.host import children, peek
from envcheck.model.facts import Fact, known, unknown
from envcheck.model.sizes import MIB
from envcheck.model.versions import parse_version
from envcheck.probes.file_cache import FileCache
from envcheck.probes.libraries import cudnn
from envcheck.probes.libraries.components import is_package_of, parse_component, parse_role
from envcheck.probes.libraries.owners import OwnerIndex

_STRINGS_LIMIT = MIB
_CODE_LIMIT = 2 * MIB
_CHILD_SECONDS = 5.0
_COMPILER_BANNER = rb"release [0-9]+\.[0-9]+, V([0-9]+\.[0-9]+\.[0-9]+)"
_STORE_THROUGH_POINTER = rb"\xc7[\0-\3\6\7](..)\0\0"  # x86: mov dword [register], a number below 65,536


class VersionFinder:
    """Finds the versions of NVIDIA's libraries and the MSVC runtime, and reads or loads each file only once."""

    def __init__(
        self, files: FileCache, owners: OwnerIndex, environ: Mapping[str, str], deadline: float | None
    ) -> None:
        self._files = files
        self._owners = owners
        self._environ = environ
        self._deadline = deadline
        self._from_bytes: dict[str, Fact[str] | None] = {}
        self._from_child: dict[str, Fact[str] | None] = {}

    def find_version(self, path: str, *, may_load: bool = False) -> Fact[str]:
        """Return a file's version from the best source. With `may_load`, a child process may load it and ask it."""
        if not parse_component(os.path.basename(path)):
            return Fact()
        found = self._read_bytes(path)
        if found is None and may_load:
            found = self._query_in_child(path)
        return (
            found
            or self._parse_file_name(path)
            or self._read_header(path)
            or self._read_metadata(path)
            or unknown("neither the file nor anything beside it states its version")
        )

    def _read_bytes(self, path: str) -> Fact[str] | None:
        """Read the version in the file itself, or in the file that ships with it."""
        if path not in self._from_bytes:
            self._from_bytes[path] = None  # ends the recursion if the file is its own neighbour
            binary = self._files.try_open(path)
            if binary:
                stated = _read_stated_version(binary, os.path.basename(path))
                self._from_bytes[path] = stated or self._read_neighbour(binary)
        return self._from_bytes[path]

    def _read_neighbour(self, binary: Binary) -> Fact[str] | None:
        """Read the version of the file that ships with one that holds none."""
        neighbour = _name_neighbour_with_version(binary)
        if neighbour is None:
            return None
        folder, real_name = os.path.split(self._files.resolve_links(binary.path))
        # One folder can hold several releases under their full names, and the short name links to only one.
        _, marker, numbers = real_name.partition(".so")
        full_name = neighbour.partition(".so")[0] + marker + numbers
        path = self._files.find_entry(folder, full_name) or self._files.find_entry(folder, neighbour)
        found = self._read_bytes(path) if path else None
        return known(found.value, f"{neighbour} beside it") if found and found.value else None

    def _query_in_child(self, path: str) -> Fact[str] | None:
        """Load a cuDNN file in a child process and ask it. No other library's version decides a verdict."""
        if path in self._from_child:
            return self._from_child[path]
        binary = self._files.try_open(path)
        if self._deadline is None or binary is None or not binary.has_export("cudnnGetVersion"):
            return None
        name = os.path.basename(path)
        if parse_role(name) == "main" and cudnn.read_parts(binary, name):
            return None  # a shim would answer with the version of whichever core it finds
        version = _query_cudnn_version(path, self._environ, self._deadline)
        self._from_child[path] = known(version, "cudnnGetVersion(), called in a child process") if version else None
        return self._from_child[path]

    def _parse_file_name(self, path: str) -> Fact[str] | None:
        """Take the version from a name such as libcudnn.so.7.6.5. A soname's one or two numbers are no version."""
        name = os.path.basename(self._files.resolve_links(path))
        version = name.partition(".so.")[2]
        numbers_needed = 2 if parse_component(name) == "driver" else 3
        if re.fullmatch(r"[0-9.]+", version) and len(parse_version(version)) >= numbers_needed:
            return known(version, "its file name")
        return None

    def _read_header(self, path: str) -> Fact[str] | None:
        """Read the version in the `include` folder next to the library's, if that header is for the same major."""
        name = os.path.basename(path)
        row = COMPONENTS.get(parse_component(name))
        if row is None:
            return None
        binary = self._files.try_open(path)
        major = _read_major(binary, name) if binary else 0
        root = os.path.dirname(os.path.dirname(self._files.resolve_links(path)))
        for header in row.headers:
            text = peek.read_text(os.path.join(root, "include", header))
            macros = dict(re.findall(rf"#\s*define\s+{row.macro}(MAJOR|MINOR|PATCH)(?:LEVEL)?\s+([0-9]+)", text))
            if len(macros) == 3 and macros["MAJOR"] == str(major):
                return known("{MAJOR}.{MINOR}.{PATCH}".format_map(macros), f"the header {header}")
        return None

    def _read_metadata(self, path: str) -> Fact[str] | None:
        """Take the version of a package that is this one library. A framework or a whole toolkit has its own."""
        owner = self._owners.find_owner(path)
        if owner and owner.version and is_package_of(owner.name, os.path.basename(path)):
            return known(owner.version, f"the metadata of {owner.name}")
        return None


def _name_neighbour_with_version(binary: Binary) -> str | None:
    """Return the name of the file that holds this one's version: cuDNN's core for its other files, Lt for cuBLAS."""
    name = os.path.basename(binary.path)
    component = parse_component(name)
    if component == "cudnn" and parse_role(name) != "core":
        return cudnn.make_core_name(binary, name)
    if component == "cublas":
        return next((needed for needed in binary.needed if parse_component(needed) == "cublasLt"), None)
    return None


def _read_major(binary: Binary, name: str) -> int:
    """Return the major version in a file's soname or name, or 0. Old DLLs add the minor: cudart64_110.dll is 11."""
    for text in (binary.soname, name):
        found = re.search(r"\.so\.(?P<linux>[0-9]{1,3})|_(?P<windows>[0-9]{1,3})(?![0-9])", text)
        if found is None:
            continue
        if found["linux"]:
            return int(found["linux"])
        number = int(found["windows"])
        return number // 10 if number >= 50 else number
    return 0


def _read_stated_version(binary: Binary, name: str) -> Fact[str] | None:
    """Read the version that a file's own code, resources or strings hold."""
    component = parse_component(name)
    major = _read_major(binary, name)
    function = COMPONENTS[component].version_function if component in COMPONENTS else ""
    if function and (version := _read_version_function(binary, component, function, major)):
        return known(version, f"{function} in the file")
    if version := _read_version_resource(binary, component, major):
        return known(version, "its version resource")
    if component == "cudart" and (version := _read_runtime_constant(binary, major)):
        return known(version, "a constant in the file")
    if component == "nvJitLink" and (banner := next(binary.search(_COMPILER_BANNER, ".rodata", _STRINGS_LIMIT), None)):
        return known(banner.decode(), "a string in the file")
    return None


def _read_version_function(binary: Binary, component: str, function: str, major: int) -> str | None:
    """Read the number that a function such as `cudnnGetVersion` returns, from its machine code."""
    constant = binary.read_returned_constant(function)
    if constant and (version := decode_library_version(component, constant)):
        return version
    # A function that also logs holds other numbers; a single one in the right major is taken as the answer.
    numbers = code.parse_immediates(binary.read_function(function), binary.machine)
    decoded = (decode_library_version(component, number) for number in numbers)
    plausible = [version for version in decoded if version and parse_version(version)[0] == major]
    return plausible[0] if len(plausible) == 1 else None


def _read_version_resource(binary: Binary, component: str, major: int) -> str | None:
    """Read a DLL's version resource. NVIDIA's often say 6.14.11.12040, with the real version in the description."""
    if component == "driver":
        return None
    resource = binary.version_resource
    if component == "msvc":
        return resource.get("FileVersion")
    texts = [resource.get("FileVersion", "")]
    if component != "cudnn":
        texts.append(resource.get("FileDescription", "").partition("Version ")[2])
    for text in texts:
        numbers = parse_version(text)
        if numbers[:1] == (major,):
            return ".".join(map(str, numbers))
    return None


def _read_runtime_constant(binary: Binary, major: int) -> str | None:
    """Read the CUDA runtime's version: the one number of that form which its code stores through a pointer.

    `cudaRuntimeGetVersion` itself only traces the call and calls on.
    """
    if binary.machine != "x86_64" or not major:
        return None
    stored = {int.from_bytes(value, "little") for value in binary.search(_STORE_THROUGH_POINTER, ".text", _CODE_LIMIT)}
    possible = range(major * 1000, major * 1000 + 200, 10)  # 12.4 is 12040
    plausible = [number for number in stored if number in possible]
    return decode_cuda_version(plausible[0]) if len(plausible) == 1 else None


def _query_cudnn_version(path: str, environ: Mapping[str, str], deadline: float) -> str | None:
    """Call `cudnnGetVersion` in a child process, or return None if that gives no answer.

    Loading runs a library's code, so nothing may come from the working folder.
    """
    if not _is_safe_to_load_from(os.path.dirname(path)):
        return None
    search_variable = "PATH" if os.name == "nt" else "LD_LIBRARY_PATH"
    folders = environ.get(search_variable, "").split(os.pathsep)
    variables = {name: value for name, value in environ.items() if name.upper() not in (search_variable, "LD_PRELOAD")}
    variables[search_variable] = os.pathsep.join(filter(_is_safe_to_load_from, folders))
    script = os.path.join(os.path.dirname(os.path.abspath(__file__)), "version_script.py")
    with children.start_own_python(script, path, environ=variables) as child:
        result = child.collect(min(deadline, time.monotonic() + _CHILD_SECONDS))
    answer = result.stdout.rpartition(b"version ")[2].strip()
    number = peek.parse_number(answer.decode("ascii", "replace"))
    if result.status != 0 or number is None:
        return None
    return decode_library_version("cudnn", number)


def _is_safe_to_load_from(folder: str) -> bool:
    """Tell whether a folder is absolute, exists, and is not the working folder itself."""
    try:
        return os.path.isabs(folder) and not os.path.samefile(folder, os.curdir)
    except (OSError, ValueError):
        return False
