"""Make runs in the engines' environments, and bring their journals home."""

import json
import os
import select
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import lowtide
from lowtide.compare.environments import EngineChoice, InstallError, prepare
from lowtide.errors import Exit
from lowtide.job import Setup
from lowtide.plan.batch import Batch
from lowtide.report.model import Run, read_run
from lowtide.report.terminal import say
from lowtide.run.series import Series
from lowtide.run.tree import Tree, describe_death

_INTERRUPT_POLL = 0.2


class Trials:
    def __init__(self, series: Series, requirements: Sequence[str]) -> None:
        self._series = series
        self._requirements = requirements
        self._environments: dict[EngineChoice, Path | str] = {}
        """Each engine's Python, or why it has none."""

    def run(self, engine: EngineChoice, batch: Batch, setup: Setup, **labels: Any) -> Run:
        compared = {"engine": engine.label, **labels}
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
        request.write_text(json.dumps({"batch": asdict(batch), "setup": asdict(setup)}))
        # A folder with lowtide alone in it: our site-packages would bring our engine along.
        lent.mkdir()
        (lent / "lowtide").symlink_to(Path(lowtide.__file__).parent)
        path = os.pathsep.join(filter(None, [str(lent), os.environ.get("PYTHONPATH")]))
        env = {**os.environ, "PYTHONPATH": path, "PYTHONUTF8": "1"}
        tree = Tree([str(python), "-P", "-m", "lowtide.compare.trial", str(request)], env, None)
        try:
            while not tree.poll() and not self._series.interrupts.received:
                select.select([tree.lifeline.socket], [], [], _INTERRUPT_POLL)
        finally:
            ending = tree.kill()
        return ending.code

    def _adopt(self, journal: Path, batch: Batch, setup: Setup, compared: dict[str, Any]) -> Run:
        place, stem, path = self._series.next_journal(batch, setup)
        with journal.open() as source, path.open("w") as copy:
            header = json.loads(source.readline())
            copy.write(json.dumps({**header, **place, "compared": compared}) + "\n")
            shutil.copyfileobj(source, copy)
        for number, log in enumerate(sorted(journal.parents[1].glob("logs/*"))):
            shutil.copyfile(log, self._series.out.claim(f"logs/{stem}-{number}.log"))
        return read_run(path)

    def _failed(self, batch: Batch, setup: Setup, compared: dict[str, Any], reason: str) -> Run:
        with self._series.journal(batch, setup, compared=compared) as (journal, _):
            journal.write("problem", status=Exit.USAGE, text=reason, detail="")
            self._series.finish(journal, None, 0.0)
        return read_run(self._series.journals[-1])
