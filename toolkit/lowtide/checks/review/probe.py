"""Note the value of each output, and trace a case again if one differs from the other side's."""

import contextlib
import functools
import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from lowtide.checks.review import exchange
from lowtide.checks.review.exchange import AN_ERROR, Value, Values
from lowtide.core.config.errors import InputError
from lowtide.core.engines.outputs import check_each_output
from lowtide.core.engines.showing import shown
from lowtide.core.protocol.messages import Job
from lowtide.core.results.calculations import Calculated
from lowtide.core.worker.calculation_probe import CalculationProbe
from lowtide.core.worker.probe import Probe, ProbeContext

# For each worker. A trace takes several times as long as its case, and a change to an index can
# move every case.
_MOST_TRACED = 500
# Tracing a case that the other side has yet to run may spare a further load of this side.
_MOST_TRACED_IN_ADVANCE = 100


class _Tracing(CalculationProbe):
    def traced(self, case: str, calculated: Calculated) -> None:
        exchange.write_trace(exchange.trace_file(Path(self.job.scratch), case), calculated)


class Review(Probe):
    """The engine judges each case as usual. The values are read afterwards, from its cache."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._wanted = exchange.read_wanted(Path(job.scratch))
        self._tracing = _Tracing(job)
        self._traced = self._traced_in_advance = 0

    def loaded(self, context: ProbeContext) -> None:
        self._context = self._tracing.context = context
        context.session.config.pluginmanager.register(self)
        file = Path(sys.modules[self._job.batch.country].__file__ or "")
        if self._job.checkout and not file.resolve().is_relative_to(self._job.checkout.folder):
            raise InputError(f"the country was loaded from {file}, and not from the revision")

    @contextlib.contextmanager
    def watching(self, case: str, item: pytest.Item) -> Iterator[None]:
        self._case = case
        yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, object, object]:
        engine = self._context.engine
        if not engine.is_case(item):
            return (yield)
        # Before, because the engine edits a case's inputs as it reads them.
        twin = engine.copy_case(item) if self._case in self._wanted else None
        try:
            return (yield)
        finally:
            if item.simulation is not None:
                values = self._values_of(item)
                self._context.store(exchange.TOPIC, [self._case, values])
                if twin and self._takes_a_trace(values):
                    self._trace(twin)

    def _values_of(self, item: Any) -> Values:
        values: Values = {}

        def raised(keys: tuple[object, ...]) -> None:
            name = exchange.key_of(keys)
            values[name] = Value(name, name, "", AN_ERROR)

        own_check = functools.partial(type(item).check_output, item)
        for check in check_each_output(self._context.engine, item, own_check, on_error=raised):
            title = f"{check.variable}@{check.period}"
            value = Value(check.variable, title, check.member, shown(check.actual))
            values[exchange.key_of(check.keys)] = value
        return values

    def _takes_a_trace(self, values: Values) -> bool:
        digests, is_failing = self._wanted[self._case]
        if digests is None:
            self._traced_in_advance += 1
            return self._traced_in_advance <= _MOST_TRACED_IN_ADVANCE
        if not exchange.differs(values, digests):
            return False
        self._traced += 1
        return self._traced <= (2 if is_failing else 1) * _MOST_TRACED

    def _trace(self, twin: Any) -> None:
        context = self._context
        context.observer.subscribe(self._tracing)
        context.observer.start(is_case=True)
        try:
            # The case has its outcome already. This run is only for the trace.
            tracing = self._tracing.watching(self._case, twin)
            with context.runner.unrecorded(), tracing, contextlib.suppress(Exception):
                twin.runtest()
        finally:
            context.engine.release(twin)
            context.observer.unsubscribe(self._tracing)
            context.observer.start(is_case=True)


create = Review
