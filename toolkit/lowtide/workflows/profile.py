"""`lowtide profile`."""

from dataclasses import replace

from lowtide.config.errors import Exit
from lowtide.workflows.execution import execute_orders, read_gate
from lowtide.workflows.request import Request
from lowtide.workflows.selection import select_orders


def main(request: Request) -> Exit:
    out = request.open_out_folder()
    setup = request.budgeted()
    setup = replace(setup, mode="profile", probes=[*setup.probes, "profile"])
    orders = select_orders(request, setup)
    return execute_orders(request, out, orders, read_gate(request, orders))
