"""A further run that a command needs for its answer, and that is no part of its results."""

import pickle
from collections.abc import Mapping
from pathlib import Path

from lowtide.config.scratch import scratch_folder
from lowtide.protocol.messages import OTHER_OUTPUTS
from lowtide.results.folder import OutFolder
from lowtide.results.model import Run
from lowtide.results.reader import read_run
from lowtide.run.command_runs import CommandRuns
from lowtide.run.spec import RunSpec


def run_aside(
    command_runs: CommandRuns, spec: RunSpec, outputs: Mapping[str, tuple[str, int]]
) -> Run:
    """`outputs` gives a case the `output` of another: the one at this index in this text."""
    with (
        scratch_folder() as scratch,
        OutFolder(Path(scratch, "results")) as out,
    ):
        Path(scratch, OTHER_OUTPUTS).write_bytes(pickle.dumps(outputs))
        aside = CommandRuns(out, 1, command_runs.interrupts, command_runs.listener)
        aside.run(spec, str(scratch))
        return read_run(aside.journals[-1])
