"""results.json, and the JSON that github-action-benchmark reads."""

from typing import Any

from msgspec import to_builtins

from lowtide.core.config.quantities import MIB
from lowtide.core.report.answer import Answer
from lowtide.core.report.failures import warning_groups
from lowtide.core.report.rerun import next_step, pollution_command, rerun_command
from lowtide.core.report.summary import Summary
from lowtide.core.results import events
from lowtide.core.results.model import Case, Run

_CASE_FIELDS = (
    *("id", "path", "index", "line", "name", "outcome", "attempts"),
    *("seconds", "cpu_seconds", "peak_bytes", "added_bytes"),
)
_IF_PRESENT = ("message", "output", "changed_shared", "selected_because")


def results(summary: Summary) -> dict[str, Any]:
    answer = summary.answer
    data = {
        "format": events.FORMAT,
        "exit_code": int(summary.status),
        "runs": [_run(run, answer) for run in summary.runs],
        "problems": [problem.text for problem in summary.problems],
        # The format has these two even where no sweep fills them in.
        "recommendations": [],
        "disagreements": [],
        **answer.data,
    }
    if answer.findings is not None:
        data["findings"] = to_builtins(answer.findings)
    if summary.warnings:
        data["notes"] = summary.warnings
    if summary.coverage:
        data["coverage"] = summary.coverage.percent
    return data


def benchmark_entries(summary: Summary) -> list[dict[str, Any]]:
    """Return the entries for `customSmallerIsBetter`.

    A partial run would look like an improvement.
    """
    return [
        {"name": f"{run.title} {name}", "unit": unit, "value": round(value, 2)}
        for run in summary.runs
        if run.is_complete and run.is_repeatable and run.peak_bytes
        for name, unit, value in (
            (f"peak {run.header.metric}", "MiB", run.peak_bytes / MIB),
            ("CPU", "s", run.cpu_seconds),
        )
    ]


def _totals(run: Run) -> dict[str, Any]:
    return {
        "peak_bytes": run.peak_bytes,
        "cpu_seconds": run.cpu_seconds,
        "wall_seconds": run.wall_seconds,
    }


def _run(run: Run, answer: Answer) -> dict[str, Any]:
    header = run.header
    data = {
        "batch": run.batch,
        "mode": run.setup.mode,
        "setting": run.variant,
        "reform_cache_size": run.size,
        "complete": run.is_complete,
        "recorded": run.setup.records,
        "metric": header.metric,
        **_totals(run),
        "cpu_seconds_saved": run.cpu_seconds_saved,
        "budget_bytes": run.setup.memory,
        "runner": run.setup.runner,
        "headroom_bytes": run.headroom,
        "copies": run.copies,
        "reform_builds": run.reform_builds,
        "reform_hits": run.counters["hits"],
        "reform_evictions": run.counters["evictions"],
        "evicted_alive": run.counters["survivors"],
        "hash_seed": run.setup.hash_seed,
        "machine": to_builtins(header.machine),
    }
    if sources := run.last(events.SourceDigests):
        data |= {"code": sources.digest, "commit": header.commit, "part": run.part}
        data["load_seconds"] = run.load_seconds
        data["warnings"] = [
            {"message": text, "count": sum(places.values()), "from": list(places)}
            for text, places in warning_groups(run).items()
        ]
    if texts := [text for each in run.all(events.LoadWarnings) for text in each.counts]:
        data["load_warnings"] = list(dict.fromkeys(texts))
    if header.shard.count > 1:
        data["shards"] = [
            {"shard": shard.shard_label, **_totals(shard)} for shard in run.shards or [run]
        ]
    if selection := run.last(events.Selection):
        data["selection"] = {
            "audit": selection.is_audit,
            "everything": selection.everything,
            "changes": [{"change": name, "cases": count} for name, count in selection.changes],
            "unread": run.unread_changes,
            "share": selection.share,
            "missed": [case.id for case in run.missed_by_selection],
        }
    data |= answer.data_of_run(run)
    return {**data, "cases": [_case(run, case) for case in run.cases.values()]}


def _case(run: Run, case: Case) -> dict[str, Any]:
    data = {name: getattr(case, name) for name in _CASE_FIELDS}
    data |= {name: value for name in _IF_PRESENT if (value := getattr(case, name))}
    if case.cause:
        data["cause"] = to_builtins(case.cause)
    if case.is_bad and case.outcome != "not_run":
        data["rerun"] = rerun_command(run, case)
    if command := next_step(run, case):
        data["explain"] = command
    if case.ran_after:
        data |= {"order_dependent": True, "ran_after": case.ran_after}
    if blame := case.blame:
        data |= {"flaky": blame.flaky, "replays": blame.replays}
        data |= {"search_stopped_at": blame.bound} if blame.bound else {}
        if blame.polluted_by:
            data["polluted_by"] = blame.polluted_by
            data["reproduce"] = pollution_command(run, case, blame.polluted_by)
    return data
