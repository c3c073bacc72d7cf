"""The watch's one loop: saves, keys, its own runs, and the commands that borrow its country."""

import os
import select
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from lowtide.core.config.errors import InputError
from lowtide.core.config.quantities import MIB, counted
from lowtide.core.config.scratch import scratch_folder
from lowtide.core.config.text import some_of
from lowtide.core.plan.files import Use
from lowtide.core.process.meters import system_meter
from lowtide.core.process.process_tree import Interrupts, Tree, describe_death
from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.lending import Ask
from lowtide.core.run.spec import RunSpec, environment_for, job_for
from lowtide.tools.watch.file_events import FileEvents
from lowtide.tools.watch.kept_country import KeptCountry
from lowtide.tools.watch.lender import Lender
from lowtide.tools.watch.messages import PROBE, Input, Outcome, Planned, Rerun, RerunEnded, Used
from lowtide.tools.watch.screen import Screen
from lowtide.tools.watch.watched_cases import WatchedCases
from lowtide.tools.watch.watched_files import WatchedFiles

_TICK_SECONDS = 0.05
# File events can be lost, so the files are also compared on a timer, for this share of the time.
_SHARE_FOR_LOOKING = 0.02
_LEAST_SECONDS_BETWEEN_LOOKS = 0.5


@dataclass(frozen=True)
class Configuration:
    spec: RunSpec
    ignore: Sequence[str]
    arguments: Sequence[str]
    """The options with which another command loads the same country."""
    settings_file: str


@dataclass
class _Running:
    tree: Tree
    channel: Channel | None
    """None for an explanation, whose answer is its log."""
    total: int = 0
    done: int = 0
    affected: set[str] = field(default_factory=set)
    awaited: set[str] = field(default_factory=set)
    """The affected cases that have no outcome yet."""


