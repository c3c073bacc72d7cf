"""`--resume`: go on with the latest command in the folder, if nothing has changed since."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from lowtide.core.command.parser import Parser
from lowtide.core.command.request import Request
from lowtide.core.config.errors import InputError
from lowtide.core.config.secrets import without_secrets
from lowtide.core.config.text import some_of
from lowtide.core.plan.files import changed
from lowtide.core.plan.planner import PlannedCase
from lowtide.core.plan.shards import Shard
from lowtide.core.results import events, folder, merge
from lowtide.core.results.carried_over import bring_back, journals_to_go_on_with
from lowtide.core.results.earlier_results import first_header
from lowtide.core.results.folder import OutFolder, latest_journals, state_of
from lowtide.core.results.journal import read_events
from lowtide.core.results.model import Run
from lowtide.core.results.reader import DamagedError, read_run
from lowtide.core.results.verdict_inputs import verdict_inputs
from lowtide.core.run import provenance
from lowtide.core.run.spec import RunSpec

_REMEMBERED = (
    *("batch", "config", "rootdir", "country_package", "extensions", "reforms", "only_variables"),
    *("ignore_variables", "name_filter", "keyword", "shard", "order", "exact", "no_fork"),
    *("memory", "workers", "case_timeout", "record", "affected_since"),
)


def recorded_header(folder: Path, *, resumes: bool) -> events.Header | None:
    """Return the header that has the arguments of the run in this folder."""
    journals = _journals_to_resume(folder) if resumes else sorted(folder.glob("journals/*.jsonl"))
    return first_header(journals)


def _journals_to_resume(folder: Path) -> list[Path]:
    """Return the journals to go on with. One that lacks its first two lines has run nothing."""
    journals = journals_to_go_on_with(folder)
    start = list(islice(read_events(journals[-1]), 2)) if journals else []
    if len(start) < 2 or any(isinstance(event, events.Problem) for event in start):
        journals = journals[:-1]
    if not journals and (state_of(folder) or latest_journals(folder)):
        raise InputError(f"cannot resume: {merge.never_started(folder)}. Run it again")
    if not journals:
        raise InputError(f"{folder} holds no run to resume")
    return journals


def resumed(specs: Sequence[RunSpec], request: Request, out: OutFolder) -> list[RunSpec]:
    folder = request.out_folder
    journals = _journals_to_resume(folder)
    try:
        runs = [read_run(journal) for journal in journals]
    except DamagedError as error:
        raise InputError(f"cannot resume: {error}") from None
    if len(merge.by_command(runs)) > 1 or not all(run.can_be_resumed for run in runs):
        raise InputError(f"{folder} was not written by one `lowtide run` that can be resumed")
    changes = [
        change for run, spec in zip(runs, specs, strict=False) for change in _changes(run, spec)
    ]
    if runs[0].header.planned_runs != len(specs):
        changes.insert(0, "the batches")
    if changes:
        what = some_of(list(dict.fromkeys(changes)), 10)
        raise InputError(f"cannot resume, because these have changed: {what}. {folder} was kept")
    bring_back(out, journals[0])
    return [*map(_going_on, specs, runs), *specs[len(runs) :]]


def _going_on(spec: RunSpec, run: Run) -> RunSpec:
    """Make the spec that goes on with the very cases that the run had."""
    header, planned = run.header, {(entry.path, entry.index): entry for entry in spec.plan.entries}
    entries = [planned.get(each[:2]) or PlannedCase(each.path, None) for each in header.entries]
    shard = Shard(header.shard.number, header.shard.count, entries, header.shard.split)
    setup = replace(spec.setup, hash_seed=run.setup.hash_seed)
    return replace(
        spec,
        shard=shard,
        setup=setup,
        is_narrowed=header.rerun is not None,
        python_tests=header.rerun or {},
        resumed=run,
    )


def _changes(run: Run, spec: RunSpec) -> Iterator[str]:
    header, batch, sources = run.header, spec.plan.batch, run.last(events.SourceDigests)
    assert sources is not None
    yield from changed(sources.tests, spec.plan.contents)
    yield from changed(sources.code, spec.sources.digests)
    hidden = replace(batch, env=without_secrets(batch.env))
    then = verdict_inputs(header.batch, run.setup, header.machine)
    yield from changed(then, verdict_inputs(hidden, spec.setup, provenance.describe_machine()))
    # These choose the cases, or what is kept of them.
    for what, before, after in (
        ("the paths", header.targets, spec.plan.target_names),
        ("exclude", header.batch.exclude, batch.exclude),
        ("--name-filter", header.batch.options.name_filter, batch.options.name_filter),
        ("-k", run.setup.keyword, spec.setup.keyword),
        ("--shard", run.shard_label, f"{spec.shard.number}/{spec.shard.count}"),
        ("--coverage", run.setup.coverage, spec.setup.coverage),
        ("--record", run.setup.records, spec.setup.records),
        ("--affected-since", _has_selected(run), spec.selects and _has_selected(run)),
    ):
        if json.dumps(before) != json.dumps(after):
            yield what


def _has_selected(run: Run) -> bool:
    return bool((selection := run.last(events.Selection)) and not selection.is_audit)


def with_earlier_arguments(parser: Parser, given: dict[str, Any]) -> dict[str, Any]:
    if not given.keys() & {"resume", "last_failed"} or given.get("paths") or given.get("batch"):
        return given
    out = given.get("out", Path(folder.DEFAULT))
    header = recorded_header(out, resumes="resume" in given)
    earlier = parser.read((header and header.words) or [])
    if header and header.rerun is not None and "resume" in given:
        # `--last-failed` planned only the files of its failures.
        batch = header.batch
        is_whole_batch = batch.named and not batch.narrowed
        earlier |= {
            "batch": [batch.name] * batch.named,
            "paths": [] if is_whole_batch else batch.paths,
        }
    if "last_failed" in given:
        for name in ("shard", "keyword", "affected_since"):
            earlier.pop(name, None)
        # The options that were typed now win over those that a failure ran with.
        earlier["every_failure"] = {name: x for name, x in given.items() if name != "paths"}
    return earlier | {name: value for name, value in given.items() if name != "paths"}


def written_out(given: dict[str, Any]) -> Iterator[str]:
    """Yield the arguments that choose the cases and how they are judged, for the journal."""
    yield from (f"./{path}" if path.startswith("-") else path for path in given.get("paths", ()))
    for name in (name for name in _REMEMBERED if name in given):
        value, flag = given[name], "--" + name.replace("_", "-")
        if value is True:
            yield flag
        elif name == "batch":
            yield from (f"{flag}={each}" for each in value)
        elif isinstance(value, list):
            yield from (flag, *value)
        elif name == "shard":
            yield f"{flag}={value[0]}/{value[1]}"
        else:
            yield f"{flag}={value}B" if name == "memory" else f"{flag}={value}"
