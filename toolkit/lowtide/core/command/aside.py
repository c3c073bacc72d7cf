"""A further run that a command needs for its answer, and that is no part of its results."""

import pickle
from collections.abc import Mapping
from pathlib import Path

from lowtide.core.config.scratch import scratch_folder
from lowtide.core.protocol.messages import OTHER_OUTPUTS
from lowtide.core.results.folder import OutFolder
from lowtide.core.results.model import Run
from lowtide.core.results.reader import read_run
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.spec import RunSpec


def run_aside(
    command_runs: CommandRuns, spec: RunSpec, outputs: Mapping[str, tuple[str, int]]
) -> Run:
    """Make a run outside the results.

    `outputs` replaces a case's own with those of a text's case.
    """
    with scratch_folder() as scratch:
        Path(scratch, OTHER_OUTPUTS).write_bytes(pickle.dumps(outputs))
        return read_run(journal_aside(command_runs, spec, scratch))


def journal_aside(command_runs: CommandRuns, spec: RunSpec, scratch: Path) -> Path:
    """Make a run whose files all stay in `scratch`, and return its journal."""
    with OutFolder(scratch / "results") as out:
        aside = CommandRuns(out, 1, command_runs.interrupts, command_runs.listener)
        aside.run(spec, str(scratch))
        return aside.journals[-1]
