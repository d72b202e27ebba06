"""The part of a snapshot that the shell decides: variables, the toolkit and the compiler."""

from envcheck.model.facts import UNKNOWN, Fact, Record


class Toolkit(Record, frozen=True):
    """The CUDA toolkit that an extension build would use. The source of its fact says why this one."""

    root: str = ""
    version: str | None = None
    nvcc: str | None = None  # None: the folder holds no compiler
    # The limits in its own crt/host_config.h, which outrank the matrices.
    max_gcc: int | None = None
    max_clang: int | None = None
    min_msvc: int | None = None
    max_msvc: int | None = None


class Compiler(Record, frozen=True):
    kind: str  # gcc, clang, msvc
    version: str  # "12.2.0"; for msvc the compiler's own, "19.38.33130"
    path: str = ""


class Environment(Record, frozen=True):
    variables: Fact[dict[str, str]] = UNKNOWN  # only those that `model.variables` allows
    shell: str = ""  # posix, fish, csh, cmd, powershell; empty for the usual one of the OS
    toolkit: Fact[Toolkit] = UNKNOWN
    other_toolkits: tuple[Toolkit, ...] = ()
    compiler: Fact[Compiler] = UNKNOWN

    def variable(self, name: str) -> str | None:
        return (self.variables.value or {}).get(name)
