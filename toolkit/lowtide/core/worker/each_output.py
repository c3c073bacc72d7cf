"""The base of the probes that look at every output of a case, and leave its outcome as it is."""

import contextlib
from collections.abc import Iterator
from typing import Any

from lowtide.core.engines.outputs import OutputCheck, check_each_output
from lowtide.core.engines.patching import Patches
from lowtide.core.protocol import messages
from lowtide.core.worker.probe import Probe, ProbeContext


class EachOutput(Probe):
    def __init__(self, job: messages.Job) -> None:
        self.job = job

    def loaded(self, context: ProbeContext) -> None:
        self.context = context

    @contextlib.contextmanager
    def watching(self, case: str, item: Any) -> Iterator[None]:
        with Patches() as patches:
            if self.context.engine.is_case(item):
                own_check = item.check_output
                patches.set(item, "check_output", lambda: self._check(case, item, own_check))
            yield

    def _check(self, case: str, item: Any, own_check: Any) -> None:
        # Another revision may lack an output's variable, and must still give the other outputs.
        on_error = self.output_raised if self.job.checkout else None
        checks = check_each_output(self.context.engine, item, own_check, on_error)
        for check in self.look_at(case, item, checks):
            if check.error:
                raise check.error

    def output_raised(self, keys: tuple[object, ...]) -> None:
        """Hear that an output could not be calculated on another revision."""

    def look_at(self, case: str, item: Any, checks: Iterator[OutputCheck]) -> list[OutputCheck]:
        """Return all the checks. Each output is calculated as it is taken from `checks`."""
        raise NotImplementedError
