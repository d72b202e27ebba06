"""Measure a job, search for its largest batch if that is asked for, and put the result into a snapshot."""

from collections.abc import Sequence

from msgspec.structs import replace

from envcheck.catalog.fit import compute_total, judge_fit
from envcheck.fit import batch_search
from envcheck.fit.measure import Simulator
from envcheck.fit.progress import Reporter
from envcheck.model.fit import BatchSearch, Fit, Measurement
from envcheck.model.observations import Observations
from envcheck.model.sizes import format_size
from envcheck.model.snapshot import Snapshot

_USUAL_RUNS = 6  # of a search, for the progress bar


def observe_job(simulator: Simulator, command: Sequence[str], batch_option: str | None, report: Reporter) -> Snapshot:
    """Return the simulator's machine with the measurement of the command as it was given."""
    report("simulating the first steps", None)
    measurement = simulator.measure(command)
    if batch_option:
        search = _search_batch(simulator, command, batch_option, measurement, report)
        measurement = replace(measurement, batch_search=search)
    return Snapshot(simulator.machine, observations=Observations(fit=measurement))


def _search_batch(
    simulator: Simulator, command: Sequence[str], option: str, first: Measurement, report: Reporter
) -> BatchSearch:
    """Find the largest batch that fits, by measuring again with other values of `option`.

    `first` is the run of the command as it was given. If that has no verdict, there is no search.
    """
    fits = [judge_fit(first, simulator.machine, simulator.matrices)]
    if fits[0].verdict == "unknown":
        return BatchSearch(option, limit="there was no search, since the job as given has no verdict")

    def try_batch(batch: int) -> Fit:
        last = f"the last run took {format_size(compute_total(fits[-1]))}: {fits[-1].verdict}"
        report(f"trying {option} {batch} ({last})", len(fits) / max(_USUAL_RUNS, len(fits) + 1))
        measurement = simulator.measure(batch_search.set_batch(command, option, batch))
        fits.append(judge_fit(measurement, simulator.machine, simulator.matrices))
        return fits[-1]

    stated = batch_search.find_batch(command, option)
    return batch_search.search_largest_batch(option, try_batch, {stated: fits[0]} if stated else {})
