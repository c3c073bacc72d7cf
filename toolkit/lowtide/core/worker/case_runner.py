"""Run one case through pytest, and measure and describe what happened."""

import os
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest
from msgspec.structs import replace

from lowtide.core.config.secrets import Secrets
from lowtide.core.config.text import last_megabyte
from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.outputs import wrong_outputs
from lowtide.core.process.logs import output_since
from lowtide.core.process.meters import system_meter
from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Job, Log, Result, Warnings
from lowtide.core.results.events import Build, Cause, End
from lowtide.core.worker import internals
from lowtide.core.worker.causes import cause_of, describe_warning
from lowtide.core.worker.heap import own_usage

_METER = system_meter()


class CaseRunner:
    """A case passes only if pytest reported that its call passed, and that no phase failed."""

    def __init__(self, channel: Channel, job: Job, engine: Engine) -> None:
        self._engine = engine
        self.channel = channel
        self.has_seen_failure = False
        self._job = job
        self._reports: list[pytest.TestReport] = []
        self._causes: dict[str, Cause] = {}
        self._warnings: Counter[str] = Counter()
        self._setups = 0
        self._log_start = self._earlier_peak = 0
        self._is_recording = True
        self.log = -1
        """A descriptor from which this process's output can be read back."""

    def run(self, item: pytest.Item, following: Any) -> Result:
        self._reports, self._causes, self._setups = [], {}, 0
        self._log_start = os.fstat(self.log).st_size
        self._earlier_peak = 0
        was_reset = _METER.reset_peak()
        before, started, cpu = own_usage(), time.perf_counter(), time.process_time()
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        after = own_usage()
        # A peak that cannot be reset describes this case only if this case raised it.
        is_own_peak = was_reset or after.peak > before.peak
        peak = after.peak if is_own_peak else max(before.resident, after.resident)
        peak = max(peak, self._earlier_peak)
        internals.forget_output(item)
        return self.verdict(
            seconds=round(time.perf_counter() - started, 4),
            cpu_seconds=round(time.process_time() - cpu, 4),
            peak_bytes=peak,
            added_bytes=max(peak - before.resident, 0),
            growth_bytes=after.resident - before.resident,
        )

    def restart_peak(self, so_far: int) -> bool:
        """Reset the peak for a probe that measures parts of a case. The case keeps its own peak."""
        self._earlier_peak = max(self._earlier_peak, so_far)
        return _METER.reset_peak()

    @property
    def has_failed(self) -> bool:
        """Check whether the running case has failed."""
        return any(report.failed for report in self._reports)

    def verdict(self, **measures: Any) -> Result:
        reports, self._reports = self._reports, []
        failed = [report for report in reports if report.failed]
        # Only a subtest's report has a context, and the rest of its test goes on.
        own = [report for report in reports if not hasattr(report, "context")]
        skipped = next((report for report in own if report.skipped), None)
        called = [report for report in own if report.when == "call"]
        if failed:
            outcome = "failed" if any(report.when == "call" for report in failed) else "error"
            message = "\n\n".join(map(_failure_text, failed))
        elif called and called[-1].passed:
            outcome, message = "passed", ""
        elif skipped:
            outcome, message = "skipped", _skip_reason(skipped)
        else:
            outcome, message = "error", "pytest never called this case: check its addopts"
        is_shown = failed or self._job.batch.options.verbose
        end = End(
            "",
            outcome,
            message=message,
            output=self._output(reports) if is_shown else "",
            cause=self._causes.get(failed[0].when or "") if failed else None,
            attempts=max(self._setups, 1),
            **measures,
        )
        return Result(end, self.take_warnings())

    def take_warnings(self) -> Warnings:
        given, self._warnings = self._warnings, Counter()
        return dict(given)

    @contextmanager
    def watch(self, kind: str) -> Iterator[None]:
        """Report a costly step at once, because the case around it may never end."""
        before, started = own_usage().resident, time.perf_counter()
        try:
            yield
        finally:
            self.report_step(kind, own_usage().resident - before, time.perf_counter() - started)

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        """Leave builds out of the journal, while a probe runs cases again for itself."""
        self._is_recording = False
        try:
            yield
        finally:
            self._is_recording = True

    def report_step(self, kind: str, size: int, seconds: float) -> None:
        if self._is_recording and (kind != "instant" or size > 0):
            self.channel.send(Log.of(Build(0, kind, size, round(seconds, 4))))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[Any]) -> None:
        self._setups += call.when == "setup"
        if call.excinfo is None:
            return
        cause = cause_of(call.excinfo.value, self._job)
        # The unaided runner must calculate no more than the engine's own command does.
        if self._engine.is_case(item) and not self._job.setup.is_unaided:
            cause = replace(cause, outputs=wrong_outputs(self._engine, item, call.excinfo.value))
        self._causes[call.when] = cause

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)
        self.has_seen_failure |= report.failed

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.has_seen_failure |= report.failed

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        given = warning_message
        parts = given.message, given.category, given.filename, given.lineno
        self._warnings[describe_warning(*parts, self._job.layout)] += 1

    def _output(self, reports: list[pytest.TestReport]) -> str:
        for stream in (sys.stdout, sys.stderr):
            if not stream.closed:
                stream.flush()
        secrets = Secrets(os.environ)
        captured = "".join(text for report in reports[-1:] for _, text in report.sections)
        return last_megabyte(
            output_since(self.log, self._log_start, secrets) + secrets.hide(captured)
        )


def _failure_text(report: pytest.TestReport) -> str:
    return ("" if report.when == "call" else f"Error in {report.when}:\n") + report.longreprtext


def _skip_reason(report: pytest.TestReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2]
    return f"expected to fail: {getattr(report, 'wasxfail', '')}".removesuffix(": ")
