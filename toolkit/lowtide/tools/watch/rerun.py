"""One of the watch's own runs: `python -m lowtide.tools.watch.rerun DESCRIPTOR`.

It borrows the country as any command does. In a process of its own it can be cancelled at once.
"""

import socket
import sys
from dataclasses import replace

from lowtide.core.config.errors import InputError
from lowtide.core.config.scratch import scratch_folder
from lowtide.core.config.text import one_line
from lowtide.core.plan.batch import CaseId
from lowtide.core.plan.planner import make_plan
from lowtide.core.process.process_tree import Interrupts
from lowtide.core.protocol.channel import Channel
from lowtide.core.report.failures import cause_lines
from lowtide.core.results import events
from lowtide.core.results.folder import OutFolder
from lowtide.core.results.model import FINE
from lowtide.core.results.reader import read_run
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.spec import RunSpec
from lowtide.tools.watch.messages import Outcome, Planned, Rerun, RerunEnded, Seen, Used


class _Outcomes:
    """Passes each outcome on as soon as the journal has it."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._cases: dict[str, events.CollectedCase] = {}
        self._functions: dict[str, list[str]] = {}

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Header():
                found = (events.CollectedCase.at(*row) for row in event.entries)
                self._cases |= {each.id: each for each in found}
            case events.Manifest() | events.Collected():
                self._cases |= {each.id: each for each in event.added}
            case Seen():
                self._functions[event.case] = event.functions
                if event.inputs or event.written:
                    self._channel.send(Used(event.inputs, event.written))
            case events.End():
                self.send(event)

    def send(self, end: events.End) -> None:
        _, path, index, line, name = self._cases.get(end.case) or events.CollectedCase.at(
            CaseId.parse(end.case).path, None
        )
        failure = []
        if end.outcome not in FINE:
            failure = (
                cause_lines(end.cause) if end.cause else [one_line(end.message or end.outcome)]
            )
        entry, ran = path if index is None else end.case, self._functions.pop(end.case, [])
        self._channel.send(Outcome(end.case, entry, path, f"{path}:{line}", name, failure, ran))


def _rerun(request: Rerun, channel: Channel) -> RerunEnded:
    spec = RunSpec.of_whole(make_plan(request.batch), request.setup)
    if skipped := set(request.skipped):
        spec = spec.only([entry for entry in spec.plan.entries if entry.id not in skipped])
    files = {name: str(path) for name, path in spec.plan.files.items()}
    channel.send(Planned(files, [entry.id for entry in spec.plan.entries]))
    if not spec.plan.entries:
        return RerunEnded([])
    outcomes = _Outcomes(channel)
    with scratch_folder() as scratch, OutFolder(scratch / "results") as out:
        runs = CommandRuns(out, 1, Interrupts(), outcomes)
        runs.run_all([replace(spec, first=request.first)])
        run = read_run(runs.journals[0])
    # A failed teardown, or a run that was cut short, changes outcomes after they were sent.
    for case in (case for case in run.cases.values() if case.is_bad):
        outcomes.send(case)
    return RerunEnded(
        [problem.reason or problem.text for problem in run.all_problems()],
        [case.id for case in run.cases.values() if case.changed_shared],
        bool(run.session_wide or (run.manifest and run.manifest.max_warnings is not None)),
    )


def main(descriptor: str) -> None:
    channel = Channel(socket.socket(fileno=int(descriptor)))
    if isinstance(request := channel.receive(), Rerun):
        try:
            channel.send(_rerun(request, channel))
        except InputError as error:
            channel.send(RerunEnded([str(error)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
