"""`lowtide sweep`."""

from dataclasses import replace

from lowtide.config.errors import Exit
from lowtide.workflows.execution import execute_orders, read_gate
from lowtide.workflows.request import Request
from lowtide.workflows.selection import select_orders


def main(request: Request) -> Exit:
    out = request.open_out_folder()
    setup = replace(request.measuring("sweep"), pdb=request.pdb)
    setups = [replace(setup, reform_cache_size=size) for size in request.cache_sizes()]
    orders = select_orders(request, *setups)
    return execute_orders(request, out, orders, read_gate(request, orders))
