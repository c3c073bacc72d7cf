"""`lowtide profile`."""

from dataclasses import replace

from lowtide.config.errors import Exit
from lowtide.steps.batches import make_specs
from lowtide.steps.execution import execute_specs, read_gate
from lowtide.steps.request import Request


def main(request: Request) -> Exit:
    out = request.open_out_folder()
    setup = request.budgeted()
    setup = replace(setup, mode="profile", probes=[*setup.probes, "profile"])
    specs = make_specs(request, setup)
    return execute_specs(request, out, specs, read_gate(request, specs))
