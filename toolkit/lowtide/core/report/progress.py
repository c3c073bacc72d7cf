"""Show a run as it happens: a bar on a terminal, and a heartbeat line anywhere else."""

import os
import statistics
import sys
import time
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING

from lowtide.core.config.quantities import cache_label, counted, show_seconds, show_size
from lowtide.core.config.setup import Setup
from lowtide.core.config.text import one_line
from lowtide.core.plan.batch import CaseId
from lowtide.core.report.terminal import say
from lowtide.core.results import events
from lowtide.core.results.earlier_results import Cost
from lowtide.core.results.model import FINE
from lowtide.core.run.trials import TrialProgress

if TYPE_CHECKING:
    from rich.progress import Progress

_HEARTBEAT_SECONDS = 30.0
_REDRAW_SECONDS = 0.2
# A batch that starts sooner than this after the last line of output gets no line of its own.
_QUIET_SECONDS = 10.0
_FEWEST_CASES_TO_PREDICT = 3
_SHORTEST_STRETCH_SECONDS = 20.0
# With no earlier times. The first cases are the slowest, by ten times and more in a large suite.
_SMALLEST_SHARE_TO_PREDICT = 0.05


class Display:
    """A listener of journals, one after another. It decides nothing, and stores nothing."""

    def __init__(self, costs: Mapping[str, Cost] | None = None, *, is_quiet: bool = False) -> None:
        """Set up the display. A quiet one prints no lines, but a terminal still gets the bar."""
        self._is_quiet = is_quiet
        self._costs = costs or {}
        self._typical = statistics.median(c.seconds for c in self._costs.values()) if costs else 1.0
        self._bar: Progress | None = None
        self._marks: deque[tuple[float, float]] = deque()
        """Times since the first case began, with the weight that had been done by each."""
        self._uncollected: set[str] = set()
        """The files whose tests are unknown until pytest collects them."""
        self._weight_left = self._due = 0.0
        self._last_said: float | None = None

    def __call__(self, event: events.Event) -> None:
        now = event.at or 0.0
        match event:
            case TrialProgress():
                if time.monotonic() - (self._last_said or 0) > _HEARTBEAT_SECONDS:
                    self._say(f"{event.title}, {event.done:,}/{event.total:,} cases")
                return
            case events.Start():
                self._case = event.case
                self._marks = self._marks or deque([(now, 0.0)])
            case events.End():
                self._end(event)
            case events.Sample():
                self._memory = event.bytes
            case events.Header():
                self._begin(event)
            case events.Resumed():
                self._open(event.batch, event.setup, event.cases_left, now)
                self._say(f"resuming with {counted(event.cases_left, 'known case')} left")
            case events.Phase():
                self._phase, self._case = event.name, ""
                if not self._bar and now > _QUIET_SECONDS:
                    self._say(f"{now:.0f} s, {event.name}")
            case events.Manifest():
                self._phase = ""
                self._expect(event.added)
                self._uncollected = set(event.pending or ())
            case events.Collected():
                self._expect(event.added)
                self._uncollected.discard(event.path)
                self._total -= len(event.unmatched)
                self._weight_left -= sum(map(self._weight, event.unmatched))
            case events.Breach():
                self._say(
                    f"memory limit crossed at {show_size(event.bytes)}: {self._name(event.case)}"
                )
            case events.Note(urgent=True):
                self._say(f"warning: {event.text}")
            case events.Finish():
                self.close()
                if self._is_measuring or now > _HEARTBEAT_SECONDS:
                    peak = show_size(event.peak_bytes)
                    self._say(f"ended after {show_seconds(now)}, peak memory {peak}")
                return
        if now >= self._due:
            self._beat(now)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _begin(self, header: events.Header) -> None:
        cases = [entry for entry in header.entries if entry.position is not None]
        is_plain = header.batch.options.verbose or bool(header.command)
        self._open(header.batch.name, header.setup, len(cases), 0.0, is_plain=is_plain)
        self._verbose = header.batch.options.verbose
        self._phase = "running" if header.command else self._phase
        for path, index, line, _ in cases:
            self._lines.setdefault(path, {})[index or 0] = line
        self._weight_left = sum(self._weight(str(CaseId(path, index))) for path, index, *_ in cases)
        if self._is_measuring or self._has_been_quiet():
            self._say(self._opening(header.setup))

    def _has_been_quiet(self) -> bool:
        return self._last_said is None or time.monotonic() - self._last_said > _QUIET_SECONDS

    def _opening(self, setup: Setup) -> str:
        if setup.only_selects:
            return "loading the country to see what has changed"
        return f"found {counted(self._total, 'YAML case')}" if self._total else "starting"

    def _open(
        self, batch: str, setup: Setup, total: int, now: float, *, is_plain: bool = False
    ) -> None:
        self.close()
        setting = f"cache {cache_label(setup.reform_cache_size)}" if setup.release else "unaided"
        self._is_measuring = setup.is_a_measurement
        self._title = one_line(f"{batch} ({setting})" if self._is_measuring else batch)
        self._total, self._weight_left, self._weight_done = total, total * self._typical, 0.0
        self._phase, self._case, self._verbose = "loading the country", "", False
        self._lines: dict[str, dict[int, int]] = {}
        self._uncollected.clear()
        self._done = self._bad = self._memory = 0
        self._last_bad = ""
        self._marks.clear()
        self._due = now + _HEARTBEAT_SECONDS
        if sys.stdout.isatty() and not (os.environ.get("CI") or setup.pdb or is_plain):
            from rich import progress

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TextColumn("{task.fields[state]}", markup=False),
                progress.TimeElapsedColumn(),
                auto_refresh=False,
                transient=True,
            )
            self._task = self._bar.add_task(self._title, total=total, state="")
            self._bar.start()
            self._due = 0.0

    def _weight(self, case: str) -> float:
        return self._costs[case].seconds if case in self._costs else self._typical

    def _expect(self, found: list[events.CollectedCase]) -> None:
        new = [each for each in found if each.position not in self._lines.get(each.path, ())]
        self._total += len(new)
        self._weight_left += sum(self._weight(each.id) for each in new)
        for each in found:
            if each.position is not None:
                self._lines.setdefault(each.path, {})[each.position] = each.line

    def _name(self, case: str | None) -> str:
        path, index = CaseId.parse(case or "")
        line = self._lines.get(path, {}).get(index) if isinstance(index, int) else None
        return f"{path}:{line}" if line else case or ""

    def _end(self, event: events.End) -> None:
        self._done += 1
        self._weight_left -= self._weight(event.case)
        self._weight_done += self._weight(event.case) if event.worker is not None else 0.0
        if event.outcome not in FINE:
            self._bad, self._last_bad = self._bad + 1, event.case
        if self._verbose:
            self._say(f"{event.outcome} {self._name(event.case)}")
        if self._verbose and event.output:
            say(event.output.rstrip())

    def _time_left(self, now: float) -> str:
        if self._phase or not self._marks or self._done < _FEWEST_CASES_TO_PREDICT:
            return ""
        # At the pace of the later half, because reforms and Python tests are slow and come first.
        marks = self._marks
        marks.append((now, self._weight_done))
        while len(marks) > 1 and marks[1][1] <= self._weight_done / 2:
            marks.popleft()
        if not self._costs and self._done < self._total * _SMALLEST_SHARE_TO_PREDICT:
            return ""
        left = max(self._weight_left, 0) + sum(map(self._weight, self._uncollected))

        def at_the_pace_since(mark: tuple[float, float]) -> float:
            return left * (now - mark[0]) / (self._weight_done - mark[1] or self._typical)

        seconds = at_the_pace_since(marks[0])
        # The last cases may be slow too. A slow stretch counts once it has lasted as long as the
        # whole rest was expected to, so one slow file does not upset the estimate of a long run.
        start = now - max(seconds, _SHORTEST_STRETCH_SECONDS)
        recent = next((mark for mark in reversed(marks) if mark[0] <= start), marks[0])
        seconds = max(seconds, at_the_pace_since(recent))
        amount = f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
        is_known = all(path in self._costs for path in self._uncollected)
        return f"{'about' if is_known else 'at least'} {amount} left"

    def _beat(self, now: float) -> None:
        latest = "" if self._bar else f" (last: {self._name(self._last_bad)})"
        bad = f"{self._bad:,} not passing{latest}" if self._bad else ""
        state = [show_size(self._memory), bad, self._time_left(now), self._phase]
        if self._bar:
            self._due = now + _REDRAW_SECONDS
            text = ", ".join(filter(None, state))
            self._bar.update(
                self._task, completed=self._done, total=self._total, state=text, refresh=True
            )
        else:
            # A runner that dies takes every later step with it, so this may be all that is left.
            self._due = now + _HEARTBEAT_SECONDS
            count = f"{self._done:,}/{self._total:,} cases" if self._total else ""
            self._say(
                ", ".join(filter(None, [f"{now:.0f} s", count, *state, self._name(self._case)]))
            )

    def _say(self, text: str) -> None:
        self._last_said = time.monotonic()
        if not self._is_quiet:
            say(f"lowtide: {self._title}: {one_line(text, 1000)}")
