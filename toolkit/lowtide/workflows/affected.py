"""`lowtide affected`."""

import tempfile
from dataclasses import replace
from pathlib import Path

from lowtide.config.errors import Exit, InputError
from lowtide.workflows import earlier
from lowtide.workflows.execution import execute_orders
from lowtide.workflows.request import Request
from lowtide.workflows.selection import select_orders


def main(request: Request) -> Exit:
    assert request.affected_since
    if request.out and request.out.resolve() == request.affected_since.resolve():
        raise InputError("--out would replace the record with a run of no case: choose another")
    setup = replace(request.budgeted(), mode="affected", only_selects=True, workers=1)
    orders = earlier.with_records(select_orders(request, setup), request)
    if request.out:
        return execute_orders(request, orders)
    with tempfile.TemporaryDirectory(prefix="lowtide-") as scratch:
        return execute_orders(replace(request, out=Path(scratch), is_out_temporary=True), orders)
