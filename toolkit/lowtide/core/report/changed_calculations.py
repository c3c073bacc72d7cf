"""Compare a case's calculations on two revisions, from each changed output down to its causes."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from lowtide.core.config.quantities import counted
from lowtide.core.config.text import some_of
from lowtide.core.report import calculation_text as wording
from lowtide.core.report.document import Row
from lowtide.core.results.calculations import Calculated, Calculation

_SCREEN = 18
_LONGEST_PATH = 12


@dataclass(eq=False)
class _Change:
    text: str
    place: str = ""
    cause: str = ""
    """The name of a first cause, which is the same in every period. Other changes have none."""
    below: list["_Change"] = field(default_factory=list)


_Path = tuple[_Change, ...]


class Changes:
    def __init__(self, before: Calculated, now: Calculated) -> None:
        self._old, self._new = before.calculations, now.calculations
        self._known: dict[tuple[int, int], _Change] = {}
        outputs = {output.calculation: output for output in now.outputs}
        positions = sorted(outputs, key=lambda position: not outputs[position].wrong)
        self._outputs: list[_Change] = []
        self._titles: list[str] = []
        for old, new in self._differing([each.calculation for each in before.outputs], positions):
            self._outputs.append(change := self._change(old, new))
            self._titles.append(wording.title(self._new[new]))
            change.text += wording.expectation(outputs[new])
        self._new_rows = [
            Row(
                0,
                f"{wording.statement(each)}{wording.expectation(output)} (a new variable)",
                each.place,
            )
            for output in now.outputs
            if (each := self._new[output.calculation]).name in before.unknown
        ]
        compared = len(before.outputs) + len(self._new_rows)
        self._unreached = before.raised and compared < len(now.outputs)
        self._are_others_equal = bool(self._new_rows and before.outputs and not self._outputs)

    def causes(self) -> dict[str, list[str]]:
        """Return the first causes of each changed output, by a title such as `tax@2024`."""
        return {
            title: [path[-1].cause for path in _shortest_paths(output)]
            for title, output in zip(self._titles, self._outputs, strict=True)
        }

    def rows_on_a_screen(self) -> list[Row]:
        """Return the shortest path to each cause, and then the other outputs that still fit."""
        paths = [path for output in self._outputs for path in _shortest_paths(output)]
        firsts = {path[-1].cause: path for path in reversed(paths)}
        chosen: list[_Path] = []
        for path in sorted(paths, key=lambda path: firsts[path[-1].cause] is not path):
            is_new = firsts[path[-1].cause] is path or all(path[0] is not x[0] for x in chosen)
            if is_new and len(_merged([*chosen, _shortened(path)])) <= _SCREEN:
                chosen.append(_shortened(path))
        rows = [*self._new_rows, *_merged(chosen)]
        if self._are_others_equal:
            rows.append(Row(0, "Every other output has the same value."))
        if causes := [x for x in reversed(firsts) if all(path[-1].cause != x for path in chosen)]:
            rows.append(Row(0, f"The report has the paths from {some_of(causes, 5)}."))
        if others := len(self._outputs) - len({path[0] for path in chosen}):
            rows.append(Row(0, f"The report has {counted(others, 'other changed output')}."))
        if self._unreached:
            rows.append(Row(0, "The outputs after the one that raised could not be compared."))
        return rows

    def all_rows(self) -> list[Row]:
        opened: set[_Change] = set()

        def rows(change: _Change, depth: int) -> Iterator[Row]:
            is_repeated = change in opened and bool(change.below)
            opened.add(change)
            yield Row(
                depth, change.text + (" (opened above)" if is_repeated else ""), change.place, True
            )
            if not is_repeated:
                for each in change.below:
                    yield from rows(each, depth + 1)

        return [*self._new_rows, *(row for output in self._outputs for row in rows(output, 0))]

    def _differing(self, old: list[int], new: list[int]) -> Iterator[tuple[int, int]]:
        before: dict[str, list[int]] = {}
        for position in old:
            before.setdefault(wording.title(self._old[position]), []).append(position)
        for position in new:
            now = self._new[position]
            if twins := before.get(wording.title(now)):
                twin = twins.pop(0)
                if wording.value_of(self._old[twin]) != wording.value_of(now):
                    yield twin, position

    def _change(self, old: int, new: int) -> _Change:
        if (old, new) not in self._known:
            before, now = self._old[old], self._new[new]
            values = wording.change(wording.value_of(before), wording.value_of(now))
            change = _Change(f"{wording.title(now)}: {values}", now.place)
            change.below = list(_causes(before, now))
            for pair in self._differing(before.variables, now.variables):
                change.below.append(self._change(*pair))
            if "input" in (before.source, now.source):
                change.text = f"cause: input {change.text}"
                change.cause, change.below = f"input {now.name}", []
            elif not change.below:
                change.below = [_unseen_cause(now)]
            self._known[old, new] = change
        return self._known[old, new]


def _causes(before: Calculation, now: Calculation) -> Iterator[_Change]:
    values = {(read.name, read.date): read.value for read in before.parameters}
    for read in now.parameters:
        if (old := values.get((read.name, read.date), read.value)) != read.value:
            text = f"cause: {wording.parameter_title(read)}: {wording.change(old, read.value)}"
            yield _Change(text, read.place, f"parameter {read.name}")
    # With another source the formula ran on one side only, which is an effect and no cause.
    is_comparable = before.source == now.source or {before.source, now.source} & {
        "default",
        "error",
    }
    if before.definition != now.definition and is_comparable:
        what = "formula" if "formula" in (before.source, now.source) else "definition"
        name = f"the {what} of {now.name}"
        yield _Change(f"cause: {name} has changed", now.place, name)
    names, unchanged = {x.name for x in before.helpers}, {x[::2] for x in before.helpers}
    for helper in now.helpers:
        if helper.name in names and helper[::2] not in unchanged:
            name = f"the function {helper.name}"
            yield _Change(f"cause: {name} has changed", helper.place, name)


def _unseen_cause(now: Calculation) -> _Change:
    text = (
        "cause: something else that it uses, such as a constant, a file or who is in which group"
        if now.source in ("formula", "error")
        else "cause: a value that the engine or another formula gave it"
    )
    return _Change(text, cause=f"something that {now.name} uses")


def _shortest_paths(output: _Change) -> Iterator[_Path]:
    pending, seen, causes = deque[_Path]([(output,)]), {output}, set()
    while pending:
        path = pending.popleft()
        if path[-1].cause and path[-1].cause not in causes:
            causes.add(path[-1].cause)
            yield path
        pending += ((*path, each) for each in path[-1].below if each not in seen)
        seen.update(path[-1].below)


def _shortened(path: _Path) -> _Path:
    if len(path) <= _LONGEST_PATH:
        return path
    half = _LONGEST_PATH // 2
    skipped = _Change(f"... through {len(path) - _LONGEST_PATH + 1} more variables")
    return (*path[: half - 1], skipped, *path[-half:])


def _merged(paths: list[_Path], depth: int = 0) -> list[Row]:
    """Turn paths into rows, sharing the rows of those that start alike."""
    rests: dict[_Change, list[_Path]] = {}
    for path in filter(None, paths):
        rests.setdefault(path[0], []).append(path[1:])
    return [
        row
        for first, rest in rests.items()
        for row in (Row(depth, first.text, first.place), *_merged(rest, depth + 1))
    ]
