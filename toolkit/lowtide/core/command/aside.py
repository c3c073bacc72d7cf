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
    with (
        scratch_folder() as scratch,
        OutFolder(Path(scratch, "results")) as out,
    ):
        Path(scratch, OTHER_OUTPUTS).write_bytes(pickle.dumps(outputs))
        aside = CommandRuns(out, 1, command_runs.interrupts, command_runs.listener)
        aside.run(spec, str(scratch))
        return read_run(aside.journals[-1])
