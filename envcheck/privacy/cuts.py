"""Choose where a text may be cut without making a private part of it unrecognisable."""

from envcheck.privacy import hosts, users
from envcheck.privacy.random_words import find_random_words
from envcheck.privacy.secrets import ASSIGNMENT, SecretFinder
from envcheck.privacy.spans import Span, find_group, is_covered, merge_spans

_MOST_ROUNDS = 8


def avoid_private_parts(text: str, start: int, end: int) -> Span:
    """Narrow a span until whatever is private in it is found in the span alone as it is in the whole text."""
    private = _find_private_parts(text)
    for _ in range(_MOST_ROUNDS):
        inside = [(max(left, start), min(right, end)) for left, right in private if left < end and right > start]
        if not inside:
            return start, end
        still_found = [(left + start, right + start) for left, right in _find_private_parts(text[start:end])]
        lost = [span for span in inside if not is_covered(span, still_found)]
        if not lost:
            return start, end
        left, right = lost[0]
        is_nearer_start = left - start < end - right
        if start > 0 and (is_nearer_start or end == len(text)):
            start = right
        else:
            end = left
    return start, start


def _find_private_parts(text: str) -> list[Span]:
    """Return the merged spans of all that may be a secret, a user's name or a host's name."""
    lower = text.lower()
    spans = SecretFinder(lower).find_secrets(text) + find_random_words(text)
    spans += find_group(ASSIGNMENT, text, "secret")
    spans += hosts.find_likely_hosts(text)
    spans += users.find_likely_users(text)
    if users.may_have_home(text):
        spans += find_group(users.HOME_FOLDER, text, "user")
        spans += find_group(users.DEEP_HOME_FOLDER, text, "user")
    for hint, pattern in hosts.NAME_PATTERNS:
        for group in ("user", "host"):
            if hint in lower and f"<{group}>" in pattern:
                spans += find_group(pattern, text, group)
    return merge_spans(spans)
