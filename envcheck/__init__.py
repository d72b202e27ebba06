"""Check that the driver, CUDA, cuDNN, the framework build and the GPU's memory fit together.

Only the names in `__all__` are public. Every submodule is internal and may change in any release.
"""

from importlib import import_module

from envcheck.model.errors import EnvcheckError, InputError
from envcheck.model.release import VERSION as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from envcheck.check.api import CheckFailed, Result, diagnose, require

__all__ = ["CheckFailed", "EnvcheckError", "InputError", "Result", "__version__", "diagnose", "require"]


def __getattr__(name: str) -> object:
    """The API is loaded on first use, so that the commands do not pay for it."""
    if name not in __all__:
        raise AttributeError(f"module 'envcheck' has no attribute {name!r}")
    return getattr(import_module("envcheck.check.api"), name)


def __dir__() -> list[str]:
    return __all__
