"""The small language in which the matrices write a message, and its translation to a regular expression.

    Tried to allocate {asked}      a field; `FIELDS` says what it looks like
    {capacity|capacty}             one of these; a choice may be empty
    cuInit ... NO_DEVICE           up to 200 characters of anything
    ^Killed$                       at the start and the end of a line

Case, quotes, the direction of slashes, spaces and line breaks (even inside a word) do not count. Every repetition is
bounded, so no pattern, not even a user's, makes the time grow faster than the log.
"""

import re
from collections.abc import Iterator
from functools import cache, cached_property

from envcheck.logs import cleaning
from envcheck.logs.vocabulary import SHORT, Vocabulary, words

_END = r"(?![a-z0-9])"
_VERSION = r"\d{1,5}(?:\.\d{1,5}){0,3}"
_DOTTED = r"\d{1,4}(?:\.\d{1,5}){1,3}"
_NUMBER = r"\d{1,20}"
_RELEASE = rf"{_DOTTED}(?:\.?(?:a|b|rc|dev|post)\d{{0,14}}){{0,2}}(?:\+[a-z0-9]{{1,40}}(?:\.[a-z0-9]{{1,40}}){{0,4}})?"
_SIZE = rf"\d{{1,20}}(?:,\d{{3}}){{0,5}}(?:\.\d{{1,20}})?(?:\s?(?:[kmgtpe]i?b|[kmgt]|bytes|b){_END})?"
_WORD = r"[a-z0-9_][a-z0-9_.+-]{0,80}(?<![.-])"
_LIBRARY = r"[a-z0-9_][a-z0-9_.+-]{0,80}\.(?:so(?:\.\d{1,4}){0,3}|dll|dylib|pyd)"
_CUDA_LIBRARY = (
    r"(?:lib)?(?:cudnn|cudart|cublas|cufft|curand|cusolver|cusparse|cutensor|cufile|cudss|nvrtc|nvjitlink|nvtoolsext"
    r"|nvshmem|nccl|npp|nvjpeg|nvinfer|nvonnxparser|nvparsers|cupti|nvvm|nvtx)[a-z0-9_*-]{0,40}"
    r"\.(?:so(?:\.\d{1,4}){0,3}|dll|(?:\d{1,2}\.){0,2}dylib)"
)
_GPU = (
    r"(?:(?:(?:nvidia|geforce|tesla|quadro|grid)\s){1,3}(?:(?:rtx|gtx|gt|pro)\s?){0,2}|(?:rtx|gtx)\s?(?:pro\s)?"
    r"|(?=[avh]100|[ah]800|titan))"
    rf"(?:titan(?:\s(?:xp|x|v|rtx|black|z){_END})?|[a-z]{{0,2}}\d{{1,4}}[a-z]{{0,2}})"
    r"(?:[ -](?:ti|super|d|sxm\d?|pcie|nvl|\d{1,3}gb|hbm\de?|laptop gpu|ada|generation|blackwell|with max-q design))"
    rf"{{0,5}}{_END}"
)


def _each(expression: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), expression)


FIELDS = {
    **_each(_VERSION, "version other driver_cuda build_cuda toolkit limit"),
    **_each(rf"(?<=\()\d\d?, ?\d\d?, ?\d\d?|\d{{6}}|{_VERSION}", "cudnn_built cudnn_loaded"),
    **_each(_DOTTED, "driver libcuda kernel_module python glibc capability"),
    **_each(_RELEASE, "release torch tensorflow paddle jax jaxlib onnxruntime cupy mxnet theano numpy"),
    **_each(_NUMBER, "number count sm driver_level build_level error"),
    **_each(r"\d{1,2}", "index major minor"),
    **_each(_SIZE, "asked free free_at_start total allocated reserved cached process usable"),
    **_each(r"\d(?:\.\d{1,20})?", "fraction"),
    **_each(r"\d{1,6}(?:\.\d{1,6})?", "free_gib total_gib"),
    **_each(_WORD, "word package symbol dtype"),
    **_each(_LIBRARY, "library"),
    **_each(_CUDA_LIBRARY, "cuda_library"),
    **_each(r"(?:[a-z]:)?[^\s':;,()]{1,300}", "path"),
    **_each(r"(?:(?:sm|compute)_\d{2,3}[af]?[\s',]{0,4}){1,30}(?<![\s',])", "archs"),
    **_each(r"-?[a-z0-9][a-z0-9,-]{0,200}", "devices"),
    **_each(_GPU, "gpu"),
    **_each(r"fpu [a-z0-9_\s]{20,900}?lahf_lm[a-z0-9_\s]{0,1500}", "cpu_flags"),  # lahf_lm follows avx: nothing is cut
    **_each(r"(?<![/-])[c-z]:/{1,2}[^\s/]", "drive"),
    **_each(r"x86_64|aarch64|ppc64le", "arch"),
    **_each(
        r"(?:ubuntu|debian|centos|rocky|red hat|fedora|linux mint|windows)[a-z /]{0,30}\d{1,4}(?:\.\d\d?)?", "system"
    ),
}

