"""Find the nodes or pairs that make an all-reduce fail, by trying smaller groups. Pure: the caller runs each trial."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

Group = tuple[str, ...]
# Runs an all-reduce in each of these groups at the same time, and tells which succeeded. No node is in two groups.
RunTrials = Callable[[Sequence[Group]], Sequence[bool]]

_PARTNERS_TO_BLAME = 2  # one failed pair may be the fault of the link between the two
_MOST_PAIR_ROUNDS = 6


class NoMoreTrials(Exception):
    """Raised by a `RunTrials` when it can run no further trial, as at the deadline."""


class Diagnosis(Struct):
    """What the trials showed. With no fault and no `working` group, the deadline came first."""

    failing_alone: list[str] = []
    failing_with_others: dict[str, list[str]] = {}  # each node, with the working nodes that it failed with
    failing_pairs: list[Group] = []
    working: Group = ()  # the nodes that are left, if they succeeded together
    suspects: Group = ()  # the nodes that are left, if they failed together or were not tried again
    suspects_failed: bool = False  # they were tried, and failed together


def diagnose_nodes(nodes: Sequence[str], run_trials: RunTrials) -> Diagnosis:
    """Try all the nodes together, and if that fails, find out which are at fault.

    First each node runs alone, which shows a wrong setting. Then nodes run in pairs, which shows one that is cut off.
    If the others still fail together, a binary search finds a pair that cannot reach each other.
    """
    search = _Search(tuple(nodes), run_trials)
    with contextlib.suppress(NoMoreTrials):
        search.run()
    return search.make_diagnosis()


class _Search:
    def __init__(self, nodes: Group, run_trials: RunTrials) -> None:
        self._run_trials = run_trials
        self._left = nodes  # not blamed so far
        self._results: dict[Group, bool] = {}
        self._diagnosis = Diagnosis()

    def run(self) -> None:
        """Run the trials in the order that `diagnose_nodes` describes, and set aside the nodes that are at fault."""
        if self._try_groups([self._left]) or len(self._left) == 1:
            self._blame_those_failing_alone()
            return
        self._try_groups([(name,) for name in self._left])
        if self._blame_those_failing_alone() and self._try_remaining():
            return
        if len(self._left) > 2:
            self._try_pairs()
        while not self._try_remaining():
            pair = self._find_failing_pair()
            if pair is None:
                return
            self._diagnosis.failing_pairs.append(pair)
            self._set_aside(pair)

    def make_diagnosis(self) -> Diagnosis:
        if self._results.get(self._left):
            self._diagnosis.working = self._left
        else:
            self._diagnosis.suspects = self._left
            self._diagnosis.suspects_failed = self._left in self._results
        return self._diagnosis

    def _try_groups(self, groups: Sequence[Group]) -> bool:
        """Run the groups side by side, and tell whether all succeeded."""
        outcomes = self._run_trials(groups)
        self._results.update(zip(groups, outcomes, strict=True))
        return all(outcomes)

    def _try_remaining(self) -> bool:
        """Tell whether the nodes that are left work together. An earlier failure is tried again, to rule out chance."""
        return not self._left or self._results.get(self._left) or self._try_groups([self._left])

    def _set_aside(self, names: Sequence[str]) -> None:
        self._left = tuple(name for name in self._left if name not in names)

    def _blame_those_failing_alone(self) -> bool:
        """Set aside the nodes that failed by themselves, and tell whether there are any."""
        failing = [name for name in self._left if self._results.get((name,)) is False]
        self._diagnosis.failing_alone = failing
        self._set_aside(failing)
        return bool(failing)

    def _try_pairs(self) -> None:
        """Run rounds of pairs until each node has succeeded in one, or has failed with enough working partners."""
        working: list[str] = []
        for _ in range(_MOST_PAIR_ROUNDS):
            undecided = [name for name in self._left if name not in working]
            pairs = list(self._choose_pairs(undecided, working))
            if not pairs:
                return
            self._try_groups(pairs)
            for pair in pairs:
                if self._results[pair]:
                    working += [name for name in pair if name not in working]
            self._blame_those_failing_with(working)

    def _choose_pairs(self, undecided: Sequence[str], working: Sequence[str]) -> Iterator[Group]:
        """Give each undecided node a partner that it has not met: a working node if one is free."""
        free = dict.fromkeys([*working, *undecided])
        for name in undecided:
            if name not in free:
                continue
            partners = (other for other in free if other != name and _make_pair(name, other) not in self._results)
            partner = next(partners, None)
            if partner:
                del free[name], free[partner]
                yield _make_pair(name, partner)

    def _blame_those_failing_with(self, working: Sequence[str]) -> None:
        blamed = {}
        for name in set(self._left) - set(working):
            partners = [other for other in working if self._results.get(_make_pair(name, other)) is False]
            if len(partners) >= _PARTNERS_TO_BLAME:
                blamed[name] = partners
        self._diagnosis.failing_with_others |= dict(sorted(blamed.items()))
        self._set_aside(list(blamed))

    def _find_failing_pair(self) -> Group | None:
        """Return two of the nodes that are left which fail together, though each works alone.

        Return None if the failure takes more than two nodes, or if no two of them have ever succeeded together.
        """
        if len(self._left) == 2:
            return self._left
        if not any(outcome and len(group) > 1 for group, outcome in self._results.items()):
            return None
        left = set(self._left)
        for group, outcome in self._results.items():
            if len(group) == 2 and not outcome and left.issuperset(group):
                return group
        last = self._find_first_failing_addition(self._left, ())
        first = self._find_first_failing_addition(self._left[: self._left.index(last)], (last,))
        pair = _make_pair(first, last)
        return None if self._try_once(pair) else pair

    def _find_first_failing_addition(self, candidates: Group, always: Group) -> str:
        """Find the first candidate with which the group fails: `always`, the candidates before it, and itself."""
        works = 0 if always else 1  # this many candidates work, since one node alone does
        fails = len(candidates)
        while fails - works > 1:
            middle = (works + fails) // 2
            if self._try_once((*candidates[:middle], *always)):
                works = middle
            else:
                fails = middle
        return candidates[fails - 1]

    def _try_once(self, group: Group) -> bool:
        return self._results[group] if group in self._results else self._try_groups([group])


def _make_pair(one: str, other: str) -> Group:
    return tuple(sorted((one, other)))
