"""Make runs in the engines' environments, and bring their journals home."""

import json
import os
import select
import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from lowtide.core.config.errors import Exit
from lowtide.core.config.origin import PACKAGE
from lowtide.core.config.scratch import scratch_folder
from lowtide.core.config.setup import Setup
from lowtide.core.config.text import as_json
from lowtide.core.plan.batch import Batch
from lowtide.core.process.process_tree import Tree, describe_death
from lowtide.core.report.terminal import say
from lowtide.core.results import events
from lowtide.core.results.events import Compared
from lowtide.core.results.model import Run
from lowtide.core.results.reader import read_run
from lowtide.core.run.command_runs import CommandRuns
from lowtide.tools.compare.environments import EngineChoice, InstallError, prepare

_INTERRUPT_POLL = 0.2


class Trials:
    """Makes runs under each engine. Every run leaves one journal, even if it fails."""

    def __init__(self, command_runs: CommandRuns, requirements: Sequence[str]) -> None:
        self._command_runs = command_runs
        self._requirements = requirements
        self._environments: dict[EngineChoice, Path | str] = {}
        """Each engine's Python, or why it has none."""

    def run(self, engine: EngineChoice, batch: Batch, setup: Setup, compared: Compared) -> Run:
        python = self._environment(engine)
        if isinstance(python, str):
            return self._failed(batch, setup, compared, python)
        say(f"lowtide: engine {engine.label}")
        with scratch_folder() as scratch:
            code = self._run_there(python, scratch, batch, setup)
            journal = next(scratch.glob("out/journals/*.jsonl"), None)
            if journal and journal.stat().st_size:
                return self._adopt(journal, batch, setup, compared)
            refusal = scratch / "refusal"
            reason = refusal.read_text() if refusal.exists() else f"lowtide {describe_death(code)}"
        return self._failed(batch, setup, compared, reason)

    def _environment(self, engine: EngineChoice) -> Path | str:
        if engine not in self._environments:
            say(f"lowtide: preparing an environment for {engine.name} {engine.label}")
            try:
                self._environments[engine] = prepare(engine, self._requirements)
            except InstallError as error:
                # Ctrl-C reaches uv too, and says nothing about the engine.
                was_stopped = self._command_runs.interrupts.received
                reason = "interrupted" if was_stopped else f"does not install: {error}"
                self._environments[engine] = reason
        return self._environments[engine]

    def _run_there(self, python: Path, scratch: Path, batch: Batch, setup: Setup) -> int:
        request, link = scratch / "request.json", scratch / "lent"
        request.write_text(as_json([batch, setup]))
        # A folder with lowtide alone in it: our site-packages would bring our engine along.
        link.mkdir()
        (link / "lowtide").symlink_to(PACKAGE)
        path = os.pathsep.join(filter(None, [str(link), os.environ.get("PYTHONPATH")]))
        env = {**os.environ, "PYTHONPATH": path, "PYTHONUTF8": "1"}
        tree = Tree.start(
            [str(python), "-P", "-m", "lowtide.tools.compare.trial_process", str(request)],
            env,
            None,
        )
        try:
            while not tree.poll() and not self._command_runs.interrupts.received:
                select.select([tree.to_reaper.socket], [], [], _INTERRUPT_POLL)
        finally:
            ending = tree.kill()
        return ending.code

    def _adopt(self, journal: Path, batch: Batch, setup: Setup, compared: Compared) -> Run:
        first, rest = journal.read_text().split("\n", 1)
        theirs, ours = events.decode(first.encode()), self._command_runs.header(batch, setup)
        assert isinstance(theirs, events.Header)
        place = {name: getattr(ours, name) for name in ("series", "planned_runs", "position")}
        header = replace(theirs, compared=compared, **place)
        path = self._command_runs.next_journal(header)
        if any(case.attempts for case in read_run(journal).cases.values()):
            self._command_runs.out.commit()
            path = self._command_runs.journals[-1]
        for number, log in enumerate(sorted(journal.parents[1].glob("logs/*"))):
            with closing(self._command_runs.new_log(f"-{number}")) as new:
                copy = shutil.copyfile(log, new.path)
            # A message may point to the log, and the folder that it was in is about to go.
            rest = rest.replace(json.dumps(str(log))[1:-1], json.dumps(str(copy))[1:-1])
        path.write_text(events.encode(header) + rest)
        return read_run(path)

    def _failed(self, batch: Batch, setup: Setup, compared: Compared, reason: str) -> Run:
        with self._command_runs.journal(
            self._command_runs.header(batch, setup, compared=compared)
        ) as journal:
            journal.write(events.Problem(Exit.USAGE, reason))
            self._command_runs.finish(journal, None, 0.0)
        return read_run(self._command_runs.journals[-1])
