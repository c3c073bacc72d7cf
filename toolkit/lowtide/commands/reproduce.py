"""`lowtide reproduce`."""

from dataclasses import replace
from pathlib import Path

from lowtide.config.errors import Exit, InputError
from lowtide.config.runners import runner_named
from lowtide.config.setup import Setup
from lowtide.process.machine import available_memory
from lowtide.report import overview, terminal
from lowtide.results import folder, merge
from lowtide.run.command import meter_command
from lowtide.run.command_runs import CommandRuns
from lowtide.run.spec import RunSpec
from lowtide.steps import replay
from lowtide.steps.batches import make_specs
from lowtide.steps.execution import execute, execute_specs
from lowtide.steps.request import Request

_CHOOSING_CASES = (
    *("paths", "country_package", "rootdir", "extensions", "reforms"),
    *("only_variables", "ignore_variables", "name_filter", "verbose"),
)


def main(request: Request) -> Exit:
    setup = request.unaided()
    setup = replace(setup, memory=setup.memory or _memory_of(setup.runner))
    if request.command is not None:
        return _meter(request, request.command, setup)
    if request.replay:
        return _replay(request, request.replay, setup)
    out = request.open_out_folder_for_check("reproduce")
    return execute_specs(request, out, _with_verification(request, make_specs(request, setup)))


def _meter(request: Request, command: list[str], setup: Setup) -> Exit:
    if not command:
        raise InputError("`--` needs a command")
    unused = (*_CHOOSING_CASES, "batch", "verify", "replay", "case_timeout")
    request.refuse("on a command after `--`", *unused)
    out = request.open_out_folder_for_check("reproduce")
    return execute(
        request,
        out,
        1,
        lambda command_runs: meter_command(command_runs, command, setup, terminal.say),
    )


def _replay(request: Request, source: Path, asked: Setup) -> Exit:
    request.refuse("with --from, which takes its cases from the recorded run", *_CHOOSING_CASES)
    request.out = request.out or Path(folder.DEFAULT, "replay")
    if request.out.resolve() == source.resolve():
        raise InputError("--out would replace the results that --from replays: choose another")
    out = request.open_out_folder()
    runs = [r for r in merge.load([source]).runs if not request.batch or r.batch in request.batch]
    if not runs:
        raise InputError(f"{source} holds no run to replay")
    specs = [replay.spec_for(run, request.settings) for run in runs]
    specs = [replace(spec, setup=_as_asked(spec.setup, request, asked)) for spec in specs]
    differences = replay.differences(list(zip(runs, specs, strict=True)))
    terminal.show(overview.difference_blocks(differences))
    specs = _with_verification(request, specs)

    def work(command_runs: CommandRuns) -> None:
        command_runs.run_all(specs)
        if command_runs.journals:
            command_runs.append(differences)

    return execute(request, out, len(specs), work)


def _as_asked(recorded: Setup, request: Request, asked: Setup) -> Setup:
    return replace(
        recorded,
        reserve=asked.reserve,
        memory=asked.memory if request.memory or request.runner else recorded.memory,
        runner=request.runner or recorded.runner,
        case_timeout=request.case_timeout or recorded.case_timeout,
    )


def _with_verification(request: Request, specs: list[RunSpec]) -> list[RunSpec]:
    verifying = []
    for spec in specs if request.verify else ():
        setup = request.budgeted(spec.setup.memory or _memory_of(spec.setup.runner))
        setup = replace(setup, hash_seed=spec.setup.hash_seed, runner=spec.setup.runner)
        replayed = None if spec.replayed is None else ()
        verifying.append(replace(spec, setup=setup, verifies=True, replayed=replayed))
    return specs + verifying


def _memory_of(runner: str) -> int:
    return runner_named(runner, available_memory()).memory
