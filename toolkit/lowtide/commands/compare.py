"""`lowtide compare`."""

import statistics
from dataclasses import replace
from itertools import product

from lowtide.config.errors import Exit, InputError
from lowtide.config.quantities import show_size
from lowtide.config.runners import runner_named
from lowtide.plan.batch import Batch
from lowtide.plan.keys import engine_of_country
from lowtide.process.machine import available_memory
from lowtide.results.events import Compared
from lowtide.run.command_runs import CommandRuns
from lowtide.steps.batches import choose_batches
from lowtide.steps.compare import bisection, environments
from lowtide.steps.compare.environments import parse_engine
from lowtide.steps.compare.trials import Trials
from lowtide.steps.execution import execute
from lowtide.steps.request import Request


def main(request: Request) -> Exit:
    if bool(request.engine) == bool(request.bisect):
        raise InputError("give either --engine, once for each engine, or --bisect GOOD BAD")
    if bool(request.bisect) != bool(request.peak):
        raise InputError("--bisect and --peak go together")

    batches = choose_batches(request)
    packages = {engine_of_country(batch.country) for batch in batches}
    if len(packages) > 1:
        raise InputError("these batches run on different engines: choose some with --batch")
    requirements = request.install or [
        requirement
        for country in dict.fromkeys(batch.country for batch in batches)
        for requirement in environments.country_requirements(country, request.settings.folder)
    ]
    environments.uv("--version")
    compare = _bisect if request.bisect else _compare
    return compare(request, batches, packages.pop(), requirements)


def _compare(request: Request, batches: list[Batch], package: str, requirements: list[str]) -> Exit:
    engines = [parse_engine(text, package) for text in dict.fromkeys(request.engine or ())]
    unaided = request.unaided()
    budget = request.memory or min(
        runner_named(unaided.runner, available_memory()).memory, request.default_budget()
    )
    aided = replace(request.budgeted(budget), hash_seed=unaided.hash_seed, runner=unaided.runner)
    ways = {"unaided": unaided, "lowtide": aided}
    setups = [setup for name, setup in ways.items() if request.only in (None, name)]
    # Repeats are the outer loop, so that a drift in the machine's speed touches every engine.
    cells = list(product(range(1, request.repeat + 1), batches, setups, engines))

    def work(command_runs: CommandRuns) -> None:
        trials = Trials(command_runs, requirements)
        for repeat, batch, setup, engine in cells:
            if not command_runs.interrupts.received:
                trials.run(engine, batch, setup, Compared(engine.label, repeat))

    return execute(request, request.open_out_folder_for_check("compare"), len(cells), work)


def _bisect(request: Request, batches: list[Batch], package: str, requirements: list[str]) -> Exit:
    request.refuse("with --bisect, whose runs are unaided and capped at --peak", "memory", "only")
    (good, bad), peak = request.bisect or ["", ""], request.peak or 0
    releases = bisection.between(environments.releases(package.replace("_", "-")), good, bad)
    # Capped at the peak in question: a release that reaches it has already given its answer.
    setup = replace(request.unaided(), memory=peak)

    def work(command_runs: CommandRuns) -> None:
        trials = Trials(command_runs, requirements)

        def crosses(version: str) -> bool | None:
            for batch in batches:
                runs = [
                    trials.run(
                        parse_engine(version, package),
                        batch,
                        setup,
                        Compared(version, n, bisecting=True),
                    )
                    for n in range(1, request.repeat + 1)
                    if not command_runs.interrupts.received
                ]
                if runs and statistics.median(run.peak_bytes for run in runs) > peak:
                    return True
                if not runs or not any(run.is_complete for run in runs):
                    return None
            return False

        conclusion = bisection.bisect(releases, crosses, show_size(peak))
        if not command_runs.interrupts.received:
            command_runs.append(conclusion)

    return execute(request, request.open_out_folder_for_check("compare"), 1, work)
