"""Run one case through pytest, and measure and describe what happened."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from lowtide.channel import Channel
from lowtide.meters import system_meter
from lowtide.worker.heap import own_usage

_METER = system_meter()


class Recorder:
    def __init__(self, channel: Channel, *, verbose: bool) -> None:
        self.channel = channel
        self._verbose = verbose
        self._reports: list[pytest.TestReport] = []
        self._setups = 0
        self._is_recording = True

    def run(self, item: pytest.Item, following: pytest.Item | None) -> dict[str, Any]:
        self._reports, self._setups = [], 0
        was_reset = _METER.reset_peak()
        before, started, cpu = own_usage(), time.perf_counter(), time.process_time()
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        after = own_usage()
        # A peak that cannot be reset describes this case only if this case raised it.
        is_own_peak = was_reset or after.peak > before.peak
        peak = after.peak if is_own_peak else max(before.resident, after.resident)
        return {
            **self._verdict(),
            "attempts": max(self._setups, 1),
            "seconds": round(time.perf_counter() - started, 4),
            "cpu_seconds": round(time.process_time() - cpu, 4),
            "peak_bytes": peak,
            "added_bytes": max(peak - before.resident, 0),
            "growth_bytes": after.resident - before.resident,
        }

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
        """For cases that are run again as probes, whose builds are not the batch's own."""
        self._is_recording = False
        try:
            yield
        finally:
            self._is_recording = True

    def report_step(self, kind: str, size: int, seconds: float) -> None:
        if self._is_recording and (kind != "instant" or size > 0):
            self.channel.send("build", what=kind, bytes=size, seconds=round(seconds, 4))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Any:
        self._setups += 1
        return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def _verdict(self) -> dict[str, str]:
        reports, self._reports = self._reports, []
        failed = [report for report in reports if report.failed]
        skipped = next((report for report in reports if report.skipped), None)
        if failed:
            outcome = "failed" if any(report.when == "call" for report in failed) else "error"
            message = "\n\n".join(map(_failure_text, failed))
        elif skipped:
            outcome, message = "skipped", _skip_reason(skipped)
        elif any(report.when == "call" and report.passed for report in reports):
            outcome, message = "passed", ""
        else:
            outcome, message = "error", "pytest never called this case: check its addopts"
        shown = reports[-1].sections if reports and (failed or self._verbose) else []
        return {"outcome": outcome, "message": message, "output": "".join(t for _, t in shown)}


def _failure_text(report: pytest.TestReport) -> str:
    return ("" if report.when == "call" else f"Error in {report.when}:\n") + report.longreprtext


def _skip_reason(report: pytest.TestReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2]
    return f"expected to fail: {getattr(report, 'wasxfail', '')}".removesuffix(": ")
