"""`lowtide affected`."""

from dataclasses import replace

from lowtide.config.errors import Exit, InputError
from lowtide.config.scratch import scratch_folder
from lowtide.steps import previous
from lowtide.steps.batches import make_specs
from lowtide.steps.execution import execute_specs
from lowtide.steps.request import Request


def main(request: Request) -> Exit:
    assert request.affected_since
    if request.out and request.out.resolve() == request.affected_since.resolve():
        raise InputError("--out would replace the record with a run of no case: choose another")
    if not request.out:
        scratch = request.resources.enter_context(scratch_folder())
        request.out, request.is_out_temporary = scratch / "results", True
    out = request.open_out_folder()
    setup = replace(request.budgeted(), mode="affected").with_run(only_selects=True, workers=1)
    specs = previous.with_records(make_specs(request, setup), request)
    return execute_specs(request, out, specs)
