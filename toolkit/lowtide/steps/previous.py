"""What a new run takes from previous results: their costs, and their records."""

from collections.abc import Sequence
from dataclasses import replace

from lowtide.config.errors import InputError
from lowtide.config.settings import DEFAULT_AFFECTED_IGNORE
from lowtide.results.previous import costs_in, read_previous
from lowtide.run import provenance
from lowtide.run.spec import RunSpec
from lowtide.selection.previous import find_record
from lowtide.steps.request import Request


def with_known_costs(specs: Sequence[RunSpec], request: Request) -> list[RunSpec]:
    """For the order within this run. Only --durations may decide how shards are split."""
    if request.durations or not (request.out_folder / "results.json").is_file():
        return list(specs)
    try:
        costs = costs_in(read_previous(request.out_folder))
    except InputError:
        return list(specs)  # The folder itself will object, if the file is not ours.
    return [replace(spec, costs=costs) for spec in specs]


def with_records(specs: Sequence[RunSpec], request: Request) -> list[RunSpec]:
    """Record, and select against an earlier record, or audit that selection, as was asked."""
    given = [request.baseline, *([request.durations, request.out_folder] if request.record else [])]
    found = []
    for spec in specs:
        previous = None
        if folder := request.affected_since:
            previous = find_record(folder, spec.plan.batch.name, is_audit=False)
        elif not request.resume:
            records = (find_record(f, spec.plan.batch.name, is_audit=True) for f in given if f)
            previous = next((each for each in records if each.content), None)
        spec = replace(spec, previous=previous)
        found.append(recording(spec, request) if request.record or previous else spec)
    return found


def recording(spec: RunSpec, request: Request) -> RunSpec:
    # The engine fills in a breakdown from a set, so another seed would look like a change.
    seed = provenance.choose_hash_seed(default=1)
    setup = replace(spec.setup, probes=[*spec.setup.probes, "reads"], hash_seed=seed)
    ignore = request.chosen("affected-ignore", DEFAULT_AFFECTED_IGNORE)
    return replace(spec, setup=setup, affected_ignore=ignore)
