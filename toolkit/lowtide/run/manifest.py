"""Check what pytest collected against the plan, so that no case can go missing in between."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from lowtide.plan.census import Entry, Plan
from lowtide.plan.shards import Shard


@dataclass(frozen=True, slots=True)
class Task:
    """A case that a worker can be asked to run."""

    id: str
    path: str
    key: str
    is_python: bool


@dataclass
class Reconciled:
    tasks: list[Task] = field(default_factory=list)
    """In the engine's order."""
    added: list[list[Any]] = field(default_factory=list)
    """Rows of id, path, index, line and name, for cases that only pytest could know of."""
    settled: list[tuple[str, str, str]] = field(default_factory=list)
    """The id, outcome and message of each case that collection has decided already."""
    deselected: list[str] = field(default_factory=list)


def reconcile(plan: Plan, shard: Shard, manifest: Mapping[str, Any]) -> Reconciled:
    result = Reconciled()
    mine = {entry.id: entry for entry in shard.entries if not entry.error}
    planned_files = {*plan.files}

    def is_mine(path: str) -> bool:
        # What no plan foresaw, such as a doctest, belongs to the first shard.
        return path in mine or (shard.number == 1 and path not in planned_files)

    # A file can gain a case after it was planned. Only `FILE::INDEX` excuses an unplanned one.
    planned = {entry.id for entry in plan.entries}
    narrowed = {plan.layout.name(target.path) for target in plan.targets if target.selector}
    for row in manifest["items"]:
        case, path, index = row[:3]
        is_new = index is not None and path in planned_files and case not in planned
        if case in mine or is_mine(path) or (is_new and path not in narrowed):
            if case not in mine:
                result.added.append(row)
            key = mine[case].key if case in mine else ""
            result.tasks.append(Task(case, path, key, index is None))
    stopped = {where: (outcome, text) for where, outcome, text in manifest["stopped"]}
    dropped = {*manifest["deselected"], *manifest["ignored"]}
    found = {task.id for task in result.tasks}
    for entry in mine.values():
        if entry.id not in found:
            _explain_absence(entry, stopped, dropped, result)
    for where, (outcome, text) in stopped.items():
        path = where.partition("::")[0]
        if where not in mine and is_mine(path):
            result.added.append([where, path, None, 1, ""])
            result.settled.append((where, outcome, text))
    result.deselected += [
        case for case in manifest["deselected"] if case not in mine and is_mine(case.split("::")[0])
    ]
    return result


def _explain_absence(
    entry: Entry, stopped: Mapping[str, tuple[str, str]], dropped: set[str], result: Reconciled
) -> None:
    places = [entry.id, entry.path, *map(str, PurePosixPath(entry.path).parents)]
    if reason := next((stopped[place] for place in places if place in stopped), None):
        if entry.index is None:
            result.added.append([entry.id, entry.path, None, 1, ""])
        result.settled.append((entry.id, *reason))
    elif entry.index is None:
        return
    elif dropped.isdisjoint(places):
        result.settled.append((entry.id, "not_run", "planned, but pytest did not collect it"))
    else:
        result.deselected.append(entry.id)
        result.settled.append(
            (entry.id, "skipped", "deselected by pytest's settings or a conftest")
        )
