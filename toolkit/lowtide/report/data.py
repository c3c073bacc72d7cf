"""results.json, and the JSON that github-action-benchmark reads."""

from typing import Any

from lowtide.journal import FORMAT
from lowtide.quantities import MIB
from lowtide.report import sweeps
from lowtide.report.diagnosis import Diagnosis
from lowtide.report.findings import Findings
from lowtide.report.model import Case, Run
from lowtide.report.rerun import rerun_command


def results(findings: Findings) -> dict[str, Any]:
    data = {
        "format": FORMAT,
        "exit_code": int(findings.status),
        "runs": [_run(run) for run in findings.runs],
        "problems": [problem.text for problem in findings.problems],
        "recommendations": [
            {"batch": each.batch, "reform_cache_size": each.size, "reason": each.reason}
            for each in sweeps.recommendations(findings.runs)
        ],
        "disagreements": [
            {"batch": each.batch, "case": each.case.id, "outcomes": each.outcomes}
            for each in findings.disagreements
        ],
    }
    if any(run.setup.mode == "leaks" for run in findings.runs):
        data["leaks"] = [
            {name: leak[name] for name in ("case", "chain", "holder", "kind")}
            for run in findings.runs
            if run.leaks and run.setup.release
            for leak in run.leaks["leaks"]
        ]
        data["plugins"] = findings.audit
    if findings.conclusion:
        data["first_release"] = findings.conclusion["first_release"]
    return data


def benchmark_entries(findings: Findings) -> list[dict[str, Any]]:
    """For the tool `customSmallerIsBetter`. An unfinished run would pass for an improvement."""
    return [
        {"name": f"{run.title} {name}", "unit": unit, "value": round(value, 2)}
        for run in findings.runs
        if run.is_complete
        for name, unit, value in (
            (f"peak {run.header['metric']}", "MiB", run.peak_bytes / MIB),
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
    data = {
        "batch": run.batch,
        "mode": run.setup.mode,
        "setting": run.variant,
        "reform_cache_size": run.size,
        "complete": run.is_complete,
        "metric": run.header["metric"],
        **_totals(run),
        "budget_bytes": run.setup.memory,
        "runner": run.setup.runner,
        "headroom_bytes": sweeps.headroom(run),
        "copies": run.copies,
        "reform_builds": run.reform_builds,
        "reform_hits": run.counters["hits"],
        "reform_evictions": run.counters["evictions"],
        "evicted_alive": run.counters["survivors"],
        "hash_seed": run.setup.hash_seed,
        "machine": run.header["machine"],
    }
    if compared := run.header.get("compared"):
        data |= {"engine": compared["engine"], "repeat": compared["repeat"]}
    if run.header["shard"]["count"] > 1:
        data["shards"] = [
            {"shard": shard.shard_label, **_totals(shard)} for shard in run.shards or [run]
        ]
    if run.setup.mode == "unaided":
        data["diagnosis"] = Diagnosis(run).to_json()
    if run.leaks:
        data["checks"] = run.leaks["checks"]
    return {**data, "cases": [_case(run, case) for case in run.cases.values()]}


def _case(run: Run, case: Case) -> dict[str, Any]:
    names = ("id", "path", "index", "line", "name", "outcome", "attempts")
    measures = ("seconds", "cpu_seconds", "peak_bytes", "added_bytes")
    data = {name: getattr(case, name) for name in (*names, *measures)}
    data |= {name: text for name in ("message", "output") if (text := getattr(case, name))}
    if case.is_bad and case.outcome != "not_run":
        data["rerun"] = rerun_command(run, case)
    if case.ran_after:
        data |= {"order_dependent": True, "ran_after": case.ran_after}
    return data
