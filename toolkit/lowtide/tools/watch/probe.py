"""Note the formulas that each case runs, so that an edit to one reruns only its cases."""

import contextlib
from collections.abc import Iterator
from types import CodeType

import pytest

from lowtide.core.protocol.messages import Job
from lowtide.core.worker.probe import Probe, ProbeContext
from lowtide.core.worker.tracing import Tracer, start_tracing
from lowtide.tools.watch.messages import TOPIC


class Formulas(Probe):
    def __init__(self, job: Job) -> None:
        self._packages = tuple(job.packages)
        self._tracer: Tracer | None = None
        self._ran: set[tuple[str, str]] = set()

    def loaded(self, context: ProbeContext) -> None:
        self._context = context

    @contextlib.contextmanager
    def watching(self, case: str, item: pytest.Item) -> Iterator[None]:
        self._tracer = self._tracer or start_tracing(self._started)
        self._ran = set()
        yield
        if self._tracer.renew():
            self._context.store(TOPIC, [case, [":".join(each) for each in self._ran]])

    def _started(self, code: CodeType) -> bool:
        if not code.co_filename.startswith(self._packages):
            return False
        if code.co_name.startswith("formula"):
            self._ran.add((code.co_filename, code.co_qualname))
        return True


create = Formulas
