"""Join the reviews of shards and batches, and sum up the outputs that moved."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from lowtide.checks.review.events import ModelChanges, Movement, Reviewed, TriedMutant

_ADDED_UP = (
    *("ran", "skipped", "broken", "newly_passing", "still_failing", "edited_cases"),
    *("fail_without", "pass_without", "cannot_run_without"),
    *("movements", "compared", "unaffected", "uncompared"),
)
_SAME_IN_EACH_SHARD = ("changed_values", "changed_formulas", "all_must_pass")
_OUTCOMES = ("noticed", "not tried", "survived", "not reached")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")


def join(reviews: Sequence[Reviewed]) -> Reviewed:
    models = [each.model for each in reviews]
    model = ModelChanges(
        list({file.path: file for each in models for file in each.files}.values()),
        list(dict.fromkeys(name for each in models for name in each.derived)),
        list(dict.fromkeys(change for each in models for change in each.code)),
    )
    # A new programme's many files must not push an edit to an existing value out of a summary.
    model.files.sort(key=lambda file: file.is_new)
    model.parameters, model.variables = models[0].parameters, models[0].variables
    whole = Reviewed(reviews[0].revision, reviews[0].commit, model, reviews[0].branch)
    for each in reviews:
        for name in _ADDED_UP:
            setattr(whole, name, getattr(whole, name) + getattr(each, name))
        for name in _SAME_IN_EACH_SHARD:
            setattr(whole, name, max(getattr(whole, name), getattr(each, name)))
        whole.why_every_case = whole.why_every_case or each.why_every_case
    whole.broken.sort(key=lambda each: each.case)
    whole.movements.sort(key=lambda each: each.case)
    # A mutant survives only if no shard has noticed it, or has had no time for it.
    tried = sorted((x for each in reviews for x in each.mutants), key=_weight, reverse=True)
    whole.mutants = [*{(x.path, x.line, x.what): x for x in tried}.values()]
    whole.mutants.sort(key=lambda each: (each.path, each.line))
    whole.notes = list(dict.fromkeys(note for each in reviews for note in each.notes))
    weakened = dict.fromkeys(finding for each in reviews for finding in each.weakened)
    whole.weakened = sorted(weakened, key=lambda each: (each.path, each.line))
    # A change is unchecked only if no shard or batch that has its file checks it.
    lists = [(set(each.unchecked), each.model.paths()) for each in reviews]
    whole.unchecked = [
        finding
        for finding in dict.fromkeys(x for each in reviews for x in each.unchecked)
        if all(finding in found for found, files in lists if finding.path in files)
    ]
    return whole


def _weight(mutant: TriedMutant) -> tuple[int, bool]:
    return _OUTCOMES.index(mutant.outcome), not mutant.example


@dataclass
class MovedVariable:
    """The outputs of one variable that moved for the same causes."""

    name: str
    movements: list[Movement]

    @property
    def cases(self) -> int:
        return len({each.case for each in self.movements})

    @property
    def unnoticed(self) -> int:
        return len({each.case for each in self.movements if each.is_unnoticed})

    @cached_property
    def example(self) -> Movement:
        """Return the one that moved most."""
        return max(self.movements, key=lambda each: max(map(abs, _steps(each)), default=0))

    @cached_property
    def extent(self) -> tuple[float, float] | None:
        """Return the lowest and the highest change, or None if the values are not numbers."""
        steps = [step for each in self.movements for step in _steps(each)]
        return (min(steps), max(steps)) if steps else None


def by_cause(movements: Sequence[Movement]) -> list[tuple[tuple[str, ...], list[MovedVariable]]]:
    """Group the movements, with the causes of the most cases first and the untraced last.

    An output with two causes goes under the pair, because neither accounts for the amount.
    """
    groups: dict[tuple[str, ...], dict[str, MovedVariable]] = {}
    for each in movements:
        variables = groups.setdefault(tuple(each.causes), {})
        variables.setdefault(each.variable, MovedVariable(each.variable, [])).movements.append(each)
    found = [(x, sorted(group.values(), key=lambda v: -v.cases)) for x, group in groups.items()]
    return sorted(found, key=lambda pair: (not pair[0], -sum(each.cases for each in pair[1])))


def _steps(movement: Movement) -> list[float]:
    old, new = (text.strip("[]").split(", ") for text in (movement.old, movement.new))
    pairs = (pair for pair in zip(old, new, strict=False) if pair[0] != pair[1])
    steps = (float(b) - float(a) for a, b in pairs if _NUMBER.fullmatch(a) and _NUMBER.fullmatch(b))
    return list(filter(math.isfinite, steps))
