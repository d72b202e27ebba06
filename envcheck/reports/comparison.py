"""What differs between machines, in time that grows with their number and no faster."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from envcheck.model.drift import Drift, Variant
from envcheck.model.findings import Finding, Fix
from envcheck.model.report import Report
from envcheck.model.snapshot import Snapshot
from envcheck.reports.comparable import PARTS, Aspect, Part
from envcheck.reports.wording import count, machines

DRIFT = "node-drift"
UNREACHABLE = "node-unreachable"

# The findings on which each topic of facts may bear, by the start of their codes.
_BEARS_ON = {
    "driver": ("driver-", "fabric-", "ptx-", "gpu-not-exposed", "known-bad"),
    "gpus": ("gpu-arch", "gpu-fault", "gpu-not-exposed", "ptx-", "dtype-", "too-few", "device-", "no-visible", "vram-"),
    "memory": ("vram-", "gpu-memory", "gpu-out-of", "pinned-"),
    "visibility": ("no-visible", "device-", "gpu-not-exposed", "gpu-busy", "too-few"),
    "build": ("driver-too-old", "cpu-", "gpu-arch", "ptx-", "end-of", "known-bad", "cudnn-", "cuda-", "package-",
              "extension-", "numpy-", "os-", "python-", "glibc-", "toolkit-version"),
    "libraries": ("cudnn-", "cuda-", "library-", "libstdcxx-", "driver-stub", "driver-library"),
    "python": ("python-",),
    "system": ("os-", "glibc-"),
    "host": ("host-out-of", "shm-", "pinned-"),
    "toolkit": ("toolkit-", "host-compiler"),
}  # fmt: skip
_NAMED = 4
_SENTENCES = 200


def unreachable(snapshot: Snapshot) -> bool:
    return any(symptom.code == UNREACHABLE for symptom in snapshot.observations.symptoms)


def failing(report: Report) -> list[str]:
    """The machines to keep a job away from."""
    bad = {name for finding in report.findings if finding.severity == "error" for name in finding.machines}
    return [name for name in report.snapshots if name in bad]


def find_drift(snapshots: Mapping[str, Snapshot], findings: Mapping[str, Sequence[Finding]]) -> tuple[Drift, ...]:
    """What bears on a finding comes first, then what matters to a job, then the rest."""
    suspects = list(_suspects(findings))
    found = [
        Drift(aspect.label, variants, _bearing(aspect, variants, suspects), aspect.matters and _known(variants) > 1)
        for part in PARTS
        for aspect, variants in _differences(part, snapshots)
    ]
    return tuple(sorted(found, key=lambda drift: (not drift.bears_on, not drift.matters)))


def outliers(drift: Drift) -> list[str] | None:
    """The machines that are known to differ from the most common value; None on a tie."""
    known = [variant for variant in drift.variants if variant.value is not None]
    if len(known) > 1 and len(known[0].machines) == len(known[1].machines):
        return None
    return [name for variant in known[1:] for name in variant.machines]


def drift_finding(drifts: Sequence[Drift]) -> Finding | None:
    drifts = [drift for drift in drifts if drift.matters]
    if not drifts:
        return None
    everyone = [name for variant in drifts[0].variants for name in variant.machines]
    odd = dict.fromkeys(name for drift in drifts for name in outliers(drift) or ())
    named = [drift.fact for drift in drifts if outliers(drift) or not odd]
    facts = ", ".join(named[:_NAMED]) + (f" and {len(named) - _NAMED} more" if len(named) > _NAMED else "")
    total = count(len(everyone), "machine")
    if odd:
        message = f"{len(odd):,} of {total} {'differs' if len(odd) == 1 else 'differ'} from the rest in {facts}"
    else:
        message = f"the {total} differ in {facts}"
    return Finding(
        DRIFT,
        "warning",
        "machines",
        message,
        tuple(_sentence(drift) for drift in drifts[: 2 * _NAMED]),
        tuple(sorted(odd or everyone)),
        fixes=(Fix("if they are to share a job, bring them to the same versions or leave the odd ones out"),),
    )


def _sentence(drift: Drift) -> str:
    shown = [f"{each.value or 'unknown'} on {machines(each.machines, 60)}" for each in drift.variants[:_NAMED]]
    return f"{drift.fact}: " + "; ".join(shown + ["..."] * (len(drift.variants) > _NAMED))


def _known(variants: Sequence[Variant]) -> int:
    return sum(variant.value is not None for variant in variants)


def _differences(part: Part, snapshots: Mapping[str, Snapshot]) -> Iterator[tuple[Aspect, tuple[Variant, ...]]]:
    sharing: dict[int, tuple[Any, list[str]]] = {}
    for name, snapshot in snapshots.items():
        shared = part.of(snapshot)
        sharing.setdefault(id(shared), (shared, []))[1].append(name)
    groups = list(sharing.values())
    if len(groups) < 2:
        return
    holders: dict[Aspect, dict[str | None, list[int]]] = {}
    for position, (shared, _) in enumerate(groups):
        for aspect, value in part.values(shared).items():
            holders.setdefault(aspect, {}).setdefault(value, []).append(position)
    for aspect, values in holders.items():
        listed = {position for positions in values.values() for position in positions}
        if len(listed) < len(groups) and aspect.lacking:
            for position, (shared, _) in enumerate(groups):
                if position not in listed:
                    values.setdefault(aspect.lacking if part.complete(shared) else None, []).append(position)
        if len(values) > 1:
            variants = [
                Variant(value, tuple(name for position in positions for name in groups[position][1]))
                for value, positions in values.items()
            ]
            yield aspect, tuple(sorted(variants, key=lambda each: (each.value is None, -len(each.machines))))


def _suspects(findings: Mapping[str, Sequence[Finding]]) -> Iterator[tuple[str, set[str], str]]:
    """Each code that only some machines have, with those machines and what the first of its findings say."""
    affected: dict[str, set[str]] = {}
    said: dict[str, set[str]] = {}
    for name, found in findings.items():
        for finding in found:
            if finding.severity != "info":
                affected.setdefault(finding.code, set()).add(name)
                if len(said.setdefault(finding.code, {finding.code})) < _SENTENCES:
                    said[finding.code].update((finding.subject, finding.message, *finding.evidence))
    for code, names in affected.items():
        if len(names) < len(findings):
            yield code, names, "\n".join(said[code]).lower()


def _bearing(aspect: Aspect, variants: Sequence[Variant], suspects: list[tuple[str, set[str], str]]) -> tuple[str, ...]:
    """The codes that are about this fact, where the usual value on the machines that have them is another."""
    codes = []
    for code, affected, said in suspects:
        if code.startswith(_BEARS_ON.get(aspect.topic, ())) or _mentions(said, aspect):
            inside = Counter({each.value: len(affected.intersection(each.machines)) for each in variants})
            outside = Counter({each.value: len(each.machines) for each in variants}) - inside
            usual = [values.most_common(1)[0][0] for values in (+inside, outside) if values]
            if len(set(usual)) == 2 and None not in usual:
                codes.append(code)
    return tuple(codes)


def _mentions(said: str, aspect: Aspect) -> bool:
    if not aspect.word or aspect.word not in said:
        return False
    if aspect.topic != "package" and not aspect.label.isupper():
        return True
    return re.search(rf"(?<![\w/.-]){re.escape(aspect.word)}(?![\w/-])", said) is not None
