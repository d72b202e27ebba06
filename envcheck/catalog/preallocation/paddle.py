"""Paddle's older allocator takes a fraction of the GPU's memory, or a fixed amount, at the start."""

from msgspec.structs import replace

from envcheck.catalog.preallocation.policy import ON_DEMAND, Policy, Preallocation, Situation, parse_amount
from envcheck.model.sizes import MIB
from envcheck.model.versions import is_older

FRACTION = "FLAGS_fraction_of_gpu_memory_to_use"
INITIAL = "FLAGS_initial_gpu_memory_in_mb"
STRATEGY = "FLAGS_allocator_strategy"

_GROWING_ALLOCATOR = "auto_growth"
_PREALLOCATING_ALLOCATOR = "naive_best_fit"
_INITIAL_SINCE = "1.4"


def predict(situation: Situation) -> Preallocation | None:
    """Return what Paddle takes. A fixed amount wins over the fraction."""
    policy = situation.find_policy()
    if policy is None:
        return None
    if _grows_on_demand(situation, policy):
        return ON_DEMAND
    pool = situation.compute_pool(policy)
    if pool is None:
        return None
    megabytes = _get_initial_megabytes(situation)
    if megabytes > 0:
        taken = Preallocation(int(megabytes * MIB), explanation=f"{INITIAL} makes it take that much at the start")
    else:
        taken = _predict_from_fraction(situation, policy, pool)
    return replace(taken, aborts=policy.aborts, remedies=_list_remedies(situation, policy, pool))


def _grows_on_demand(situation: Situation, policy: Policy) -> bool:
    """Tell whether the allocator that is chosen, or else the release's default, takes memory as it is needed."""
    strategy = situation.get_variable(STRATEGY)
    if strategy == _GROWING_ALLOCATOR and _GROWING_ALLOCATOR in policy.choices:
        return True
    return strategy != _PREALLOCATING_ALLOCATOR and not policy.by_default


def _get_initial_megabytes(situation: Situation) -> float:
    """Return the fixed amount that is set, or 0 if there is none or the release does not read it."""
    if is_older(situation.build.version, _INITIAL_SINCE):
        return 0
    return parse_amount(situation.get_variable(INITIAL) or "") or 0


def _predict_from_fraction(situation: Situation, policy: Policy, pool: int) -> Preallocation:
    """Predict the share of `pool` from the variable, or else the default. Text that is no number gives `invalid`."""
    text = situation.get_variable(FRACTION)
    fraction = parse_amount(text) if text else policy.fraction
    if fraction is None:
        return Preallocation(invalid=f"{FRACTION} is {text!r}, which is not a number")
    setting = f"{FRACTION} is {fraction:g}"
    if not text:
        setting += " by default"
    return Preallocation(
        size=max(int(fraction * pool), 0),
        confirmed=policy.confirmed or bool(text),
        explanation=f"{setting}, so it takes {policy.describe_share(fraction)} at the start",
    )


def _list_remedies(situation: Situation, policy: Policy, pool: int) -> tuple[dict[str, str], ...]:
    """List the settings under which it would fit, best first."""
    remedies = []
    if _GROWING_ALLOCATOR in policy.choices:
        remedies.append({STRATEGY: _GROWING_ALLOCATOR})
    if suggested := situation.suggest_fraction(pool):
        smaller = {FRACTION: suggested}
        if _get_initial_megabytes(situation):
            smaller[INITIAL] = ""
        remedies.append(smaller)
    return tuple(remedies)
