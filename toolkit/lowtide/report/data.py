"""results.json, and the JSON that github-action-benchmark reads."""

from typing import Any

from msgspec import to_builtins

from lowtide.config.quantities import MIB
from lowtide.report.diagnosis import Diagnosis
from lowtide.report.failures import warning_groups
from lowtide.report.rerun import explain_command, pollution_command, rerun_command
from lowtide.results import events, profile, sweeps
from lowtide.results.model import Case, Run
from lowtide.results.summary import Summary

_CASE_FIELDS = (
    *("id", "path", "index", "line", "name", "outcome", "attempts"),
    *("seconds", "cpu_seconds", "peak_bytes", "added_bytes"),
)
_IF_PRESENT = ("message", "output", "changed_shared", "selected_because")


def results(summary: Summary) -> dict[str, Any]:
    data = {
        "format": events.FORMAT,
        "exit_code": int(summary.status),
        "runs": [_run(run) for run in summary.runs if not run.only_read_files],
        "problems": [problem.text for problem in summary.problems],
        "recommendations": [
            {"batch": each.batch, "reform_cache_size": each.size, "reason": each.reason}
            for each in sweeps.recommendations(summary.runs)
        ],
        "disagreements": [
            {"batch": each.batch, "case": each.case.id, "outcomes": each.outcomes}
            for each in summary.disagreements
        ],
    }
    if any("leaks" in run.setup.probes for run in summary.runs):
        data["leaks"] = [
            {"case": leak.case, "chain": leak.chain, "holder": leak.holder, "kind": leak.kind}
            for run in summary.runs
            if run.setup.release
            for found in run.all(events.Leaks)[-1:]
            for leak in found.leaks
        ]
        audit = summary.last(events.Audit)
        data["plugins"] = to_builtins(audit.plugins) if audit else []
    if conclusion := summary.last(events.Conclusion):
        data["first_release"] = conclusion.first_release
    if summary.last(events.Lint) or summary.last(events.Untested) or summary.is_of_vectors:
        data["findings"] = to_builtins(summary.findings)
    if updated := summary.last(events.Updated):
        data["update"] = {
            "diff": updated.diff,
            "written": updated.is_written,
            "comments": [each._asdict() for each in updated.comments],
            "left": [each._asdict() for each in updated.left],
        }
    if summary.warnings:
        data["notes"] = summary.warnings
    if summary.coverage:
        data["coverage"] = summary.coverage.percent
    return data


def benchmark_entries(summary: Summary) -> list[dict[str, Any]]:
    """For the tool `customSmallerIsBetter`. Part of a suite would pass for an improvement."""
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


def _run(run: Run) -> dict[str, Any]:
    header = run.header
    data = {
        "batch": run.batch,
        "mode": run.setup.mode,
        "setting": run.variant,
        "reform_cache_size": run.size,
        "complete": run.is_complete,
        "metric": header.metric,
        **_totals(run),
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
    if header.compared:
        data |= {"engine": header.compared.engine, "repeat": header.compared.repeat}
    if header.shard.count > 1:
        data["shards"] = [
            {"shard": shard.shard_label, **_totals(shard)} for shard in run.shards or [run]
        ]
    if run.setup.is_unaided:
        data["diagnosis"] = Diagnosis(run).to_json()
    if selection := run.last(events.Selection):
        data["selection"] = {
            "audit": selection.is_audit,
            "everything": selection.everything,
            "changes": [{"change": name, "cases": count} for name, count in selection.changes],
            "unread": run.unread_changes,
            "share": selection.share,
            "missed": [case.id for case in run.missed_by_selection],
        }
    if "profile" in run.setup.probes:
        costs = to_builtins(profile.costs_of(run))
        data["variables"] = [cost for cost in costs if cost["path"]]
        data["outside_variables"] = {c["name"]: c["self_seconds"] for c in costs if not c["path"]}
    if leaks := run.last(events.Leaks):
        data["checks"] = to_builtins(leaks.checks)
    return {**data, "cases": [_case(run, case) for case in run.cases.values()]}


def _case(run: Run, case: Case) -> dict[str, Any]:
    data = {name: getattr(case, name) for name in _CASE_FIELDS}
    data |= {name: value for name in _IF_PRESENT if (value := getattr(case, name))}
    if case.cause:
        data["cause"] = to_builtins(case.cause)
    if case.is_bad and case.outcome != "not_run":
        data["rerun"] = rerun_command(run, case)
    if command := explain_command(run, case):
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
