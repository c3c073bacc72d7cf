"""Make runs in the engines' environments, and bring their journals home."""

import json
import os
import select
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import replace

from lowtide.config.errors import Exit
from lowtide.config.origin import PACKAGE
from lowtide.config.setup import Setup
from lowtide.plan.batch import Batch
from lowtide.process.tree import Tree, describe_death
from lowtide.report.terminal import say
from lowtide.results import events
from lowtide.results.events import Compared
from lowtide.results.model import Run
from lowtide.results.reader import read_run
from lowtide.run.series import Series
from lowtide.workflows.compare.environments import EngineChoice, InstallError, prepare

_INTERRUPT_POLL = 0.2


class Trials:
    """Each environment is prepared once, and each run leaves one journal, even if it fails."""

    def __init__(self, series: Series, requirements: Sequence[str]) -> None:
        self._series = series
        self._requirements = requirements
        self._environments: dict[EngineChoice, Path | str] = {}
        """Each engine's Python, or why it has none."""

    def run(self, engine: EngineChoice, batch: Batch, setup: Setup, compared: Compared) -> Run:
        python = self._environment(engine)
        if isinstance(python, str):
            return self._failed(batch, setup, compared, python)
        say(f"lowtide: engine {engine.label}")
        with tempfile.TemporaryDirectory(prefix="lowtide-") as name:
            scratch = Path(name)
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
                was_stopped = self._series.interrupts.received
                reason = "interrupted" if was_stopped else f"does not install: {error}"
                self._environments[engine] = reason
        return self._environments[engine]

    def _run_there(self, python: Path, scratch: Path, batch: Batch, setup: Setup) -> int:
        request, lent = scratch / "request.json", scratch / "lent"
        request.write_text(json.dumps(to_builtins([batch, setup])))
        # A folder with lowtide alone in it: our site-packages would bring our engine along.
        lent.mkdir()
        (lent / "lowtide").symlink_to(PACKAGE)
        path = os.pathsep.join(filter(None, [str(lent), os.environ.get("PYTHONPATH")]))
        env = {**os.environ, "PYTHONPATH": path, "PYTHONUTF8": "1"}
        tree = Tree(
            [str(python), "-P", "-m", "lowtide.workflows.compare.trial", str(request)], env, None
        )
        try:
            while not tree.poll() and not self._series.interrupts.received:
                select.select([tree.lifeline.socket], [], [], _INTERRUPT_POLL)
        finally:
            ending = tree.kill()
        return ending.code

    def _adopt(self, journal: Path, batch: Batch, setup: Setup, compared: Compared) -> Run:
        first, rest = journal.read_text().split("\n", 1)
        theirs, ours = events.decode(first.encode()), self._series.header(batch, setup)
        assert isinstance(theirs, events.Header)
        place = {name: getattr(ours, name) for name in ("series", "planned_runs", "position")}
        header = replace(theirs, compared=compared, **place)
        path = self._series.next_journal(header)
        if any(case.attempts for case in read_run(journal).cases.values()):
            self._series.out.commit()
            path = self._series.journals[-1]
        for number, log in enumerate(sorted(journal.parents[1].glob("logs/*"))):
            copy = shutil.copyfile(log, self._series.new_log(f"-{number}"))
            # A message may point to the log, and the folder that it was in is about to go.
            rest = rest.replace(json.dumps(str(log))[1:-1], json.dumps(str(copy))[1:-1])
        path.write_text(events.encode(header) + rest)
        return read_run(path)

    def _failed(self, batch: Batch, setup: Setup, compared: Compared, reason: str) -> Run:
        with self._series.journal(self._series.header(batch, setup, compared=compared)) as journal:
            journal.write(events.Problem(Exit.USAGE, reason))
            self._series.finish(journal, None, 0.0)
        return read_run(self._series.journals[-1])
