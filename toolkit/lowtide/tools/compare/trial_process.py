"""The process that makes one run inside another engine's environment."""

import json
import sys
from pathlib import Path

import msgspec

from lowtide.core.config.errors import InputError
from lowtide.core.config.setup import Setup
from lowtide.core.plan.batch import Batch
from lowtide.core.plan.planner import make_plan
from lowtide.core.process.process_tree import Interrupts
from lowtide.core.report.progress import Display
from lowtide.core.results.folder import OutFolder
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.spec import RunSpec


def main(request_file: Path) -> None:
    batch, setup = msgspec.convert(json.loads(request_file.read_text()), tuple[Batch, Setup])
    try:
        plan = make_plan(batch)
    except InputError as error:
        request_file.with_name("refusal").write_text(str(error))
        return
    spec = RunSpec.of_whole(plan, setup)
    with Interrupts() as interrupts, OutFolder(request_file.with_name("out")) as out:
        CommandRuns(out, 1, interrupts, Display()).run_all([spec])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
