"""Add up the pieces of a profile that the workers sent."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from lowtide.checks.profile.events import Profile, Variable
from lowtide.core.results.model import Run


@dataclass
class Flame:
    """One path through the variables, and the microseconds that were spent at its end."""

    name: str
    own: int = 0
    total: int = 0
    children: dict[str, "Flame"] = field(default_factory=dict)

    def paths(self, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], int]]:
        for child in self.children.values():
            yield (*above, child.name), child.own
            yield from child.paths((*above, child.name))


def costs_of(run: Run) -> list[Variable]:
    """Add up each variable's cost, largest first. One with no path is time outside any variable."""
    found: dict[str, Variable] = {}
    for each in (each for piece in run.all(Profile) for each in piece.variables):
        old = found.get(each.name)
        if old is None:
            found[each.name] = each
            continue
        heavier = max(old, each, key=lambda cost: cost.added_bytes)
        slower = max(old, each, key=lambda cost: cost.slowest_seconds)
        found[each.name] = replace(
            heavier,
            calls=old.calls + each.calls,
            self_seconds=old.self_seconds + each.self_seconds,
            total_seconds=old.total_seconds + each.total_seconds,
            slowest_seconds=slower.slowest_seconds,
            slowest_case=slower.slowest_case,
            habits=sorted({*old.habits, *each.habits}),
        )
    return sorted(found.values(), key=lambda cost: -cost.self_seconds)


def variables_of(run: Run) -> list[Variable]:
    return [cost for cost in costs_of(run) if cost.path]


def flame_of(run: Run) -> Flame:
    root = Flame(run.batch)
    for piece in run.all(Profile):
        flames: list[Flame] = []
        totals = [own for _, _, own in piece.stacks]
        for position in reversed(range(len(totals))):
            if (parent := piece.stacks[position][0]) >= 0:
                totals[parent] += totals[position]
        for (parent, name, own), total in zip(piece.stacks, totals, strict=True):
            flame = (flames[parent] if parent >= 0 else root).children.setdefault(name, Flame(name))
            flame.own, flame.total = flame.own + own, flame.total + total
            flames.append(flame)
    root.total = sum(child.total for child in root.children.values())
    return root
