"""Show a run as it happens: a bar on a terminal, and a heartbeat line anywhere else."""

import os
import sys

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from lowtide.journal import Event
from lowtide.quantities import cache_label, counted, show_seconds, show_size
from lowtide.report.document import one_line
from lowtide.report.terminal import say

_HEARTBEAT_SECONDS = 30.0
_REDRAW_SECONDS = 0.2
_FAILURES_ANNOUNCED = 20


class Display:
    def __init__(self) -> None:
        self._bar: Progress | None = None

    def __call__(self, event: Event) -> None:
        kind = event["event"]
        if kind == "run":
            self._begin(event)
        elif kind == "manifest":
            self._total += len(event["added"])
        elif kind == "start":
            self._case = event["case"]
        elif kind == "sample":
            self._memory = event["bytes"]
        elif kind == "end":
            self._end(event)
        elif kind == "breach":
            self._say(f"memory limit crossed at {show_size(event['bytes'])}: {event['case'] or ''}")
        elif kind == "finish":
            self.close()
            peak, wall = show_size(event["peak_bytes"]), show_seconds(event["at"])
            self._say(f"ended after {wall}, peak {peak}")
            return
        if event["at"] >= self._due:
            self._beat(event["at"])

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _begin(self, header: Event) -> None:
        self.close()
        setup = header["setup"]
        setting = (
            f"cache {cache_label(setup['reform_cache_size'])}" if setup["release"] else "unaided"
        )
        self._title = one_line(f"{header['batch']['name']} ({setting})")
        self._total = sum(index is not None for _, index, *_ in header["entries"])
        self._verbose = header["batch"]["options"]["verbose"]
        self._case = "running" if header.get("command") else "loading"
        self._done = self._bad = self._memory = 0
        self._due = _HEARTBEAT_SECONDS
        self._say("starting" + (f" {counted(self._total, 'YAML case')}" if self._total else ""))
        is_watched = sys.stdout.isatty() and not os.environ.get("CI")
        if is_watched and not (setup["pdb"] or self._verbose or header.get("command")):
            self._bar = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                MofNCompleteColumn(),
                TextColumn("{task.fields[state]}", markup=False),
                TimeElapsedColumn(),
                console=Console(),
                auto_refresh=False,
                transient=True,
            )
            self._task = self._bar.add_task(self._title, total=self._total, state="")
            self._bar.start()
            self._due = 0.0

    def _end(self, event: Event) -> None:
        self._done += 1
        is_bad = event["outcome"] not in ("passed", "skipped")
        self._bad += is_bad
        if self._verbose or (is_bad and self._bad <= _FAILURES_ANNOUNCED):
            self._say(f"{event['outcome']} {event['case']}")
        if self._verbose and event.get("output"):
            say(event["output"].rstrip())

    def _beat(self, now: float) -> None:
        state = show_size(self._memory) + (f", {self._bad:,} not passing" if self._bad else "")
        if self._bar:
            self._due = now + _REDRAW_SECONDS
            self._bar.update(
                self._task, completed=self._done, total=self._total, state=state, refresh=True
            )
        else:
            # A runner that dies takes every later step with it, so this may be all that is left.
            self._due = now + _HEARTBEAT_SECONDS
            count = f"{self._done:,}/{self._total:,} cases, " if self._total else ""
            self._say(f"{now:.0f} s, {count}{state}, {self._case}")

    def _say(self, text: str) -> None:
        say(f"lowtide: {self._title}: {one_line(text, 1000)}")
