"""One run inside another environment: `python -m lowtide.compare.trial REQUEST_FILE`."""

import json
import sys
from pathlib import Path

from lowtide.errors import InputError
from lowtide.folder import OutFolder
from lowtide.job import Setup, batch_from_json
from lowtide.plan.census import make_plan
from lowtide.plan.shards import split
from lowtide.run.interrupts import Interrupts
from lowtide.run.progress import Display
from lowtide.run.series import Order, Series


def main(request_file: Path) -> None:
    request = json.loads(request_file.read_text())
    try:
        plan = make_plan(batch_from_json(request["batch"]))
    except InputError as error:
        request_file.with_name("refusal").write_text(str(error))
        return
    order = Order(plan, split(plan.entries, 1, {})[0], Setup.from_json(request["setup"]))
    with Interrupts() as interrupts:
        Series(OutFolder(request_file.with_name("out")), 1, interrupts, Display()).run(order)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
