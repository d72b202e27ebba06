"""Find credentials by their form or their place: in a URL, after an option or a name, or with a maker's prefix."""

import re

from envcheck.privacy import named_values
from envcheck.privacy.spans import Span, find_group, merge_spans

# The user and password in a URL, but not `git@` or a ${VARIABLE}. Both may hold "@", and a password ":" and "/" too.
USERINFO = (
    r"(?<=://)(?!git@|\$\{\w+\}(?::\$\{\w+\})?@)"
    r"(?P<secret>[^\s/:]{0,128}:(?!\d+/|\d*[,;])(?:(?!://)\S){0,256}?"
    r"(?!@[^\s@.]{1,64}@)(?=@[\w.\[\]:%<>-]{1,256}(?![^\s/'\",)?#]))"
    r"|[^\s/]{1,4096})@(?![^\s/]{0,256}@)"
)
# NAME=value, or 'NAME': 'value' in a printed dict.
ASSIGNMENT = (
    r"""(?<![\w-])(?P<name>[A-Z][A-Z0-9_]{2,80})(?:=(?!=)|["']: (?=["']))"""
    r"""(?P<secret>"[^"]{1,4096}"|'[^']{1,4096}'|[^\s"'&]+)"""
)

_GAP = r"""(?:["']?,? ["']?|=)"""  # between an option and its value, in a command line or in a list of its words
_ARGUMENT = r"""(?P<secret>(?<=')[^']{1,256}|(?<=")[^"]{1,256}|\S{0,256}[^\s"',\]])"""
_ANY_ENDING = r"\w{0,8}"  # as in mysqldump
_PASSWORD_PROGRAMS = ("sshpass", f"mysql{_ANY_ENDING}", "mariadb", f"mongo{_ANY_ENDING}", "login", "twine", "7z")
_PASSWORD_HINTS = tuple(program.removesuffix(_ANY_ENDING) for program in _PASSWORD_PROGRAMS)
_TAKES_PASSWORD = rf"(?:{'|'.join(_PASSWORD_PROGRAMS)})\b.{{0,200}}?"

# A pattern is compiled only when one of its hints is in the text, which spares most runs all of them.
_PATTERNS = (
    (("://",), USERINFO),
    (("@",), r"(?<![^\s'\"=(])[\w.-]{1,64}:(?P<secret>[^\s/:@]{4,128})@(?!sha\d)[\w-]{1,63}[.:]\w"),  # with no scheme
    (("jdbc:",), r"jdbc:[\w:]{1,80}/(?P<secret>[^\s/@]{1,128})@"),
    (("%2f%2f",), r"(?i)%3A%2F%2F(?P<secret>(?:(?!%2F)\S){1,256})%40"),
    (("wandb login",), r"wandb login (?:--\S+ )*(?P<secret>\w*\d\w*)"),
    (("/t/",), r"(?<=/t/)(?P<secret>\w\w-[0-9a-f-]{36})"),  # a conda channel's token
    (("://",), r"(?i)[?&](?:sig|key|auth|code|signature)=(?P<secret>[^\s\"'&]+)"),
    (("bearer ",), r"(?i)\bbearer (?!token|auth)(?P<secret>[\w.~+/=-]{8,})"),
    (("-u",), rf"""(?<![\w-])(?:-u|--user|--proxy-user)(?:{_GAP})?(?!\d+:|\$)(?P<secret>[\w.@\\-]+:\S*[^\s"',\]])"""),
    (_PASSWORD_HINTS, rf"\b{_TAKES_PASSWORD}(?<![\w-])-p(?:{_GAP})?{_ARGUMENT}"),
    (("pass ",), r"(?:>|\bUSER \S{1,64}|\bENV|Command:|\*cmd\*)\s{1,8}'?PASS (?P<secret>[^\s']+)"),  # not a test's PASS
    (("smbclient",), r"smbclient\b.{0,200}?[\w.-]%(?P<secret>\S{0,256}[^\s'\",\]])"),
    (("redis-cli",), rf"redis-cli\b.{{0,200}}?(?<![\w-])-a{_GAP}{_ARGUMENT}"),
    (("private key",), r"(?s)BEGIN [A-Z ]{0,20}PRIVATE KEY-*(?P<secret>[^-].*?)(?=-----END|$)"),
    (("hf_",), r"\b(?P<secret>hf_[A-Za-z0-9]{20,})"),
    (("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"), r"\b(?P<secret>(?:gh[pousr]|github_pat)_\w{20,})"),
    (("sk-", "glpat-", "xox", "pypi-ag", "nvapi-"), r"\b(?P<secret>(?:sk-|glpat-|xox[a-z]-|pypi-Ag|nvapi-)[\w-]{20,})"),
    (("akia", "asia", "aiza"), r"\b(?P<secret>A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35})"),
    (("eyj",), r"(?<![\w-])(?P<secret>eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"),  # a JSON web token
)
_MAY_HAVE_VALUE = r"[=:>% ]"


class SecretFinder:
    """Finds the secrets in texts. `all_text` holds all of them, in lower case."""

    def __init__(self, all_text: str) -> None:
        self._patterns = [(hints, pattern) for hints, pattern in _PATTERNS if _has_any(all_text, hints)]
        self._name_hints = tuple(hint for hint in named_values.HINTS if hint in all_text)

    def find_secrets(self, text: str) -> list[Span]:
        """Return where the secrets of one text stand, in order."""
        if not self._patterns and not self._name_hints:
            return []
        lower = text.lower()
        spans: list[Span] = []
        for hints, pattern in self._patterns:
            if _has_any(lower, hints):
                spans += find_group(pattern, text, "secret")
        if _has_any(lower, self._name_hints) and re.search(_MAY_HAVE_VALUE, text):
            spans += named_values.find_named_values(text)
        return merge_spans(spans)


def _has_any(text: str, hints: tuple[str, ...]) -> bool:
    return any(map(text.__contains__, hints))
