"""The watch's one loop: saves, keys, its own runs, and the commands that borrow its country."""

import os
import select
import socket
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from lowtide.core import registry
from lowtide.core.config.errors import InputError
from lowtide.core.config.quantities import MIB, counted
from lowtide.core.config.scratch import scratch_folder
from lowtide.core.config.text import some_of
from lowtide.core.process.interrupts import Interrupts
from lowtide.core.process.meters import system_meter
from lowtide.core.process.process_tree import Tree, describe_death
from lowtide.core.protocol.channel import Channel
from lowtide.core.run.job import environment_for, job_for
from lowtide.core.run.spec import RunSpec
from lowtide.tools.watch.file_events import FileEvents
from lowtide.tools.watch.files import CODE_AND_YAML, WatchedFiles, differing
from lowtide.tools.watch.kept_country import KeptCountry
from lowtide.tools.watch.lender import Lender
from lowtide.tools.watch.messages import PROBE, Outcome, Planned, Rerun, RerunEnded
from lowtide.tools.watch.screen import Screen
from lowtide.tools.watch.watched_cases import WatchedCases

_TICK_SECONDS = 0.05
# A data file that changes during this many runs in a row is being written by the cases.
_RUNS_TO_SUSPECT_A_FILE = 2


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


class Watch:
    def __init__(self, configure: Callable[[], Configuration], resources: ExitStack) -> None:
        self._configure, self._configuration = configure, configure()
        plan = self._configuration.spec.plan
        self._cases = WatchedCases({f"{x.path}{x.suffix}": str(x.path) for x in plan.targets})
        self._scratch = resources.enter_context(scratch_folder())
        self._lender = Lender(self._scratch, resources, self._on_request)
        self._screen = Screen(resources)
        self._running: _Running | None = None
        self._problems: list[str] = []
        self._shown_error = ""
        self._written_by_runs: Counter[str] = Counter()
        self._keep_a_country()
        resources.callback(lambda: self._lender.country.stop())
        resources.callback(self._cancel)
        self._events = FileEvents(plan.batch.folder, self._lender.country.job.packages)
        resources.callback(self._events.close)
        self._seen = self._lender.country.files.scan()
        self._must_update, self._must_configure = True, False

    def run(self) -> None:
        with Interrupts() as interrupts:
            while not interrupts.received:
                channel = self._running and self._running.channel
                own = [channel.socket] if channel and not channel.closed else []
                sockets = [each.fileno() for each in (*self._lender.sockets, *own)]
                keys = [0] if self._screen.has_keys else []
                ready, _, _ = select.select([*sockets, *keys], [], [], _TICK_SECONDS)
                if 0 in ready and not self._press(os.read(0, 1)):
                    return
                if self._events.take():
                    self._look_at_the_files()
                self._lender.serve()
                self._follow_the_run()
                self._move_on()
                self._screen.draw(self._status(), self._cases.failures)

    def _keep_a_country(self) -> None:
        spec, log = self._configuration.spec, self._scratch / "keeper.log"
        job = job_for(spec, str(self._scratch))
        files = WatchedFiles(spec.plan.batch.folder, job.packages, self._configuration.ignore)
        files.ask_git_again()
        self._lender.country = KeptCountry(
            job, environment_for(spec), files, log, self._screen.tell
        )
        self._share_out_the_memory()

    def _share_out_the_memory(self) -> int:
        """Return what a run may use, which includes the country that it borrows."""
        own = system_meter().usage(os.getpid())
        budget = self._configuration.spec.setup.memory or 0
        self._lender.memory = budget - (own.resident if own else 0)
        return self._lender.memory - self._lender.memory_of_the_old_side

    def _on_request(self, case_files: Iterable[str]) -> None:
        self._cases.take_up(case_files)
        # The command may have come before the save was acted on, and our own run must give way.
        if self._running and self._events.take(at_once=True):
            self._look_at_the_files()

    def _look_at_the_files(self) -> None:
        self._events.follow_new_folders()
        old, new = self._seen, self._lender.country.files.scan()
        self._seen, paths = new, differing(old, new)
        is_busy = bool(self._running or self._lender.country.is_loading)
        data = {path for path in paths if is_busy and not path.endswith(CODE_AND_YAML)}
        if paths:
            self._written_by_runs = Counter({x: self._written_by_runs[x] + 1 for x in data})
        paths = [path for path in paths if self._written_by_runs[path] <= _RUNS_TO_SUSPECT_A_FILE]
        if not paths:
            return
        self._cancel()
        name_of = self._configuration.spec.plan.layout.name
        self._screen.begin(f"Changed: {some_of([name_of(Path(path)) for path in paths])}")
        self._cases.note_changes(paths, old, new)
        self._must_update, self._shown_error = True, ""
        self._must_configure |= self._configuration.settings_file in paths

    def _move_on(self) -> None:
        """Bring the country up to date and start the run that is due, unless that must wait."""
        lender = self._lender
        if self._running or lender.is_lent(lender.country):
            return
        if self._must_configure and not self._configure_again():
            return
        country = lender.country
        # Without fork, each run uses the process up, and the next is loaded in its place.
        if self._must_update or not (country.is_ready or country.is_loading or country.error):
            self._must_update = False
            self._share_out_the_memory()
            country.update(may_load=True)
        if country.error and country.error != self._shown_error:
            self._shown_error = country.error
            self._screen.tell(f"Error: {country.error}")
            self._screen.tell(self._status())
        elif country.is_ready and self._cases.is_due:
            self._start_a_run()

    def _configure_again(self) -> bool:
        try:
            self._configuration = self._configure()
        except InputError as error:
            if str(error) != self._shown_error:
                self._shown_error = str(error)
                self._screen.tell(f"Error: {error}")
            return False
        self._must_configure = False
        self._lender.country.stop()
        self._keep_a_country()
        return True

    def _start_a_run(self) -> None:
        spec, cases = self._configuration.spec, self._cases
        batch = replace(spec.plan.batch, paths=cases.due_paths(), narrowed=True)
        setup = spec.setup.with_probe(PROBE).changed(memory=self._share_out_the_memory())
        first = [each.case for each in cases.failures if each.is_case]
        ours, theirs = socket.socketpair()
        with theirs:
            words = ["-m", "lowtide.tools.watch.rerun", str(theirs.fileno())]
            self._running = _Running(self._start(words, theirs.fileno()), channel := Channel(ours))
        channel.send(Rerun(batch, setup, cases.skipped(), first))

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
                    running.total = message.cases
                    self._cases.planned(message)
                    self._screen.tell(f"Running {counted(message.cases, 'case')}.")
                case Outcome():
                    running.done += 1
                    self._cases.note_outcome(message)
                case RerunEnded():
                    self._end_the_run(message)
                    return
        if ending and running.channel:
            self._end_the_run(RerunEnded([f"the run {describe_death(ending.code)}: {self._log()}"]))
        elif ending:
            self._screen.show_in_place_of_failures(self._log())
            self._cancel()

    def _end_the_run(self, message: RerunEnded) -> None:
        self._cancel()
        self._cases.ended(message)
        self._problems = message.problems
        for failure in self._cases.failures:
            self._screen.note_failure(failure)
        for text in message.problems:
            self._screen.tell(f"Error: {text}")
        if not self._screen.is_a_terminal:
            self._screen.tell(self._status())

    def _log(self) -> str:
        return (self._scratch / "run.log").read_text("utf-8", "replace")

    def _cancel(self) -> None:
        if running := self._running:
            self._running = None
            running.tree.kill()
            if running.channel:
                running.channel.close()

    def _press(self, key: bytes) -> bool:
        """Act on a key, and return whether to go on."""
        failures = self._cases.failures
        if key == b"a":
            self._cancel()
            self._screen.begin("Rerunning every case.")
            self._cases.make_all_due()
            # The cause of a failed load may have been outside the project.
            self._lender.country.error = self._shown_error = ""
        elif key == b"f" and failures:
            self._cancel()
            self._screen.begin("Rerunning the failures.")
            self._cases.make_due(failures)
        elif key == b"e" and (first := next((x for x in failures if x.is_case), None)):
            self._cancel()
            self._screen.begin(f"Explaining {first.place}.")
            words = [registry.AFTER_A_FAILURE, first.place, *self._configuration.arguments]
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
        verdict = "Failed" if failed or self._problems else "Passed" if passed else "No case yet"
        counts = f": {failed:,} failing, {passed:,} fine" if cases.outcomes else ""
        return f"{verdict}{counts}. Waiting for a save."
