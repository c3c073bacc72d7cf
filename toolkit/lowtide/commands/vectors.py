"""`lowtide vectors`."""

from dataclasses import replace

from lowtide.config.errors import Exit
from lowtide.run.command_runs import CommandRuns
from lowtide.steps.batches import make_specs
from lowtide.steps.execution import execute
from lowtide.steps.findings import read_known_findings
from lowtide.steps.request import Request


def main(request: Request) -> Exit:
    known = read_known_findings(request)
    out = request.open_out_folder_for_check("vectors")
    setup = replace(request.budgeted(), mode="vectors", probes=["vectors"]).with_run(
        fail_on_changed_shared=False, vectors_ignore=request.chosen("vectors-ignore", ())
    )
    specs = make_specs(request, setup, only_yaml=True)

    def work(command_runs: CommandRuns) -> None:
        command_runs.run_all(specs)
        if known and command_runs.journals:
            command_runs.append(known)

    return execute(request, out, len(specs), work)