# One of these is in any value of the field.
_WORDS_OF = {
    "gpu": "nvidia geforce tesla quadro grid titan rtx gtx",
    "cuda_library": "so dll dylib",
}

_SPACE = r"[\s']{0,6}"
_GAP = r".{0,200}?"
_MOST_GAPS = 2
_PARTS = re.compile(r"(\{[^{}]*\}|(?<!\S)\.\.\.(?!\S))")
_FOREIGN = re.compile(r"[a-z]*[^\0-\x7f][^\0-`{-\x7f]*")
_TOKENS = re.compile(r"[a-z0-9]+|[^\s']")


class Pattern:
    """Raises ValueError for a template that is not in the language."""

    def __init__(self, template: str) -> None:
        self.template = template
        self._parts = [part for part in _PARTS.split(template.removeprefix("^").removesuffix("$")) if part.strip()]
        self.fields = [part[1:-1] for part in self._parts if part.startswith("{") and "|" not in part]
        for field in self.fields:
            if field not in FIELDS or self.fields.count(field) > 1:
                raise ValueError(f"{{{field}}} is not a field, or is used twice; the fields are {', '.join(FIELDS)}")
        if not self._parts or self._parts.count("...") > _MOST_GAPS:
            raise ValueError(f"a pattern is not empty, and has at most {_MOST_GAPS} gaps")
        self.foreign = "" if template.isascii() else max(_FOREIGN.findall(cleaning.fold(template)), key=len, default="")

    def plausible(self, vocabulary: Vocabulary) -> bool:
        """A quick test for the bulk of a long log."""
        if self.foreign:
            return all(each.isascii() or each in vocabulary.characters for each in self.foreign)
        return bool(self._words) and all(any(map(vocabulary.has, choices)) for choices in self._words)

    def possible(self, squeezed: str) -> bool:
        return all(any(choice in squeezed for choice in choices) for choices in self._anchors)

    @cached_property
    def _choices(self) -> list[list[str]]:
        """Of each, one must be in the text."""
        wanted = (part for part in self._parts if part != "..." and part[1:-1] not in self.fields)
        return [
            cleaning.fold(part).strip("{}").split("|") if part[0] == "{" else [cleaning.fold(part)] for part in wanted
        ]

    @cached_property
    def _anchors(self) -> list[list[str]]:
        anchors = [list(map(cleaning.squeeze, choices)) for choices in self._choices]
        return sorted(anchors, key=lambda choices: -min(map(len, choices)) / len(choices))

    @cached_property
    def _words(self) -> list[list[set[bytes]]]:
        """Where a choice is part of a word, as in _Z{N|NK}, short pieces are no words of the log."""
        least = SHORT if re.search(r"\w\{|\}[\w{]", self.template) else 1
        groups = self._choices + [_WORDS_OF[field].split() for field in self.fields if field in _WORDS_OF]
        phrases = [[{word for word in words(choice) if len(word) >= least} for choice in group] for group in groups]
        return [group for group in phrases if all(group)]

    def finditer(self, folded: str) -> Iterator[re.Match[str]]:
        return self._expression.finditer(folded)

    def search(self, folded: str) -> re.Match[str] | None:
        return self._expression.search(folded) if self.possible(cleaning.squeeze(folded)) else None

    @cached_property
    def _expression(self) -> re.Pattern[str]:
        start = r"(?<![a-z0-9_.])" if self._parts[0][1:-1] in FIELDS else ""
        end = r"(?!\d)" if self.template.rstrip("}")[-1].isdigit() else ""
        start = r"(?<![^\r\n])" if self.template.startswith("^") else start
        end = r"(?![^\r\n])" if self.template.endswith("$") else end
        return re.compile(start + _SPACE.join(map(_translate, self._parts)) + end, re.DOTALL)


pattern = cache(Pattern)


def _translate(part: str) -> str:
    if part == "...":
        return _GAP
    if not _PARTS.fullmatch(part):
        return _literal(part)
    name = part[1:-1]
    if name in FIELDS:
        return rf"(?P<{name}>{FIELDS[name]})(?!(?<=\d)\d)"
    return f"(?:{'|'.join(map(_literal, name.split('|')))})"


def _literal(text: str) -> str:
    tokens = _TOKENS.findall(cleaning.fold(text))
    return _SPACE.join("\n?".join(map(re.escape, token)) for token in tokens)