class Watch:
    def __init__(self, configure: Callable[[], Configuration], resources: ExitStack) -> None:
        self._configure, self._configuration = configure, configure()
        self._scratch = resources.enter_context(scratch_folder())
        self._lender = Lender(self._scratch, resources, self._on_request)
        self._screen = Screen(resources)
        self._events = FileEvents()
        resources.callback(self._events.close)
        self._running: _Running | None = None
        self._cases = WatchedCases({})
        self._shown_error = ""
        self._look_due = 0.0
        self._owes_a_status = self._must_update = self._must_configure = False
        self._keep_a_country()
        resources.callback(lambda: self._lender.country.stop())
        resources.callback(self._cancel)

    def run(self) -> None:
        with Interrupts() as interrupts:
            while not interrupts.received:
                self._screen.take_the_keys()
                channel = self._running and self._running.channel
                own = [channel.socket] if channel and not channel.closed else []
                sockets = [each.fileno() for each in (*self._lender.sockets, *own)]
                keys = [0] if self._screen.has_keys else []
                ready, _, _ = select.select([*sockets, *keys], [], [], _TICK_SECONDS)
                if 0 in ready and not self._press(os.read(0, 1)):
                    return
                self._follow_the_run()
                if self._events.take() or time.monotonic() >= self._look_due:
                    self._look_at_the_files()
                self._lender.serve()
                self._move_on()
                self._screen.draw(self._status(), self._cases.failures.values())

    def _keep_a_country(self) -> None:
        spec, log = self._configuration.spec, self._scratch / "keeper.log"
        targets = {f"{x.path}{x.suffix}": str(x.path) for x in spec.plan.targets}
        taken_up = self._cases.files.values()
        self._cases = WatchedCases(targets)
        self._cases.take_up(taken_up)
        self._cases.make_all_due()
        job, ignore = job_for(spec, str(self._scratch)), self._configuration.ignore
        files = WatchedFiles(spec.plan.batch.folder, job.packages, [*targets.values()], ignore)
        files.include([self._configuration.settings_file])
        asked = Ask.of(job, environment_for(spec))
        self._lender.country = KeptCountry(asked, files, log, self._screen.tell, self._on_changes)
        self._share_out_the_memory()
        self._lender.country.update()

    def _share_out_the_memory(self) -> int:
        """Return what a run may use, which includes the country that it borrows."""
        own = system_meter().usage(os.getpid())
        budget = self._configuration.spec.setup.memory or 0
        self._lender.memory = budget - (own.resident if own else 0)
        return self._lender.memory - self._lender.memory_on_the_side

    def _on_request(self, request: Ask) -> None:
        self._cases.take_up(request.case_files)
        # Someone is waiting for that command, so our own run gives way and starts again later.
        if self._running and self._running.channel and PROBE not in request.job.setup.probes:
            self._cancel()

    def _look_at_the_files(self) -> None:
        started, country = time.thread_time(), self._lender.country
        country.look()
        pause = (time.thread_time() - started) / _SHARE_FOR_LOOKING
        self._look_due = time.monotonic() + max(pause, _LEAST_SECONDS_BETWEEN_LOOKS)
        if not self._events.why_none:
            self._events.follow(country.files)
            if why := self._events.why_none:
                self._screen.tell(f"Going on without file events, so saves take longer: {why}.")

    def _on_changes(self, changes: list[Input]) -> None:
        self._cancel()
        country = self._lender.country
        paths = [path for use, path in changes if use is Use.READ] or [x for _, x in changes]
        self._screen.begin(f"Changed: {some_of([country.job.layout.name(Path(x)) for x in paths])}")
        for use, path in changes:
            if country.files.holds_only_cases(use, path):
                self._cases.case_file_changed(path)
            else:
                self._cases.file_changed(path, country.edited_functions(path))
        self._owes_a_status = self._must_update = True
        self._shown_error = ""
        settings = (self._configuration.settings_file, "/pyproject.toml")
        self._must_configure |= any(path.endswith(settings) for path in paths)

    def _move_on(self) -> None:
        """Bring the country up to date and start the run that is due, unless that must wait."""
        if self._running or (self._must_configure and not self._configure_again()):
            return
        country, is_in_use = self._lender.country, self._lender.is_in_use
        # Without fork, each run uses the process up, and the next is loaded in its place.
        is_used_up = not (country.is_ready or country.is_loading or country.error or is_in_use)
        if self._must_update or is_used_up:
            self._must_update = False
            self._share_out_the_memory()
            country.update()
        if country.error:
            self._show_error(country.error)
        elif self._cases.is_due:
            if country.is_ready and not is_in_use:
                self._start_a_run()
        elif self._owes_a_status and (self._cases.outcomes or not country.is_loading):
            self._owes_a_status = False
            self._screen.note_failures(self._cases.failures.values())
            for text in self._cases.problems:
                self._screen.tell(f"Error: {text}")
            for path in sorted(country.files.taken_for_outputs):
                name = country.job.layout.name(Path(path))
                self._screen.tell(f"Took {name} for an output, since it changes during every run.")
            self._screen.note_status(self._status())

    def _show_error(self, text: str) -> None:
        if text != self._shown_error:
            self._shown_error = text
            self._screen.tell(f"Error: {text}")
            self._screen.note_status(self._status())

    def _configure_again(self) -> bool:
        try:
            self._configuration = self._configure()
        except InputError as error:
            self._show_error(str(error))
            return False
        self._must_configure = False
        self._lender.country.stop()
        self._keep_a_country()
        return True

    def _start_a_run(self) -> None:
        spec, country = self._configuration.spec, self._lender.country
        # Without fork, a second run would have to wait for a load.
        paths, skipped, first = self._cases.next_run(may_split=country.can_fork)
        self._owes_a_status = True
        if not paths:
            self._cases.planned(Planned({}, []))
            self._cases.ended(RerunEnded([]))
            return
        batch = replace(spec.plan.batch, paths=paths, narrowed=True)
        setup = spec.setup.with_probe(PROBE).changed(memory=self._share_out_the_memory())
        country.running_since = time.time_ns()
        ours, theirs = socket.socketpair()
        with theirs:
            words = ["-m", "lowtide.tools.watch.rerun", str(theirs.fileno())]
            self._running = _Running(self._start(words, theirs.fileno()), channel := Channel(ours))
        channel.send(Rerun(batch, setup, skipped, first))

    def _start(self, words: Sequence[str], handed_on: int = -1) -> Tree:
        command = [sys.executable, "-X", "utf8", "-P", *words]
        with (self._scratch / "run.log").open("wb") as log:
            return Tree.start(command, os.environ, log.fileno(), handed_on)

    def _follow_the_run(self) -> None:
        if not (running := self._running):
            return
        ending = running.tree.poll()
        messages = running.channel.drain() if running.channel else []
        for message in messages:
            match message:
                case Planned():
                    running.total = len(message.entries)
                    running.affected = self._cases.affected_among(message)
                    running.awaited = set(running.affected)
                    self._cases.planned(message)
                    self._lender.country.files.include_tests(message.files.values())
                    self._screen.tell(f"Running {counted(running.total, 'case')}.")
                case Used():
                    self._lender.country.files.follow(message)
                case Outcome():
                    running.done += 1
                    self._cases.note_outcome(message)
                    if message.is_case:
                        running.awaited.discard(message.entry)
                    if not running.awaited:
                        self._report_the_affected(running)
                case RerunEnded():
                    self._end_the_run(message)
                    return
        if ending and running.channel:
            self._end_the_run(RerunEnded([f"the run {describe_death(ending.code)}: {self._log()}"]))
        elif ending:
            self._screen.show_in_place_of_failures(self._log())
            self._cancel()

    def _report_the_affected(self, running: _Running) -> None:
        affected, running.affected = running.affected, set()
        if affected and (others := self._cases.count_others(affected)):
            total = sum(each.entry in affected for each in self._cases.outcomes.values())
            failures = [each for each in self._cases.failures.values() if each.entry in affected]
            self._screen.note_failures(failures)
            cases = counted(total, "affected case")
            news = f"{len(failures):,} of {cases} failed" if failures else f"{cases} pass"
            ending = "es" if total == 1 and not failures else ""
            self._screen.tell(f"{news}{ending}. Checking the other {others:,}.")

    def _end_the_run(self, message: RerunEnded) -> None:
        # The outcomes hold only if nothing has changed meanwhile, which would cancel the run.
        self._look_at_the_files()
        if self._running:
            self._report_the_affected(self._running)
            self._cancel()
            self._cases.ended(message)

    def _log(self) -> str:
        return (self._scratch / "run.log").read_text("utf-8", "replace")

    def _cancel(self) -> None:
        if running := self._running:
            self._running = self._lender.country.running_since = None
            running.tree.kill()
            if running.channel:
                running.channel.close()

    def _press(self, key: bytes) -> bool:
        """Act on a key, and return whether to go on."""
        failures = self._cases.failures.values()
        if key == b"a":
            self._cancel()
            self._screen.begin("Rerunning every case.")
            self._cases.make_all_due()
            # The cause of a failed load may have been outside the project.
            if not self._lender.country.channel:
                self._lender.country.stop()
            self._lender.country.error = self._shown_error = ""
            self._must_update = True
        elif key == b"f" and failures:
            self._cancel()
            self._screen.begin("Rerunning the failures.")
            self._cases.make_failures_due()
        elif key == b"e" and (first := next((x for x in failures if x.is_case), None)):
            self._cancel()
            self._screen.begin(f"Explaining {first.place}.")
            words = ["explain", first.place, *self._configuration.arguments]
            words += [
                f"--out={self._scratch / 'explanation'}",
                f"--memory={self._share_out_the_memory() // MIB}MiB",
            ]
            self._running = _Running(self._start(["-m", "lowtide", *words]), None)
        return key not in (b"q", b"")

    def _status(self) -> str:
        running, country, cases = self._running, self._lender.country, self._cases
        if self._shown_error:
            return "Not run: the country does not load. Waiting for a save."
        if running:
            return f"Running: {running.done:,} of {running.total:,}" if running.total else "Running"
        if cases.is_due or (country.is_loading and not cases.outcomes):
            return "Loading" if country.is_loading else "Waiting for another command"
        failed, passed = len(cases.failures), len(cases.outcomes) - len(cases.failures)
        verdict = "Failed" if failed or cases.problems else "Passed" if passed else "No case yet"
        counts = f": {failed:,} failing, {passed:,} fine" if cases.outcomes else ""
        return f"{verdict}{counts}. Waiting for a save."
