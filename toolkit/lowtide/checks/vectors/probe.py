"""Calculate each case alone and with other households, and name each formula that differs."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from typing import Any

import pytest

from lowtide.checks.vectors.example import example_of_an_edit
from lowtide.checks.vectors.neighbours import MOST_PEOPLE, Neighbours
from lowtide.checks.vectors.observed import Bench, Calculations, in_brief
from lowtide.checks.vectors.trial import Trial
from lowtide.core.config.text import one_line
from lowtide.core.engines import situations
from lowtide.core.engines.edited_results import EditedResults, InPlaceEdit
from lowtide.core.engines.observer import Subscriber
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.showing import shown
from lowtide.core.engines.situations import Situation
from lowtide.core.plan.batch import CaseId
from lowtide.core.protocol.messages import Job
from lowtide.core.worker.causes import unwrapped
from lowtide.core.worker.probe import Probe, ProbeContext


class Vectors(Bench, Probe, Subscriber):
    """Takes the place of each case's own check. One that cannot be compared is skipped."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._neighbours: Neighbours | None = None
        self._has_begun = False
        self._results: EditedResults | None = None
        self._editors: set[str] = set()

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
        except Exception as error:
            if self._has_begun:
                raise
            why = in_brief(unwrapped(error))
        pytest.skip(f"the engine cannot build it ({why})")

    def calculation_started(self, name: str, simulation: Any, arguments: Any, named: Any) -> None:
        if self._listening:
            self._listening.start(name, simulation, arguments, named)
        if self._results:
            self._results.start(name, simulation, arguments, named)

    def calculation_ended(self, value: Any) -> None:
        if self._listening:
            self._listening.end(value)
        if self._results:
            self._results.end(value)

    def _check(self, case: str, item: Any, own_check: Callable[[], None]) -> None:
        self._has_begun = True
        if item.simulation.persons.count > MOST_PEOPLE:
            pytest.skip(f"it has more than {MOST_PEOPLE} people")
        index = CaseId.parse(case).within
        assert isinstance(index, int)
        own = situations.situation_of(item.simulation, self._label(item, index))
        self._results = results = EditedResults()
        self.listen(alone := Calculations(item.simulation), own_check)
        self._results = None
        for edit in results.edits:
            self._report_edit(item, own, edit)
        if alone.error or not alone.outputs:
            why = f"it raises an error alone ({alone.error})"
            pytest.skip(why if alone.error else "it calculates nothing")
        if self._neighbours is None or self._neighbours.path != item.path:
            self._neighbours = Neighbours(self.context.engine, item, self._label)
        trial, found = Trial(self, item, own, alone), self._neighbours.group_of(item, own)
        if found and trial.is_unchanged_in(*found):
            return
        if reason := trial.run(self._neighbours.partners(item, case)):
            pytest.skip(reason)

    def _report_edit(self, item: Any, own: Situation, edit: InPlaceEdit) -> None:
        if edit.formula not in self._editors:
            self._editors.add(edit.formula)
            message = (
                f"the formula of {edit.formula} changes {edit.victim} for {edit.victim_period} in "
                f"place, from {shown(edit.before)} to {shown(edit.after)} in {own.label}. Later "
                "formulas get the changed value: write `x = x + y` in place of `x += y`, or copy it"
            )
            example = example_of_an_edit(self, item, own, edit)
            self.report("edits-a-result", item, edit.formula, str(edit.period), message, example)

    def _label(self, item: Any, index: int) -> str:
        path, name = self.layout.name(item.path), one_line(self.context.engine.case_name(item), 80)
        return f'{path} "{name}"' if name else f"case {index + 1} of {path}"


create = Vectors
