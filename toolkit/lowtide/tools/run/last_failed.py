"""`--last-failed`: narrow a run to the cases that did not pass in the folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lowtide.core.command.request import Request
from lowtide.core.plan.planner import PlannedCase
from lowtide.core.report.terminal import say
from lowtide.core.results import merge
from lowtide.core.results.model import Case
from lowtide.core.run.spec import RunSpec


def only_failures(specs: Sequence[RunSpec], request: Request) -> list[RunSpec]:
    folder = request.out_folder
    runs = (
        merge.load([folder], even_if_outdated=True).runs if (folder / "journals").is_dir() else []
    )
    cases = {case.id: case for run in runs for case in run.cases.values() if case.is_bad}
    narrowed = [_narrowed(spec, list(cases.values())) for spec in specs]
    if not any(spec.shard.entries for spec in narrowed):
        say(f"lowtide: {folder} holds no failure among these cases, so all of them run")
        return list(specs)
    return [spec for spec in narrowed if spec.shard.entries]


def _narrowed(spec: RunSpec, failures: list[Case]) -> RunSpec:
    files: dict[str, list[PlannedCase]] = {}
    for entry in spec.shard.entries:
        files.setdefault(entry.path, []).append(entry)
    wanted: set[PlannedCase] = set()
    python: dict[str, list[str]] = {}
    for case in failures:
        entries = files.get(case.path, [])
        if case.index is None:
            python.setdefault(case.path, []).append(case.id)
            # A test that no plan foresaw, such as a doctest, has no entry of its own.
            is_there = any(Path(base, case.path).is_file() for base in spec.plan.layout.bases)
            wanted.update(
                entries
                or ([PlannedCase(case.path, None)] if is_there and _covers(spec, case) else [])
            )
        else:
            # An edit may have moved the case, or renamed it. If in doubt, more are run.
            namesakes = [entry for entry in entries if entry.name == case.name]
            wanted.update([e for e in namesakes if e.index == case.index] or namesakes or entries)
    planned = [entry for entry in spec.shard.entries if entry in wanted]
    entries = [*planned, *sorted(wanted.difference(planned), key=lambda entry: entry.path)]
    return replace(spec, shard=replace(spec.shard, entries=entries), only_python_tests=python)


def _covers(spec: RunSpec, case: Case) -> bool:
    return any(
        name == "." or f"{case.path}/".startswith(f"{name}/") for name in spec.plan.target_names
    )
