"""One run inside another environment: `python -m lowtide.steps.compare.trial REQUEST_FILE`."""

import json
import sys
from pathlib import Path

import msgspec

from lowtide.config.errors import InputError
from lowtide.config.setup import Setup
from lowtide.plan.batch import Batch
from lowtide.plan.planner import make_plan
from lowtide.plan.shards import split
from lowtide.plan.sources import find_sources
from lowtide.process.interrupts import Interrupts
from lowtide.report.progress import Display
from lowtide.results.folder import OutFolder
from lowtide.run.command_runs import CommandRuns
from lowtide.run.spec import RunSpec


def main(request_file: Path) -> None:
    batch, setup = msgspec.convert(json.loads(request_file.read_text()), tuple[Batch, Setup])
    try:
        plan = make_plan(batch)
    except InputError as error:
        request_file.with_name("refusal").write_text(str(error))
        return
    spec = RunSpec(plan, split(plan.entries, 1, {})[0], setup, find_sources(plan))
    with Interrupts() as interrupts, OutFolder(request_file.with_name("out")) as out:
        CommandRuns(out, 1, interrupts, Display()).run(spec)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
