"""Calculate each case alone and with other households, and name each formula that differs."""

import contextlib
import itertools
import random
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from lowtide.config.text import one_line
from lowtide.engines import situations
from lowtide.engines.observer import Subscriber
from lowtide.engines.patching import Patches
from lowtide.engines.situations import Situation
from lowtide.protocol.messages import Job
from lowtide.worker.probes import Probe, ProbeContext
from lowtide.worker.probes.vectors.calculations import Calculations
from lowtide.worker.probes.vectors.trial import Trial

_MOST_PARTNERS = 4
_MOST_PEOPLE = 100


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
        if reason := Trial(self, item, own, alone).run(self._partners(case, item)):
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


create = Vectors
