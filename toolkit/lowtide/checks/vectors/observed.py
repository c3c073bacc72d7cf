"""What one simulation calculated, and which variable was first to differ from another's."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lowtide.core.config.secrets import scrub
from lowtide.core.config.text import one_line
from lowtide.core.engines import situations
from lowtide.core.engines.calculations import place_of
from lowtide.core.engines.situations import InputKey, Situation
from lowtide.core.protocol.messages import Job
from lowtide.core.results.events import Finding, Findings
from lowtide.core.worker.probe import ProbeContext

# In steps of the float type. Numpy may round an array's items otherwise than a single one.
_NOISE = 8
# The engines are slow to write a period out, and a case asks for the same few over and over.
_period_text = functools.lru_cache(1024, typed=True)(str)


class Key(NamedTuple):
    name: str
    period: str
    options: str
    """The other arguments of the call, such as PolicyEngine's `map_to`."""
    branch: str
    """The branch that it was calculated in, which is empty for the case's own simulation."""


@dataclass
class Calculations:
    """The calculations of one simulation, and of the branches that its formulas make."""

    simulation: Any
    values: dict[Key, Any] = field(default_factory=dict)
    calls: dict[Key, tuple[Any, Any]] = field(default_factory=dict)
    """The arguments of each call on the simulation itself, to make it again."""
    outputs: list[Key] = field(default_factory=list)
    reads: dict[tuple[str, str], set[Key]] = field(default_factory=lambda: defaultdict(set))
    """The calculations that each variable read, by that variable's name and branch."""
    error: str | None = None
    raised_in: Key | None = None
    _stack: list[Key] = field(default_factory=list)
    # Weak, because a country may drop a branch to free its memory.
    _branches: WeakKeyDictionary[Any, str] = field(default_factory=WeakKeyDictionary)
    _branches_at: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        populations = self.simulation.populations if self.simulation else {}
        self.counts = {entity: population.count for entity, population in populations.items()}

    def start(self, name: str, simulation: Any, arguments: Any, named: Any) -> None:
        period, *others = arguments or [named.get("period")]
        if named:
            others += [value for word, value in named.items() if word != "period"]
        branch = self._branch(simulation)
        key = Key(name, _period_text(period), repr(others) if any(others) else "", branch)
        if not branch and key not in self.calls:
            self.calls[key] = (arguments, named)
        if not self._stack:
            self.outputs.append(key)
        elif (reader := self._stack[-1]).name != name:
            self.reads[reader.name, reader.branch].add(key)
        self._stack.append(key)
        self.raised_in = None

    def end(self, value: Any) -> None:
        key = self._stack.pop()
        if value is None:
            self.raised_in = self.raised_in or key
        elif key not in self.values and isinstance(value, np.ndarray):
            # A later formula may change the array in place.
            self.values[key] = value.copy()

    def _branch(self, simulation: Any) -> str:
        """Label this branch uniquely, because two with the same name may have different inputs."""
        if simulation is None or simulation is self.simulation:
            return ""
        if (label := self._branches.get(simulation)) is None:
            parent = self._branch(getattr(simulation, "parent_branch", None))
            path = f"{parent}/{getattr(simulation, 'branch_name', 'copy')}"
            self._branches_at[path] += 1
            label = self._branches[simulation] = f"{path} {self._branches_at[path]}"
        return label


class Comparison:
    """Some households' values when they are alone, and their part of a larger simulation's."""

    def __init__(
        self, alone: Calculations, together: Calculations, starts: Mapping[str, int]
    ) -> None:
        """Compare a household's values. `starts` has its first member's position in each entity."""
        self._alone, self._together, self._starts = alone, together, starts
        self._variables = alone.simulation.tax_benefit_system.variables
        self._shapes = {key: ((n,), (together.counts[key],)) for key, n in alone.counts.items()}
        self._pairs = {key: self._pair(key) for key in together.values.keys() & alone.values}
        self.differing = [
            key for key in together.values if (pair := self._pairs.get(key)) and not _same(*pair)
        ]

    def values(self, key: Key) -> tuple[Any, Any]:
        """Alone, and together."""
        pair = self._pairs[key]
        assert pair
        return pair

    def causes(self, *, strictly: bool) -> Iterator[Key]:
        """Return the calculations that differ although nothing that they read does.

        Strictly, all that they read must be known to be equal, and so have been calculated alone.
        """
        differing = set(self.differing)
        for key in self.differing:
            reads = self._together.reads.get((key.name, key.branch), set())
            variable = self._variables.get(key.name)
            # Otherwise its value was put there by another formula, or inherited by a branch.
            has_run = reads or not (key.branch or variable is None or variable.is_input_variable())
            is_known = not strictly or all(self._pairs.get(read) for read in reads)
            if has_run and is_known and differing.isdisjoint(reads) and self._is_large(key, reads):
                yield key

    def _is_large(self, key: Key, reads: set[Key]) -> bool:
        """Check whether a difference is more than the rounding of the amounts behind it."""
        alone, together = self.values(key)
        if alone.dtype.kind != "f":
            return True
        arrays = [alone, *(self._alone.values[read] for read in reads & self._alone.values.keys())]
        floats = np.concatenate([each for each in arrays if each.dtype.kind == "f"])
        noise = (
            _NOISE * np.finfo(np.float32).eps * np.abs(floats[np.isfinite(floats)]).max(initial=0)
        )
        return not np.allclose(alone, together, rtol=0, atol=noise, equal_nan=True)

    def _pair(self, key: Key) -> tuple[Any, Any] | None:
        alone, together = self._alone.values[key], self._together.values[key]
        variable = self._variables.get(key.name)
        own = [variable.entity.key] if variable and not key.options else []
        for entity in own or self._shapes:
            if (alone.shape, together.shape) == self._shapes[entity]:
                start = self._starts[entity]
                return alone, together[start : start + len(alone)]
        return None


def _same(one: Any, other: Any) -> bool:
    one, other = np.asarray(one), np.asarray(other)
    # Quickest for these short arrays, and NaN is then equal to itself.
    return one.tobytes() == other.tobytes() or bool(
        ((one == other) | (one != one) & (other != other)).all()
    )


class Bench:
    """Builds simulations of chosen households, hears what they calculate, and reports findings."""

    context: ProbeContext

    def __init__(self, job: Job) -> None:
        self.layout = job.layout
        self.known = set(job.setup.probe_options["vectors_ignore"])
        """The variables that need no further report."""
        self._listening: Calculations | None = None

    def build(
        self, item: Any, layout: Sequence[Situation], inputs: Collection[InputKey]
    ) -> Calculations:
        """Build a simulation of these households, in which nothing has been calculated yet."""
        try:
            given = situations.joined_input(item.tax_benefit_system, layout, inputs)
            return Calculations(
                situations.build_like(self.context.engine, item, given, is_joined=True)
            )
        except Exception as error:
            return Calculations(None, error=in_brief(error))

    def listen(self, found: Calculations, work: Callable[[], object]) -> None:
        self._listening = found
        try:
            work()
        except Exception as error:
            found.error = in_brief(error)
        finally:
            self._listening = None

    def report(
        self, rule: str, item: Any, name: str, period: str, message: str, example: str
    ) -> None:
        file, line = place_of(item.tax_benefit_system, name, period)
        path = self.layout.name(Path(file)) if file else "?"
        self.context.log(Findings([Finding(rule, path, line, message, name, example)]))


def in_brief(error: BaseException) -> str:
    return one_line(scrub(f"{type(error).__name__}: {error}"), 200)
