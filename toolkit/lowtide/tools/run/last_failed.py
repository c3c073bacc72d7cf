"""`--last-failed`: narrow a run to the cases that have failed, and have not passed since."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lowtide.core.command.request import Request
from lowtide.core.plan.planner import PlannedCase
from lowtide.core.report.terminal import say
from lowtide.core.results.carried_over import Failure, file_of, names_in, remembered_failures
from lowtide.core.run.spec import RunSpec


def only_failures(request: Request, plan: Callable[[Request], list[RunSpec]]) -> list[RunSpec]:
    """Plan the runs. With no paths of its own, the command runs each failure as it last ran."""
    failures = remembered_failures(request.out_folder)
    groups = _by_options(request, failures) if "every_failure" in request.given else []
    narrowed = [
        _narrowed(spec, own)
        for asked, own in groups or [(request, failures)]
        for spec in plan(asked)
    ]
    if not any(spec.shard.entries for spec in narrowed):
        say(f"lowtide: {request.out_folder} holds no failure among these cases, so all of them run")
        return plan(request)
    return [spec for spec in narrowed if spec.shard.entries]


def _by_options(request: Request, failures: list[Failure]) -> list[tuple[Request, list[Failure]]]:
    groups: dict[str, tuple[Request, list[Failure]]] = {}
    for failure in failures:
        batch, options = failure.batch, failure.batch.options
        is_named = batch.named and batch.name in request.settings.batches
        if not (
            file := file_of(failure, str(request.settings.folder) if is_named else os.getcwd())
        ):
            continue
        recorded = {
            "batch": [batch.name] if is_named else [],
            "country_package": batch.country,
            "rootdir": batch.rootdir and Path(batch.rootdir),
            "extensions": list(options.extensions),
            "reforms": list(options.reforms),
            "only_variables": options.only_variables,
            "ignore_variables": options.ignore_variables,
        }
        given: dict[str, Any] = request.given | recorded | {"paths": [], "name_filter": None}
        given |= request.given["every_failure"]
        given = {name: value for name, value in given.items() if value is not None}
        asked, own = groups.setdefault(repr(recorded), (replace(request, given=given), []))
        own.append(failure)
        if os.path.relpath(file) not in asked.given["paths"]:
            asked.given["paths"].append(os.path.relpath(file))
    return list(groups.values())


def _narrowed(spec: RunSpec, failures: Sequence[Failure]) -> RunSpec:
    by_file: dict[str, list[Failure]] = {}
    for failure in failures:
        by_file.setdefault(failure.case.path, []).append(failure)
    wanted = {(path, index) for path, own in by_file.items() for index in _indexes(spec, path, own)}
    python = {
        path: ids
        for path, own in by_file.items()
        if (ids := [each.case.id for each in own if each.case.position is None])
    }
    entries = [x for x in spec.shard.entries if (x.path, x.index) in wanted or x.path in python]
    # A test that no plan foresaw, such as a doctest, has no entry of its own.
    unplanned = sorted(python.keys() - {entry.path for entry in spec.plan.entries})
    entries += [PlannedCase(path, None) for path in unplanned if _is_within(spec, path)]
    return replace(
        spec, shard=replace(spec.shard, entries=entries), is_narrowed=True, python_tests=python
    )


def _indexes(spec: RunSpec, path: str, failures: list[Failure]) -> Iterator[int]:
    cases = [each for each in failures if each.case.position is not None]
    if cases and path in spec.plan.files:
        # A file that cannot be read is planned as one case.
        names = names_in(spec.plan.files[path]) or [""]
        for failure in cases:
            yield from failure.candidates(names, spec.plan.contents[path])


def _is_within(spec: RunSpec, path: str) -> bool:
    is_there = any(Path(base, path).is_file() for base in spec.plan.layout.bases)
    names = spec.plan.target_names
    return is_there and any(name == "." or f"{path}/".startswith(f"{name}/") for name in names)
