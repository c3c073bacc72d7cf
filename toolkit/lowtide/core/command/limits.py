"""Read the limits on growth and on headroom that a command is held to, and their baseline."""

from collections.abc import Sequence

from msgspec.structs import replace

from lowtide.core.command.request import Request
from lowtide.core.config.errors import InputError
from lowtide.core.process.meters import system_meter
from lowtide.core.results import gate
from lowtide.core.results.earlier_results import read_previous
from lowtide.core.results.events import Gate
from lowtide.core.run.spec import RunSpec

_LIMITS = ("max_peak_growth", "max_cpu_growth", "min_headroom")


def gate_of_options(request: Request) -> Gate:
    return Gate(None, *map(request.given.get, _LIMITS))


def gate_of_settings(request: Request) -> Gate:
    return Gate(None, *(request.settings.values.get(name.replace("_", "-")) for name in _LIMITS))


def read_gate(request: Request, specs: Sequence[RunSpec]) -> Gate:
    resumed = [spec.resumed.last(Gate) for spec in reversed(specs) if spec.resumed]
    limits = gate.overlaid(
        gate_of_options(request), *filter(None, resumed), gate_of_settings(request)
    )
    metric = system_meter().metric()
    runs = [
        gate.Comparable(spec.plan.batch.name, metric, spec.part if spec.is_repeatable else None)
        for spec in specs
    ]
    return with_baseline(request, limits, runs)


def with_baseline(request: Request, limits: Gate, runs: Sequence[gate.Comparable]) -> Gate:
    """Add `--baseline` to the limits. It is read now, because the run may replace its folder."""
    baseline, is_optional = request.given.get("baseline"), "optional_baseline" in request.given
    if is_optional and not baseline:
        raise InputError("--optional-baseline has no effect without --baseline")
    try:
        if baseline:
            limits = replace(limits, baseline=read_previous(baseline))
        gate.require_comparable(limits, runs, strictly=is_optional)
    except InputError as error:
        if not is_optional:
            raise
        return replace(limits, baseline=None, why_no_baseline=str(error))
    # A shard leaves these limits to the command that merges the shards.
    has_limit = "max_peak_growth" in request.given or "max_cpu_growth" in request.given
    if limits.baseline is None and has_limit and not request.cases.shard:
        raise InputError("a limit on growth needs --baseline, the results to grow from")
    return limits
