"""Users, home folders and hosts: this machine's, and those that a quoted line of someone else's log gives away."""

import re
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from envcheck.model.report import Report
from envcheck.model.snapshot import Snapshot
from envcheck.reports.redaction import vocabulary
from envcheck.reports.redaction.commands import HOME, HOST, USER

_SYSTEM_FOLDERS = ("/bin", "/usr", "/usr/local", "/usr/sbin", "/opt", "/var", "/dev", "/home", "/nonexistent")
_FEW = 16
_STAND_IN = r"(?:user|host)-[0-9]+"

_NAME = r"\w(?:[\w.@-]{0,62}\w)?"
_HOSTNAME = r"(?P<host>[A-Za-z0-9](?:[\w.-]{0,253}[A-Za-z0-9])?)"
_HOMES = (
    r"(?i)(?P<parent>(?:(?<![\w.~-])(?:[a-z]:|/[\w.-]{1,32})?|-[LI])(?:/home\d?/|/Users/|\\{1,2}home\\{1,2})"
    r"|[a-z]:\\+(?:Users|Documents and Settings)\\+)"
    rf"(?P<user>(?:(?<=\\)|(?<=[:c]/Users/)){_NAME}(?:[ '][\w.-]{{1,32}}){{1,3}}(?=[\\/>])|{_NAME}(?:~\d)?)"
)
_DEEP_HOMES = rf"(?P<parent>/(?:home\d?|[Uu]sers)/)(?P<user>{_NAME})"
# A prompt, an ssh destination or an address; not memcpy@GLIBC_2.14, python@3.11 or q@k.T.
_AT = (
    rf"(?<![\w./:@*-])(?!git@)(?P<user>\w[\w.-]{{0,63}})@{_HOSTNAME}"
    r"(?:(?=:~|:/(?!/)|:\S{0,256}[$#]|: Permission| ~| MINGW| \S{1,256}(?:\]| ?[%$#>](?: |$))|'s password)"
    r"|(?:(?<=\.com|\.org|\.net|\.edu|\.gov)|(?<=\.[a-z]{2})(?<!\.so)(?<!\.py))(?![\w(]|\.\w))"
)
# Each pattern is tried only on text that holds its hint.
_SIGHTINGS = (
    ("@", _AT),
    ("ssh ", rf"\bssh (?:-\S+ )*(?P<user>\w[\w.-]{{0,63}})@{_HOSTNAME}"),
    ("hostname", rf"(?i)\bhostname[\"']? ?[:=] ?[\"']?{_HOSTNAME}"),
    ("for host:", rf"(?i)\bfor host: ?{_HOSTNAME}"),
    ("host:", rf"(?i)^\s{{0,32}}host: ?{_HOSTNAME}(?![\w.-]| [a-z])"),  # not the first word of a sentence
    ("host  ", rf"\bhost {{2,32}}: {_HOSTNAME}"),  # torchrun
    ("host=", rf"\bhost=[\"']?{_HOSTNAME}"),
    ("nccl ", rf"(?<![\w.-]){_HOSTNAME}:\d+:\d+ \[\d+\] (?:\S+ )?NCCL "),
    ("srun: ", rf"srun: error: {_HOSTNAME}: task"),
    ("slurmstepd-", rf"slurmstepd-{_HOSTNAME}:"),
    ("*** ", rf"\*\*\* (?:JOB|STEP) \S+ ON {_HOSTNAME}"),
    (" kernel:", rf"\d\d:\d\d:\d\d\S{{0,16}} {_HOSTNAME} kernel:"),
    ("] ", rf"\[{_HOSTNAME}:\d{{5,7}}\] "),  # Open MPI
    ("#1", rf"\bLinux {_HOSTNAME} \d+\.\d+\S* #1"),
    ("user=", r"\b(?:USER|[Uu]ser)=(?P<user>\w[\w.-]{0,63})"),
)


class Identity(Struct, frozen=True):
    user: str = ""
    home: str = ""
    host: str = ""


