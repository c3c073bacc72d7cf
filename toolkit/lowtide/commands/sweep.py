"""`lowtide sweep`."""

from dataclasses import replace

from lowtide.config.errors import Exit
from lowtide.steps.batches import make_specs
from lowtide.steps.execution import execute_specs, read_gate
from lowtide.steps.request import Request


def main(request: Request) -> Exit:
    out = request.open_out_folder()
    setup = replace(request.measuring("sweep"), pdb=request.pdb)
    setups = [replace(setup, reform_cache_size=size) for size in request.cache_sizes()]
    specs = make_specs(request, *setups)
    return execute_specs(request, out, specs, read_gate(request, specs))
