"""Calculate each case alone and with other households, and name each formula that differs."""

import contextlib
import itertools
import json
import random
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest
import yaml

from lowtide.config.text import one_line, some_of
from lowtide.engines import calculations, situations
from lowtide.engines.observer import Subscriber
from lowtide.engines.patching import Patches
from lowtide.engines.situations import InputKey, Situation
from lowtide.plan.lint import Finding
from lowtide.protocol.messages import Job
from lowtide.results.events import Findings
from lowtide.worker.probes import Probe, ProbeContext
from lowtide.worker.probes.calculations import Calculations, Comparison, Key

_MOST_PARTNERS = 4
_MOST_PEOPLE = 100
_VALUES_SHOWN = 6


class Vectors(Probe, Subscriber):
    """Takes the place of each case's own check. One that cannot be compared is skipped."""

    def __init__(self, job: Job) -> None:
        self.layout = job.layout
        self.known = set(job.setup.run.vectors_ignore)
        """The variables that need no further report."""
        self._listening: Calculations | None = None
        self._file: Path | None = None
        self._neighbours: list[Any] = []
        self._built: dict[int, Situation | None] = {}
        self._has_begun = False

    def loaded(self, context: ProbeContext) -> None:
        self.context = context
        context.observer.subscribe(self)
        context.session.config.pluginmanager.register(self)

    @contextlib.contextmanager
    def watching(self, case: str, item: Any) -> Iterator[None]:
        self._has_begun = False
        with Patches() as patches:
            if self.context.engine.is_case(item):
                own_check = item.check_output
                patches.set(self.context.engine.runner, "assert_near", lambda *_, **__: None)
                patches.set(item, "check_output", lambda: self._check(case, item, own_check))
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except Exception:
            if self._has_begun:
                raise
        pytest.skip("the engine cannot build it")

    def calculation_started(self, name: str, simulation: Any, arguments: Any, named: Any) -> None:
        if self._listening:
            self._listening.start(name, simulation, arguments, named)

    def calculation_ended(self, value: Any) -> None:
        if self._listening:
            self._listening.end(value)

    def listen(self, found: Calculations, work: Callable[[], object]) -> None:
        self._listening = found
        try:
            work()
        except Exception as error:
            found.error = one_line(f"{type(error).__name__}: {error}", 200)
        finally:
            self._listening = None

    def _check(self, case: str, item: Any, own_check: Callable[[], None]) -> None:
        self._has_begun = True
        if item.simulation.persons.count > _MOST_PEOPLE:
            pytest.skip(f"it has more than {_MOST_PEOPLE} people")
        own = situations.situation_of(item.simulation, self._label(item))
        self.listen(alone := Calculations(item.simulation), own_check)
        if alone.error or not alone.outputs:
            pytest.skip("it raises an error alone" if alone.error else "it calculates nothing")
        if reason := _Trial(self, item, own, alone).run(self._partners(case, item)):
            pytest.skip(reason)

    def _label(self, item: Any) -> str:
        name = one_line(self.context.engine.case_name(item), 80)
        return self.layout.name(item.path) + f' "{name}"' * bool(name)

    def _partners(self, case: str, item: Any) -> list[Situation]:
        """Cases of the same file that expect other values, so that shards make no difference."""
        engine = self.context.engine
        if self._file != item.path:
            self._file, self._built = item.path, {}
            self._neighbours = list(situations.cases_beside(engine, item))
        setting = situations.setting_of(item)
        by_output: dict[str, list[Any]] = {}
        for other in random.Random(case).sample(self._neighbours, len(self._neighbours)):
            with contextlib.suppress(AttributeError):  # It may be too malformed to have inputs.
                if situations.setting_of(other) == setting:
                    output = repr(situations.fields_of(other).get("output"))
                    by_output.setdefault(output, []).append(other)
        by_output.pop(repr(situations.fields_of(item).get("output")), None)
        # One for each output first. Two cases can still reach the same one by different routes.
        in_turn = filter(None, itertools.chain(*itertools.zip_longest(*by_output.values())))
        built = (
            self._situation(item, other) for other in itertools.islice(in_turn, _MOST_PARTNERS)
        )
        return [each for each in built if each and each.people <= _MOST_PEOPLE]

    def _situation(self, item: Any, other: Any) -> Situation | None:
        if id(other) not in self._built:
            self._built[id(other)] = None
            with contextlib.suppress(Exception):  # Its own turn will tell of that.
                given = situations.input_of(other)
                simulation = situations.build_like(self.context.engine, item, given)
                self._built[id(other)] = situations.situation_of(simulation, self._label(other))
        return self._built[id(other)]


