"""The frames of the traceback ahead of an error: which package's code raised it."""

import re

REACH = 1500  # characters ahead of an error in which its last frames stand
_LAST_FRAME_REACH = 500

# As Python prints a frame, and as IPython, pytest and rich do. The text is folded.
_FRAME = re.compile(r"(?<![^\s'])([^\s']{1,300}\.py|<[\w-]{1,60}>)(?:',\sline\s\d+|:\d+,? in | in \S{1,80}[(>])")
# Beside packages: ComfyUI's nodes, the code that Transformers and torch.hub download, and the code that Unsloth writes.
_INSTALLED = re.compile(
    r"(?:(?:site|dist)-packages|custom_nodes|transformers_modules|torch/hub|unsloth_compiled_cache)"
    r"/([a-z_][\w-]{0,60})"
)
_PYTHON_ITSELF = re.compile(r"/lib/(?:python[\d.]{1,5}/)?(?:importlib/|ctypes/|subprocess\.py|runpy\.py)")
# The top level of an installed module, as Python and as IPython print it. `python -m` runs one too, with no import.
_PACKAGE_IMPORT = re.compile(
    r"-packages/[^\s']{1,200}/__init__\.py(?:',\sline\s\d+,\sin\s<module>|\sin\s<module>|:\d+\s(?!in\s))"
    r"|\simport\s[^\n']{1,150}\s[\s^~]{0,200}file\s'[^']{1,200}-packages/[^']{1,200}',\sline\s\d+,\sin\s<module>"
)
_END_OF_OTHER_TRACEBACK = re.compile(r"traceback \(most recent call last\)")


def has_frame(folded: str) -> bool:
    return _FRAME.search(folded) is not None


def cut_at_last_frame(before: str) -> str:
    """Return this folded text from its last frame on. Return "" if it has none."""
    starts = [found.start() for found in _FRAME.finditer(before)]
    return before[starts[-1] :] if starts else ""


def follows_frame(folded: str, start: int) -> bool:
    """Tell whether a frame stands in the three lines ahead: its own, its source, and the marks under that."""
    lines = folded[max(0, start - _LAST_FRAME_REACH) : start].rstrip("\n").split("\n")
    has_marks = not lines[-1].strip("^~ ")
    return len(lines) > 1 and has_frame(lines[-3 if has_marks and len(lines) > 2 else -2])


def find_raising_package(before: str) -> str:
    """Return the installed package that holds the last frame in this folded text. Return "" for the user's own file."""
    for path in reversed(_FRAME.findall(_cut_at_last_traceback(before))):
        if packages := _INSTALLED.findall(path):
            return str(packages[-1])
        if not _PYTHON_ITSELF.search(path):
            break
    return ""


def is_across_packages(before: str) -> bool:
    """Tell whether the last two frames in this folded text are in two different installed packages."""
    found = map(_INSTALLED.findall, _FRAME.findall(_cut_at_last_traceback(before))[-2:])
    return len({packages[-1] for packages in found if packages}) > 1


def is_importing_package(before: str) -> bool:
    """Tell whether the last traceback in this folded text passes through the import of an installed package."""
    return _PACKAGE_IMPORT.search(_cut_at_last_traceback(before)) is not None


def _cut_at_last_traceback(before: str) -> str:
    """Return the end of this folded text, without the tracebacks that come before the last one."""
    return _END_OF_OTHER_TRACEBACK.split(before[-REACH:])[-1]
