"""`lowtide update`."""

from dataclasses import replace

from lowtide.config.errors import Exit
from lowtide.plan.batch import Layout
from lowtide.results import events
from lowtide.results.reader import read_run
from lowtide.run.command_runs import CommandRuns
from lowtide.steps.batches import make_specs
from lowtide.steps.execution import execute
from lowtide.steps.request import Request
from lowtide.steps.update.proposal import Proposal


def main(request: Request) -> Exit:
    out = request.open_out_folder_for_check("update")
    setup = request.budgeted()
    setup = replace(setup, mode="update", probes=[*setup.probes, "update"])
    specs = make_specs(request, setup, only_yaml=True)
    protected = Layout([str(request.settings.folder)], request.chosen("update-protect", ()))

    def work(command_runs: CommandRuns) -> None:
        command_runs.run_all(specs)
        if command_runs.interrupts.received:
            return
        runs = list(zip(specs, map(read_run, command_runs.journals), strict=True))
        proposal = Proposal(runs, protected)
        proposal.confirm(command_runs)
        if command_runs.interrupts.received:
            return
        if request.write:
            proposal.write()
        for position, (spec, run) in enumerate(runs):
            if fixed := proposal.fixed(spec, run):
                command_runs.append(events.Fixed(fixed), position)
        command_runs.append(proposal.event())

    return execute(request, out, len(specs), work)