class _Trial:
    """One case beside its partners. Only the values of the households in question are compared."""

    def __init__(self, probe: Vectors, item: Any, own: Situation, alone: Calculations) -> None:
        self._probe, self._item, self._own, self._alone = probe, item, own, alone
        self._system = item.tax_benefit_system
        self._keys: dict[InputKey, None] = dict.fromkeys(own.inputs)

    def run(self, partners: list[Situation]) -> str | None:
        """Returns why the case could not be checked, if it could not."""
        # An input hides its variable's formula for everyone, so partners add only pure inputs.
        given = {name for name, _ in self._keys}
        self._keys |= {
            key: None
            for partner in partners
            for key in partner.inputs
            if key[0] not in given and self._system.variables[key[0]].is_input_variable()
        }
        others = [*partners, *situations.padding(self._system, [self._own, *partners])]
        together = self._calculate([self._own, *others])
        if together.error:
            if self._calculate([self._own]).error:
                return "it raises an error when its inputs are written out in full"
            sound = [x for x in (*others, self._one_person()) if not self._calculate([x]).error]
            others = sound or [Situation(**vars(self._own))]
            together = self._calculate([self._own, *others])
        layouts = [[self._own, *others], [*reversed(others), self._own]]
        for layout in layouts:
            together = together if layout is layouts[0] else self._calculate(layout)
            if together.error:
                return self._report_error(layout, together)
            self._compare(self._own, self._alone, layout, together)
            if not partners and layout is layouts[0]:
                # The case may be the one that changes other households.
                self._compare(others[-1], self._calculate(others[-1:]), layout, together)
        return None

    def _one_person(self) -> Situation:
        return situations.default_people(self._system, 1)

    def _calculate(
        self, layout: Sequence[Situation], also: Calculations | None = None
    ) -> Calculations:
        """The case's outputs and then, as far as it can, all that `also` calculated."""
        try:
            given = situations.joined_input(self._system, layout, self._keys)
            simulation = situations.build_like(self._probe.context.engine, self._item, given)
        except Exception as error:
            return Calculations(None, error=repr(error))
        found = Calculations(simulation)

        def call(source: Calculations, keys: Collection[Key]) -> None:
            for key in keys:
                arguments, named = source.calls[key]
                simulation.calculate(key.name, *arguments, **named)

        self._probe.listen(found, lambda: call(self._alone, self._alone.outputs))
        for key in also.calls if also and not found.error else ():
            if also and key not in found.values:
                self._probe.listen(found, lambda key=key: call(also, [key]))  # type: ignore[misc]
                found.error = None
        return found

    def _against(
        self,
        subject: Situation,
        alone: Calculations,
        layout: Sequence[Situation],
        together: Calculations,
    ) -> Comparison:
        before = layout[: layout.index(subject)]
        starts = {e.key: sum(each.count(e.key) for each in before) for e in self._system.entities}
        return Comparison(alone, together, starts)

    def _compare(
        self,
        subject: Situation,
        alone: Calculations,
        layout: Sequence[Situation],
        together: Calculations,
    ) -> None:
        known = self._probe.known
        suspects = self._against(subject, alone, layout, together).causes(strictly=False)
        if alone.error or all(key.name in known for key in suspects):
            return
        # Built in the very same way, so that only the other households can make a difference.
        alone, again = (self._calculate([subject], together) for _ in range(2))
        if alone.error or again.error:
            return
        unsteady = {key.name for key in self._against(subject, alone, [subject], again).differing}
        comparison = self._against(subject, alone, layout, together)
        for key in comparison.causes(strictly=True):
            if key.name not in known and key.name not in unsteady:
                self._report_difference(key, subject, alone, layout, comparison)

    def _pairs(self, subject: Situation, layout: Sequence[Situation]) -> Iterator[list[Situation]]:
        """Smaller layouts to try, for the shortest case that shows a fault."""
        for other in (self._one_person(), *(each for each in layout if each is not subject)):
            yield [subject, other] if layout[0] is subject else [other, subject]

    def _report_difference(
        self,
        key: Key,
        subject: Situation,
        alone: Calculations,
        layout: Sequence[Situation],
        comparison: Comparison,
    ) -> None:
        for pair in self._pairs(subject, layout):
            together = self._calculate(pair, alone)
            if not together.error:
                smaller = self._against(subject, alone, pair, together)
                if key in smaller.causes(strictly=False):
                    layout, comparison = pair, smaller
                    break
        one, many = (_shown(values) for values in comparison.values(key))
        message = (
            f"{key.name} for {key.period} is {one} in {subject.label}, and {many} when it is "
            f"calculated with {_labels(layout, subject)}"
        )
        # A case cannot ask for a value in a branch, so it asks for one that follows from it.
        asked = [each for each in (key, *comparison.differing) if not (each.branch or each.options)]
        example = (
            self._example(asked[0], subject, layout, *comparison.values(asked[0])) if asked else ""
        )
        self._report("depends-on-others", key, message, example)

    def _report_error(self, layout: Sequence[Situation], together: Calculations) -> str | None:
        if (key := together.raised_in) is None:
            return "the engine cannot build it together with other households"
        if key.name in self._probe.known:
            return None
        for pair in self._pairs(self._own, layout):
            (other,) = (each for each in pair if each is not self._own)
            smaller = self._calculate(pair)
            if smaller.error and smaller.raised_in == key and not self._calculate([other]).error:
                layout, together = pair, smaller
                break
        message = (
            f"{key.name} raises when {self._own.label} is calculated with "
            f"{_labels(layout, self._own)}: {together.error}"
        )
        output = together.outputs[-1]
        example = self._example(output, self._own, layout, *[self._alone.values[output]] * 2)
        self._report("fails-on-many", key, message, example)
        return None

    def _example(
        self, key: Key, subject: Situation, layout: Sequence[Situation], alone: Any, together: Any
    ) -> str:
        """A case that expects the subject's values to be what they are alone."""
        entity = self._system.variables[key.name].entity
        start = sum(each.count(entity.key) for each in layout[: layout.index(subject)])
        expected = {
            situations.member_id(entity, position): {
                key.name: value if key.period == "None" else {key.period: value}
            }
            for position, value in enumerate(situations.plain_values(alone), start)
        }
        case: dict[str, Any] = {"name": f"{key.name} does not depend on other households"}
        case |= situations.setting_of(self._item)
        if alone.dtype.kind == "f":
            half = float(abs(alone - together).max()) / 2
            case["absolute_error_margin"] = half if 0 < half < 0.01 else 0.01
        case["input"] = case.pop("input") | situations.joined_input(
            self._system, layout, self._keys
        )
        case["output"] = {entity.plural: expected}
        # The engines' periods are subclasses of str, which YAML would refuse.
        plain = json.loads(json.dumps([case], default=str))
        return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True)

    def _report(self, rule: str, key: Key, message: str, example: str) -> None:
        self._probe.known.add(key.name)
        file, line = calculations.place_of(self._system, key.name, key.period)
        path = self._probe.layout.name(Path(file)) if file else "?"
        self._probe.context.log(Findings([Finding(rule, path, line, message, key.name, example)]))


def _labels(layout: Sequence[Situation], but: Situation) -> str:
    return some_of(list(dict.fromkeys(each.label for each in layout if each is not but)))


def _shown(array: Any) -> str:
    values = situations.plain_values(array)
    more = ", ..." * (len(values) > _VALUES_SHOWN)
    return repr(values[0]) if len(values) == 1 else f"{repr(values[:_VALUES_SHOWN])[:-1]}{more}]"


create = Vectors
