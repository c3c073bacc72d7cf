"""The options of `lowtide reproduce`, and its three ways of running."""

import os
import select
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from lowtide.core.command import options
from lowtide.core.command.batches import make_specs
from lowtide.core.command.execution import execute, execute_specs
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.quantities import runner_named, show_size
from lowtide.core.config.secrets import scrub
from lowtide.core.config.setup import Setup
from lowtide.core.plan.batch import Batch
from lowtide.core.process.machine import available_memory
from lowtide.core.process.process_tree import Tree, describe_death
from lowtide.core.process.watchdog import POLL_INTERVAL, Watchdog
from lowtide.core.protocol.messages import Ending
from lowtide.core.report import overview, terminal
from lowtide.core.results import folder, merge
from lowtide.core.results.events import Problem
from lowtide.core.results.journal import Journal
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.spec import RunSpec
from lowtide.tools.reproduce import diagnosis, replay

_CHOOSING_CASES = ("paths", "only_variables", "ignore_variables", "name_filter", "verbose")
_CHOOSING_CODE = ("country_package", "rootdir", "extensions", "reforms")


def _add_arguments(parser: Parser) -> None:
    parser.epilog = "In place of cases, give any command after `--` to measure it."
    parser.takes_a_command = True
    options.add_cases(parser)
    options.add_limits(parser, "the cap (default: the memory of --runner)")
    parser.group = Group.OWN
    parser.switch("--verify", "then run the command that fits, under the same cap")
    parser.value("--from", "DIR", Path, "replay the runs in this result folder", dest="replay")


def _main(request: Request) -> Exit:
    setup = request.unaided()
    setup = replace(setup, memory=setup.memory or _memory_of(setup.runner))
    if "command" in request.given:
        return _meter(request, request.given["command"], setup)
    if "replay" in request.given:
        return _replay(request, request.given["replay"], setup)
    out = request.open_out_folder()
    return execute_specs(request, out, _with_verification(request, make_specs(request, setup)))


def _meter(request: Request, command: list[str], setup: Setup) -> Exit:
    if not command:
        raise InputError("`--` needs a command")
    unused = (*_CHOOSING_CASES, *_CHOOSING_CODE, "batch", "verify", "replay", "case_timeout")
    request.refuse("on a command after `--`", *unused)
    out = request.open_out_folder()
    return execute(
        request,
        out,
        1,
        lambda command_runs: meter_command(command_runs, command, setup, terminal.say),
    )


def _replay(request: Request, source: Path, asked: Setup) -> Exit:
    request.commands.load_all()
    request.refuse("with --from, which takes its cases from the recorded run", *_CHOOSING_CASES)
    request.given.setdefault("out", Path(folder.DEFAULT, "replay"))
    if request.out_folder.resolve() == source.resolve():
        raise InputError("--out would replace the results that --from replays: choose another")
    out = request.open_out_folder()
    runs = [
        r
        for r in merge.load([source]).runs
        if not request.cases.batch or r.batch in request.cases.batch
    ]
    if not runs:
        raise InputError(f"{source} holds no run to replay")
    specs = [replay.spec_for(run, request, source.resolve()) for run in runs]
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
        memory=asked.memory if request.given.keys() & {"memory", "runner"} else recorded.memory,
        runner=request.given.get("runner", recorded.runner),
        case_timeout=request.given.get("case_timeout", recorded.case_timeout),
    )


def _with_verification(request: Request, specs: list[RunSpec]) -> list[RunSpec]:
    if "verify" not in request.given:
        return specs
    verifying = []
    for spec in specs:
        setup = request.budgeted(spec.setup.memory or _memory_of(spec.setup.runner))
        setup = setup.changed(load_cache=False)
        setup = replace(setup, mode="run", hash_seed=spec.setup.hash_seed, runner=spec.setup.runner)
        replayed = None if spec.replayed is None else ()
        verifying.append(replace(spec, setup=setup, verifies=True, replayed=replayed))
    return specs + verifying


def _memory_of(runner: str) -> int:
    return runner_named(runner, available_memory()).memory


def meter_command(
    command_runs: CommandRuns, command: Sequence[str], setup: Setup, say: Callable[[str], None]
) -> None:
    shown = scrub(shlex.join(command))
    batch = Batch(shown, (), "", os.getcwd())
    with command_runs.journal(command_runs.header(batch, setup, command=shown)) as journal:
        watchdog = Watchdog(journal.write, setup.reserve, count_self=False)
        log = command_runs.new_log()
        env, breach = {**os.environ, "PYTHONHASHSEED": str(setup.hash_seed)}, None
        tree = Tree.start(command, env, log.descriptor)
        try:
            while not (tree.poll() or breach or command_runs.interrupts.received):
                select.select([tree.to_reaper.socket], [], [], POLL_INTERVAL)
                breach = watchdog.check([tree], setup.memory)
                # In whole lines, so that none can pass for a workflow command.
                if lines := log.copy():
                    say(lines.removesuffix("\n"))
                if watchdog.total:
                    command_runs.out.commit()
        finally:
            ending = tree.kill()
        while lines := log.copy(is_last=True):
            say(lines.removesuffix("\n"))
        log.close()
        # The kernel's record covers a command that ended before the first poll.
        watchdog.note_peak(ending.largest_peak)
        if breach:
            journal.write(breach)
            _problem(journal, Exit.INCOMPLETE, f"stopped at {show_size(breach.bytes)}")
        elif not command_runs.interrupts.received:
            _summarise(journal, ending)
        command_runs.finish(journal, watchdog, ending.cpu_seconds)


def _summarise(journal: Journal, ending: Ending) -> None:
    if ending.error:
        _problem(journal, Exit.USAGE, ending.error)
    elif ending.code:
        status = Exit.FAILED if ending.code > 0 else Exit.INCOMPLETE
        _problem(journal, status, f"the command {describe_death(ending.code)}")


def _problem(journal: Journal, status: Exit, text: str) -> None:
    journal.write(Problem(status, text))


COMMAND = Command("tests --memory 4GiB", _add_arguments, _main, diagnosis.answer)
