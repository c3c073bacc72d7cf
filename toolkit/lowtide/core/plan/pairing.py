"""Pair each of today's cases with the same case on the old side, wherever it has moved."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from lowtide.core.config.text import digest
from lowtide.core.plan import casefile
from lowtide.core.plan.planner import Plan, PlannedCase

MARGINS = ("absolute_error_margin", "relative_error_margin")
_NOT_THE_SITUATION = ("name", "description", "keywords", "output", *MARGINS)


@dataclass(frozen=True, eq=False)
class WrittenCase:
    entry: PlannedCase
    situation: str = ""
    """A digest of all that decides its values: the period, the inputs and the reforms."""
    expected: dict[str, Any] = field(default_factory=dict)
    margins: dict[str, Any] = field(default_factory=dict)

    @property
    def content(self) -> tuple[str, str]:
        return self.situation, digest(repr([self.expected, self.margins]))


@dataclass(frozen=True)
class Pair:
    old: WrittenCase
    new: WrittenCase

    @property
    def is_comparable(self) -> bool:
        return self.old.situation == self.new.situation

    @property
    def is_edited(self) -> bool:
        return self.old.content != self.new.content


# From the surest to the least sure.
_LIKENESSES: Sequence[Callable[[WrittenCase], object]] = (
    lambda case: (case.entry.path, case.entry.name, case.content),
    lambda case: (case.entry.name, case.content),
    lambda case: (case.entry.path, case.entry.name, case.situation),
    lambda case: case.content,
    lambda case: (case.entry.name, case.situation, tuple(case.expected)),
    lambda case: (case.entry.path, case.situation, tuple(case.expected)),
    lambda case: (case.entry.path, case.entry.name),
    lambda case: (case.entry.name, case.situation),
    lambda case: (case.entry.path, case.situation),
    lambda case: (case.entry.name, tuple(case.expected)),
    lambda case: (case.entry.path, case.entry.index, tuple(case.expected)),
)


def lookalikes(case: WrittenCase, others: Sequence[WrittenCase]) -> list[WrittenCase]:
    """Return all that a case may have become, by the surest likeness that any of them has."""
    found = ([x for x in others if likeness(x) == likeness(case)] for likeness in _LIKENESSES)
    return next(filter(None, found), [])


class Pairing:
    """Pairs each of today's cases with the same case on the old side.

    Only the files that differ are read. The cases of any other file are paired by position.
    """

    def __init__(self, old: Plan, new: Plan) -> None:
        self.pairs: dict[str, Pair] = {}
        """The pairs that were found, by the id of today's case."""
        same = {path for path, content in new.contents.items() if old.contents.get(path) == content}
        unmoved = {entry.id: entry for entry in old.entries if entry.path in same}
        for entry in new.entries:
            if entry.is_case and entry.id in unmoved:
                self.pairs[entry.id] = Pair(WrittenCase(unmoved[entry.id]), WrittenCase(entry))
        left, unpaired = (list(_written_cases(plan, same)) for plan in (old, new))
        for likeness in _LIKENESSES:
            candidates: dict[object, deque[WrittenCase]] = {}
            for case in left:
                candidates.setdefault(likeness(case), deque()).append(case)
            for case in unpaired:
                if twins := candidates.get(likeness(case)):
                    self.pairs[case.entry.id] = Pair(twins.popleft(), case)
            unpaired = [case for case in unpaired if case.entry.id not in self.pairs]
            untaken = {case for twins in candidates.values() for case in twins}
            left = [case for case in left if case in untaken]
        unreadable = {entry.path for entry in new.entries if entry.error}
        self.deleted = [case for case in left if case.entry.path not in unreadable]


def _written_cases(plan: Plan, skipped: set[str]) -> Iterator[WrittenCase]:
    by_file: dict[str, list[PlannedCase]] = {}
    for entry in plan.entries:
        if entry.is_case and not entry.error and entry.path not in skipped:
            by_file.setdefault(entry.path, []).append(entry)
    for path, entries in by_file.items():
        try:
            with casefile.composed(plan.files[path]) as (_, loader, nodes):
                cases = [loader.construct_object(nodes[x.index or 0], deep=True) for x in entries]
        except (casefile.UnreadableError, yaml.YAMLError, ValueError, IndexError):
            continue  # The engine cannot read it either, and the run will say why.
        for entry, case in zip(entries, cases, strict=True):
            situation = sorted((str(k), v) for k, v in case.items() if k not in _NOT_THE_SITUATION)
            yield WrittenCase(
                entry,
                digest(repr(situation)),
                dict(_expected_values(case.get("output"), ())),
                {name: case[name] for name in MARGINS if name in case},
            )


def _expected_values(output: Any, keys: tuple[object, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(output, dict):
        for key, value in output.items():
            yield from _expected_values(value, (*keys, key))
    elif keys:
        yield casefile.key_of(keys), output
