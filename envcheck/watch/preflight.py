"""The check before a job, of the environment that its command will really have."""

import os
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from envcheck.check.request import Request
from envcheck.model.errors import InputError
from envcheck.model.snapshot import Snapshot
from envcheck.watch.launch import Launch


def snapshots(
    command: Sequence[str], launch: Launch, request: Request, say: Callable[[str], None]
) -> dict[str, Snapshot]:
    """Empty when there is nothing to judge."""
    if launch.elsewhere and not describes_another_machine(request):
        advice = "put `envcheck run --` inside it, or give --target"
        say(f"not checking this machine, since {launch.elsewhere} runs the command elsewhere; {advice}")
        return {}
    if request.replay or request.lock or launch.elsewhere:
        return request.snapshots()
    request = replace(request, environ=launch.environ)
    if request.python and request.python_reason == "--python":
        return request.snapshots()
    if launch.hidden:
        say(f"checking the machine but not the packages, since {launch.hidden}; --python names an interpreter")
        return replace(request, with_packages=False).snapshots()
    if launch.doubt:
        say(f"guessing the interpreter, since {launch.doubt}; --python names one")
    if launch.python is None:
        return request.snapshots()
    reason = f"{'a guess from ' if launch.doubt else ''}{launch.through or 'the command'}"
    try:
        return replace(request, python=launch.python, python_reason=reason).snapshots()
    except InputError as error:  # the user did not name it, and it may still be able to run the job
        if request.settings.needs.strict:
            raise
        taken = replace(request, with_packages=False).snapshots()
        say(f"warning: could not check the packages of {os.path.basename(command[0])}: {error}")
        return taken


def describes_another_machine(request: Request) -> bool:
    return bool(request.targets or request.driver or request.gpu_models or request.replay)
