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
    if not request.out:
        scratch = request.resources.enter_context(tempfile.TemporaryDirectory(prefix="lowtide-"))
        request.out, request.is_out_temporary = Path(scratch), True
    out = request.open_out_folder()
    setup = replace(request.budgeted(), mode="affected", only_selects=True, workers=1)
    orders = earlier.with_records(select_orders(request, setup), request)
    return execute_orders(request, out, orders)