class Names:
    def __init__(self, report: Report, identity: Identity, keep_hosts: bool, texts: list[str], everything: str) -> None:
        self._identity = identity
        self._keep_hosts = keep_hosts
        self._home = _home_pattern(identity.home)
        self._taken = set(re.findall(_STAND_IN, everything))  # a report that was redacted before keeps its stand-ins
        self._numbers = {"user": 0, "host": 0}
        self._users = {identity.user.rpartition("\\")[2].lower(): USER} if identity.user else {}
        self._hosts: dict[str, str] = {}
        # Compared machines go by their names, which are the answer.
        self._nodes = {_stem(name) for name in report.snapshots} if report.drift is not None else set()
        self._learn_host(identity.host, HOST)
        for snapshot in report.snapshots.values():
            self._learn_host(snapshot.machine.system.hostname.value or "")
        self._sightings = [(hint, pattern) for hint, pattern in _SIGHTINGS if hint in everything]
        # A first pass learns the names, so that the second finds them wherever else they stand.
        self._placed = {text: self._in_their_places(text) for text in texts}

        words = {name: new for name, new in (self._hosts | self._users).items() if _telling(name)}
        if len(words) <= _FEW:
            words = {name: new for name, new in words.items() if _among_words(name, everything)}
        reserved = vocabulary.in_use(set(words), report) if words else set()
        self._words = {name: new for name, new in words.items() if name not in reserved}
        self._lengths = sorted({len(name) for name in self._words}, reverse=True)

    def hide(self, text: str) -> str:
        return self._as_words(self._placed.get(text) or self._in_their_places(text))

    def mark(self, command: str, from_log: bool) -> str:
        """A command, with the marks that `commands.expand` turns into variables."""
        if from_log and _has_home(command):  # it is for the log's author, and the home in it is theirs
            command = re.sub(_HOMES, lambda found: found[0] if _shared(found) else HOME, command)
        marked = self._homes(
            command, HOME, lambda name: name if name.lower() in vocabulary.TECHNICAL else self._user(name)
        )
        return self._as_words(marked, exact="\\" not in command)

    def stands_in(self, command: str) -> bool:
        return re.search(_STAND_IN, command) is not None

    def hide_hostname(self, snapshot: Snapshot) -> Snapshot:
        stand_in = self._hosts.get((snapshot.machine.system.hostname.value or "").lower())
        return with_hostname(snapshot, stand_in) if stand_in else snapshot

    def _homes(self, text: str, home: str, stand_in: Callable[[str], str]) -> str:
        if self._home and self._home[0] in text.lower():
            text = re.sub(self._home[1], lambda _: home, text)
        if not _has_home(text):
            return text

        def hide(found: re.Match[str]) -> str:
            return found[0] if _shared(found) else found["parent"] + stand_in(found["user"])

        return re.sub(_DEEP_HOMES, hide, re.sub(_HOMES, hide, text))

    def _in_their_places(self, text: str) -> str:
        text = self._homes(text, "~", self._user)
        lower = text.lower()
        for hint, pattern in self._sightings:
            if hint in lower:
                text = re.sub(pattern, self._at_sighting, text)
        return text

    def _at_sighting(self, found: re.Match[str]) -> str:
        text, names = found[0], found.groupdict()
        for group, stand_in in (("host", self._learn_host), ("user", self._user)):  # from the right
            if names.get(group):
                start, end = (position - found.start() for position in found.span(group))
                text = text[:start] + stand_in(found[group]) + text[end:]
        return text

    def _as_words(self, text: str, exact: bool = False) -> str:
        if not self._words:
            return text
        lower = text.lower()
        if len(self._words) <= _FEW and not any(name in lower for name in self._words):
            return text
        pieces, done = [], 0
        for word in re.finditer(r"[^\W_]+", text):
            start = word.start()
            for end in (start + length for length in self._lengths if start >= done):
                name = text[start:end]
                if end <= len(text) and not text[end : end + 1].isalnum() and self._applies(name, text, start):
                    stand_in = self._words[name.lower()]
                    if exact and stand_in == USER and name != self._identity.user:
                        stand_in = self._user(f"{name} ")  # $USER would give another spelling
                    pieces += [text[done:start], stand_in]
                    done = end
                    break
        return "".join(pieces) + text[done:]

    def _applies(self, name: str, text: str, start: int) -> bool:
        if name.lower() not in self._words:
            return False
        if len(name) > 2 and name.lower() not in vocabulary.PROSE and (len(name) > 5 or not name.isdigit()):
            return True
        return text[start - 1 : start] in ("/", "\\") and text[start + len(name) :][:1] in ("/", "\\", "")

    def _user(self, name: str) -> str:
        if name.lower() in self._taken:
            return name
        if name.lower() not in self._users:
            self._users[name.lower()] = self._issue("user")
        return self._users[name.lower()]

    def _learn_host(self, name: str, stand_in: str = "") -> str:
        whole = name.lower()
        short = whole if whole.replace(".", "").isdigit() else whole.partition(".")[0]
        if self._keep_hosts or short in self._nodes or short in ("", "localhost", HOST) or short in self._taken:
            return name
        self._hosts[whole] = self._hosts[short] = self._hosts.get(short) or stand_in or self._issue("host")
        return self._hosts[short]

    def _issue(self, kind: str) -> str:
        while True:
            self._numbers[kind] += 1
            if (stand_in := f"{kind}-{self._numbers[kind]}") not in self._taken:
                self._taken.add(stand_in)
                return stand_in


def with_hostname(snapshot: Snapshot, name: str | None) -> Snapshot:
    system = snapshot.machine.system
    system = replace(system, hostname=replace(system.hostname, value=name))
    return replace(snapshot, machine=replace(snapshot.machine, system=system))


def _home_pattern(home: str) -> tuple[str, str] | None:
    """A hint, and a pattern that takes either slash, doubled or not, at the start of a path."""
    parts = [part for part in home.replace("\\", "/").split("/") if part]
    windows = home[1:2] == ":" or home.startswith("\\\\")
    if len(parts) <= windows or home.rstrip("/") in _SYSTEM_FOLDERS or not (windows or home.startswith("/")):
        return None
    body = (r"[/\\]+" if windows else "/+").join(map(re.escape, parts))
    start = "" if home[1:2] == ":" else r"\\{2,4}" if windows else "/"
    return parts[-1].lower(), rf"{'(?i)' * windows}(?<![\w.~>}}-]){start}{body}(?![\w-]|\.\w)"


def _among_words(name: str, text: str) -> bool:
    return name in text and re.search(rf"{re.escape(name)}(?![^\W_])(?<![^\W_]{re.escape(name)})", text) is not None


def _has_home(text: str) -> bool:
    lower = text.lower()
    return "home" in lower or "users" in lower or "documents and" in lower


def _shared(found: re.Match[str]) -> bool:
    return found["user"].lower() in vocabulary.SHARED_HOMES


def _telling(name: str) -> bool:
    """Whether it may be replaced outside the places that can only hold a name."""
    numbered = name.startswith("gpu-") and name[4:].isdigit()  # the form of a UUID's stand-in
    version = name.replace(".", "").isdigit() and (len(name) < 4 or name.count(".") in (1, 2))
    return len(name) > 1 and name not in vocabulary.TECHNICAL and not numbered and not version


def _stem(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2].rpartition(":")[2].partition(".")[0].lower()
