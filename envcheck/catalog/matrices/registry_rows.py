"""The rows that name the GPU stack: frameworks, packages built on them, and NVIDIA's libraries."""

from collections.abc import Hashable

from msgspec import Struct

from envcheck.catalog.matrices.rows import Row
from envcheck.model.libraries import Need

# How the mangled names of functions, methods with each qualifier, vtables and type records start.
_MANGLED_KINDS = ("_ZN", "_ZNK", "_ZNR", "_ZNKR", "_ZNO", "_ZTVN", "_ZTIN")
_DLL_SYMBOL = "?"  # MSVC puts the namespace last, so any C++ symbol of a DLL counts


class Framework(Row, frozen=True, kw_only=True):
    """How a framework is named and recognised. Its releases are in the matrix that has its name."""

    name: str
    title: str  # as its makers write it
    package: str  # what is imported
    marks: tuple[str, ...]  # files in that package, any of which tells it from another package of that name
    distributions: str  # a regular expression for the canonical names that install that package
    aliases: tuple[str, ...] = ()  # other names that people and conda use
    parts: str = ""  # a regular expression for the distributions that complete it
    other_name_words: tuple[str, ...] = ()  # a word of each distribution or part whose name lacks `name`
    versioned_parts: tuple[str, ...] = ()  # parts that have a version of their own, which logs state
    stand_ins: str = ""  # a regular expression for what its plain distribution installs on some platforms
    log_words: tuple[str, ...] = ()  # words that show that a log lists it
    label_words: tuple[str, ...] = ()  # that come before its version in the label of an extension: +cu12torch2.6
    index_pages: tuple[str, ...] = ()  # pages that list its wheels, below the index of a variant
    conda_name: str = ""  # where that is not the name of its distribution
    conda_cpu_switch: str = ""  # a package that makes conda choose its CPU build
    conda_switches: tuple[str, ...] = ()  # all packages that choose between its builds
    links: tuple[str, ...] = ()  # the libraries, without "lib" and suffix, that its extensions link to
    own_libraries: str = ""  # a regular expression for how the names of its libraries start, after any "lib"
    library_folder: bool = False  # its package may hold CUDA libraries that other frameworks could use
    namespaces: tuple[str, ...] = ()  # of its C++ symbols
    c_symbols: tuple[str, ...] = ()  # how its C symbols start
    plugins: dict[str, str] = {}  # distributions that give it another accelerator, with that accelerator
    plugin_files: dict[str, str] = {}  # the same for glob patterns on sys.path; the first that matches counts
    name_endings: dict[str, str] = {}  # the same for the last word of its own distribution's name
    opens: dict[str, Need] = {}  # the components that it opens by name, in order, with what breaks without each
    opens_from_cuda: dict[str, str] = {}  # those of them that only its builds for this CUDA or later open
    opens_before: dict[str, str] = {}  # those that only its releases before this one open
    uses_shm: bool = False  # its data workers are processes, which hand batches over in shared memory
    variables: tuple[str, ...] = ()  # that it reads, and that are safe to publish in a report

    @property
    def symbols(self) -> tuple[str, ...]:
        """How the symbols that its libraries define start."""
        if not self.namespaces:
            return self.c_symbols
        mangled = [f"{kind}{len(name)}{name}" for name in self.namespaces for kind in _MANGLED_KINDS]
        return (_DLL_SYMBOL, *mangled, *self.c_symbols)


class LibraryPerCuda(Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    """How a package that carries a library for each release of CUDA picks one by its framework's."""

    stem: str  # of the libraries' names, before the digits of the CUDA
    variable: str  # that overrides the choice
    loader: str  # the file of the package that chooses
    marker: str  # text in that file which shows that it chooses in this way
    nearest_marker: str = ""  # text which shows that it falls back to the nearest library of the same major


class Extension(Row, frozen=True, kw_only=True):
    """Where a well-known package keeps its compiled code. Any other is found by what its binaries link to."""

    distribution: str
    package: str  # what is imported
    binaries: tuple[str, ...] = ()  # glob patterns, relative to its entry of sys.path; the first that matches counts
    framework: str = ""  # that it is compiled against, if any
    needs_kernels: bool = False  # it has no other way to run on a GPU that its kernels do not cover
    required_module: str = ""  # words for a binary that a CUDA install cannot be imported without
    compiles_on_use: bool = False  # so a binary without CUDA does not make it a CPU build
    built_for_file: str = ""  # a file in its package that names the release of the framework that it insists on
    built_for_pattern: str = ""  # a regular expression whose first group is that release, as major.minor
    library_per_cuda: LibraryPerCuda | None = None

    def get_identity(self) -> Hashable:
        return self.distribution


class LibraryPackage(Row, frozen=True, kw_only=True):
    """A package that holds only libraries for the CUDA in its name, and loads them at import."""

    distributions: tuple[str, ...]  # glob patterns
    package: str  # what is imported
    binaries: tuple[str, ...]  # glob patterns, relative to its entry of sys.path; the first that matches counts

    def get_identity(self) -> Hashable:
        return self.package


class PackageFacts(Row, frozen=True, kw_only=True):
    """What holds for every version of a package of the GPU stack, and no file says."""

    distribution: str
    imported_at_once: bool = False  # a framework that requires it imports it at its own import
    major_floor_is_strict: bool = False  # a framework that asks for its next major fails to import with an earlier one
    always_installed: bool = False  # every framework requires it, so a mere constraint on it takes effect
    follows: str = ""  # a framework that requires one release of it, so that the two are installed together
    conda_forge_only: bool = False  # PyPI does not have it

    def get_identity(self) -> Hashable:
        return self.distribution


class Component(Row, frozen=True, kw_only=True):
    """One of NVIDIA's libraries. libraries.toml has its file names in each release of CUDA."""

    name: str
    symbols: tuple[str, ...] = ()  # how the names of its C API start
    package_words: tuple[str, ...] = ()  # in the names of packages that bring it, where that is not its own name
    file_stems: tuple[str, ...] = ()  # of its files, besides its own name in lower case
    version_function: str = ""  # that returns its version as one number
    wide_version: bool = False  # that number counts a major as 10,000, not 1,000
    wide_from: int | None = None  # or it does so from this number on
    headers: tuple[str, ...] = ()  # that state its version
    macro: str = ""  # how the names of the MAJOR, MINOR and PATCH macros in them start


class NvidiaPackages(Row, frozen=True, kw_only=True):
    """How NVIDIA's packages and files are named. components.toml explains each key."""

    wheels: tuple[str, ...]
    cuda_parts: tuple[str, ...]
    library_wheels: tuple[str, ...]
    toolkit_wheels: tuple[str, ...]
    cudnn_wheels: tuple[str, ...]
    other_prefixes: tuple[str, ...]
    other_names: tuple[str, ...]
    conda_runtimes: tuple[str, ...]
    conda_solver_hints: tuple[str, ...]
    log_stems: tuple[str, ...]
