"""What the results that are in `--out` already mean for a new run."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from lowtide.config.errors import InputError
from lowtide.config.secrets import without_secrets
from lowtide.config.settings import DEFAULT_AFFECTED_IGNORE
from lowtide.config.text import some_of
from lowtide.plan.census import Entry
from lowtide.plan.shards import Shard
from lowtide.plan.sources import changed
from lowtide.report.terminal import say
from lowtide.results import events, merge
from lowtide.results.folder import latest_journals, state_of
from lowtide.results.journal import read_events
from lowtide.results.model import Case, Run
from lowtide.results.past import costs_in, read_past
from lowtide.results.reader import DamagedError, read_run
from lowtide.results.verdict_inputs import verdict_inputs
from lowtide.run import provenance
from lowtide.run.order import Order
from lowtide.selection.earlier import find_record
from lowtide.workflows.request import Request


def recorded_words(folder: Path, *, resumes: bool) -> list[str]:
    """The arguments that chose the cases of the run in this folder."""
    if resumes:
        _journals_to_resume(folder)
    journals = latest_journals(folder) if resumes else sorted(folder.glob("journals/*.jsonl"))
    for journal in journals[:1]:
        if isinstance(header := next(read_events(journal), None), events.Header):
            return header.words or []
    return []


def with_known_costs(orders: Sequence[Order], request: Request) -> list[Order]:
    """For the order within this run. Only --durations may decide how shards are split."""
    if request.durations or not (request.out_folder / "results.json").is_file():
        return list(orders)
    try:
        costs = costs_in(read_past(request.out_folder))
    except InputError:
        return list(orders)  # The folder itself will object, if the file is not ours.
    return [replace(order, costs=costs) for order in orders]


def with_records(orders: Sequence[Order], request: Request) -> list[Order]:
    """Record, and select against an earlier record, or audit that selection, as was asked."""
    given = [request.baseline, *([request.durations, request.out_folder] if request.record else [])]
    found = []
    for order in orders:
        earlier = None
        if folder := request.affected_since:
            earlier = find_record(folder, order.plan.batch.name, is_audit=False)
        elif not request.resume:
            records = (find_record(f, order.plan.batch.name, is_audit=True) for f in given if f)
            earlier = next((each for each in records if each.content), None)
        setup = order.setup
        if request.record or earlier:
            # The engine fills in a breakdown from a set, so another seed would look like a change.
            seed = provenance.choose_hash_seed(default=1)
            setup = replace(setup, probes=[*setup.probes, "reads"], hash_seed=seed)
        ignore = request.chosen("affected-ignore", DEFAULT_AFFECTED_IGNORE)
        found.append(replace(order, earlier=earlier, setup=setup, affected_ignore=ignore))
    return found


def only_failures(orders: Sequence[Order], request: Request) -> list[Order]:
    folder = request.out_folder
    runs = (
        merge.load([folder], even_if_outdated=True).runs if (folder / "journals").is_dir() else []
    )
    cases = {case.id: case for run in runs for case in run.cases.values() if case.is_bad}
    narrowed = [_narrowed(order, list(cases.values())) for order in orders]
    if not any(order.shard.entries for order in narrowed):
        say(f"lowtide: {folder} holds no failure among these cases, so all of them run")
        return list(orders)
    return [order for order in narrowed if order.shard.entries]


def _narrowed(order: Order, failures: list[Case]) -> Order:
    files: dict[str, list[Entry]] = {}
    for entry in order.shard.entries:
        files.setdefault(entry.path, []).append(entry)
    wanted: set[Entry] = set()
    python: dict[str, list[str]] = {}
    for case in failures:
        entries = files.get(case.path, [])
        if case.index is None:
            python.setdefault(case.path, []).append(case.id)
            # A test that no plan foresaw, such as a doctest, has no entry of its own.
            is_there = any(Path(base, case.path).is_file() for base in order.plan.layout.bases)
            wanted.update(entries or [Entry(case.path, None)] * (is_there and _covers(order, case)))
        else:
            # An edit may have moved the case, or renamed it. If in doubt, more are run.
            namesakes = [entry for entry in entries if entry.name == case.name]
            wanted.update([e for e in namesakes if e.index == case.index] or namesakes or entries)
    planned = [entry for entry in order.shard.entries if entry in wanted]
    entries = [*planned, *sorted(wanted.difference(planned), key=lambda entry: entry.path)]
    return replace(order, shard=replace(order.shard, entries=entries), rerun=python)


def _covers(order: Order, case: Case) -> bool:
    return any(
        name == "." or f"{case.path}/".startswith(f"{name}/") for name in order.plan.target_names
    )


def _journals_to_resume(folder: Path) -> list[Path]:
    """A journal says what to run in its first two lines. One that lacks them has run nothing."""
    journals = latest_journals(folder)
    start = list(islice(read_events(journals[-1]), 2)) if journals else []
    if len(start) < 2 or any(isinstance(event, events.Problem) for event in start):
        journals = journals[:-1]
    if not journals and (state_of(folder) or latest_journals(folder)):
        raise InputError(f"cannot resume: {merge.never_started(folder)}. Run it again")
    if not journals:
        raise InputError(f"{folder} holds no run to resume")
    return journals


def resumed(orders: Sequence[Order], request: Request) -> list[Order]:
    folder = request.out_folder
    try:
        runs = [read_run(journal) for journal in _journals_to_resume(folder)]
    except DamagedError as error:
        raise InputError(f"cannot resume: {error}") from None
    if len(merge.by_command(runs)) > 1 or not all(r.setup.elastic and r.has_sources for r in runs):
        raise InputError(f"{folder} was not written by one `lowtide run` that can be resumed")
    changes = [
        change for run, order in zip(runs, orders, strict=False) for change in _changes(run, order)
    ]
    if runs[0].header.planned_runs != len(orders):
        changes.insert(0, "the batches")
    if changes:
        what = some_of(list(dict.fromkeys(changes)), 10)
        raise InputError(f"cannot resume, because these have changed: {what}. {folder} was kept")
    return [*map(_going_on, orders, runs), *orders[len(runs) :]]


def _going_on(order: Order, run: Run) -> Order:
    """With the very cases that the run had, whatever chose them."""
    header, planned = run.header, {(entry.path, entry.index): entry for entry in order.plan.entries}
    entries = [planned.get(each[:2]) or Entry(each.path, None) for each in header.entries]
    shard = Shard(header.shard.number, header.shard.count, entries, header.shard.split)
    setup = replace(order.setup, hash_seed=run.setup.hash_seed)
    return replace(order, shard=shard, setup=setup, rerun=header.rerun, resumed=run)


def _changes(run: Run, order: Order) -> Iterator[str]:
    header, batch, sources = run.header, order.plan.batch, run.last(events.Sources)
    assert sources is not None
    yield from changed(sources.tests, order.plan.contents)
    yield from changed(sources.code, order.sources.digests)
    hidden = replace(batch, env=without_secrets(batch.env))
    then = verdict_inputs(header.batch, run.setup, header.machine)
    yield from changed(then, verdict_inputs(hidden, order.setup, provenance.describe_machine()))
    # These choose the cases, or what is kept of them.
    for what, before, after in (
        ("the paths", header.targets, order.plan.target_names),
        ("exclude", header.batch.exclude, batch.exclude),
        ("--name-filter", header.batch.options.name_filter, batch.options.name_filter),
        ("-k", run.setup.keyword, order.setup.keyword),
        ("--shard", run.shard_label, f"{order.shard.number}/{order.shard.count}"),
        ("--coverage", run.setup.coverage, order.setup.coverage),
        ("--record", "reads" in run.setup.probes, "reads" in order.setup.probes),
        ("--affected-since", _has_selected(run), _selects(order) and _has_selected(run)),
    ):
        if json.dumps(before) != json.dumps(after):
            yield what


def _has_selected(run: Run) -> bool:
    return bool((selection := run.last(events.Selection)) and not selection.is_audit)


def _selects(order: Order) -> bool:
    return bool(order.earlier and not order.earlier.is_audit)
