"""Note the value of each output of each case."""

from collections.abc import Generator
from typing import Any

import pytest

from lowtide.checks.review.events import TOPIC, Gave
from lowtide.core.engines.outputs import output_values
from lowtide.core.protocol.messages import Job, RunCase
from lowtide.core.worker.probe import Probe, ProbeContext


class Values(Probe):
    """The engine judges each case as usual. The values are read afterwards, from its cache."""

    def loaded(self, context: ProbeContext) -> None:
        self._context = context
        context.session.config.pluginmanager.register(self)
        if context.job.setup.probe_options.get("mutates") and not context.job.checkout:
            context.editor.code  # noqa: B018 (it is worked out once, before the fork)

    def case_starting(self, request: RunCase, item: pytest.Item) -> None:
        self._request = request

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, object, object]:
        context = self._context
        try:
            return (yield)
        finally:
            if context.engine.is_case(item) and item.simulation is not None:
                gave = Gave(
                    self._request.case, output_values(context.engine, item, item.simulation)
                )
                context.send(gave) if self._request.probe else context.store(TOPIC, gave)


def create(job: Job) -> Probe:
    return Values()
