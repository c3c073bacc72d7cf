"""The options of `lowtide compare`, and the runs that they ask for."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from lowtide.core.command import options
from lowtide.core.command.batches import choose_batches
from lowtide.core.command.execution import execute
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config import quantities
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.quantities import runner_named, show_size
from lowtide.core.plan.batch import Batch
from lowtide.core.plan.keys import engine_of_country
from lowtide.core.process.machine import available_memory
from lowtide.core.results.events import Compared, Conclusion
from lowtide.core.run.command_runs import CommandRuns
from lowtide.tools.compare import environments, report
from lowtide.tools.compare.environments import parse_engine
from lowtide.tools.compare.trials import Trials


@dataclass(frozen=True)
class _Options:
    engine: list[str] | None = None
    install: list[str] | None = None
    only: str | None = None
    repeat: int = 1
    bisect: list[str] | None = None
    peak: int | None = None
    memory: int | None = None


def _add_arguments(parser: Parser) -> None:
    options.add_cases(parser)
    options.add_limits(parser, "the cap on every run (default: what this machine has)")
    parser.group = Group.OWN
    parser.add(
        "--engine", "a version, a git URL with @REF or a folder; may repeat", action="append"
    )
    text = "the country or another requirement to install (default: the country as it is here)"
    parser.add("--install", text, action="append", metavar="REQUIREMENT")
    parser.add("--only", "run each engine one way rather than both", choices=("unaided", "lowtide"))
    parser.value("--repeat", "N", quantities.parse_count, "how many times to make each run")
    parser.add("--bisect", "find the first release past --peak", nargs=2, metavar=("GOOD", "BAD"))
    parser.value(
        "--peak", "SIZE", quantities.parse_size, "the unaided peak that --bisect looks for"
    )


def _main(request: Request) -> Exit:
    asked = request.options(_Options)
    if bool(asked.engine) == bool(asked.bisect):
        raise InputError("give either --engine, once for each engine, or --bisect GOOD BAD")
    if bool(asked.bisect) != bool(asked.peak):
        raise InputError("--bisect and --peak go together")

    batches = choose_batches(request)
    packages = {engine_of_country(batch.country) for batch in batches}
    if len(packages) > 1:
        raise InputError("these batches run on different engines: choose some with --batch")
    requirements = asked.install or [
        requirement
        for country in dict.fromkeys(batch.country for batch in batches)
        for requirement in environments.country_requirements(country, request.settings.folder)
    ]
    environments.uv("--version")
    compare = _bisect if asked.bisect else _compare
    return compare(request, batches, packages.pop(), requirements)


def _compare(request: Request, batches: list[Batch], package: str, requirements: list[str]) -> Exit:
    asked = request.options(_Options)
    engines = [parse_engine(text, package) for text in dict.fromkeys(asked.engine or ())]
    unaided = request.unaided()
    budget = asked.memory or min(
        runner_named(unaided.runner, available_memory()).memory, request.default_budget()
    )
    aided = request.budgeted(budget).changed(
        load_cache=False, mode="run", hash_seed=unaided.hash_seed, runner=unaided.runner
    )
    ways = {"unaided": unaided, "lowtide": aided}
    setups = [setup for name, setup in ways.items() if asked.only in (None, name)]
    # Repeats are the outer loop, so that a drift in the machine's speed touches every engine.
    cells = list(product(range(1, asked.repeat + 1), batches, setups, engines))

    def work(command_runs: CommandRuns) -> None:
        trials = Trials(command_runs, requirements)
        for repeat, batch, setup, engine in cells:
            if not command_runs.interrupts.received:
                trials.run(engine, batch, setup, Compared(engine.label, repeat))

    return execute(request, request.open_out_folder(), len(cells), work)


def _bisect(request: Request, batches: list[Batch], package: str, requirements: list[str]) -> Exit:
    asked = request.options(_Options)
    request.refuse("with --bisect, whose runs are unaided and capped at --peak", "memory", "only")
    (good, bad), peak = asked.bisect or ["", ""], asked.peak or 0
    releases = between(environments.releases(package.replace("_", "-")), good, bad)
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
                    for n in range(1, asked.repeat + 1)
                    if not command_runs.interrupts.received
                ]
                if runs and statistics.median(run.peak_bytes for run in runs) > peak:
                    return True
                if not runs or not any(run.is_complete for run in runs):
                    return None
            return False

        conclusion = bisect(releases, crosses, show_size(peak))
        if not command_runs.interrupts.received:
            command_runs.append(conclusion)

    return execute(request, request.open_out_folder(), 1, work)


def between(releases: Sequence[str], good: str, bad: str) -> Sequence[str]:
    for version in (good, bad):
        if version not in releases:
            raise InputError(f"{version} is not a release that can be installed from the index")
    if releases.index(good) >= releases.index(bad):
        raise InputError(f"--bisect takes the older release first, and {good} is not before {bad}")
    return releases[releases.index(good) : releases.index(bad) + 1]


def bisect(releases: Sequence[str], crosses: Callable[[str], bool | None], peak: str) -> Conclusion:
    """Find the first release that crosses. One for which `crosses` gives None is stepped over."""
    for version, expected in ((releases[0], False), (releases[-1], True)):
        found = crosses(version)
        if found is not expected:
            what = {None: "could not be measured", True: f"crosses {peak} already"}
            text = f"Nothing to bisect: {version} {what.get(found, f'stays under {peak}')}."
            return Conclusion(Exit.USAGE, text)
    left = list(releases)
    while len(left) > 2:
        middle = len(left) // 2
        found = crosses(left[middle])
        if found is None:
            del left[middle]
        else:
            left = left[: middle + 1] if found else left[middle:]
    good, bad = left
    if skipped := releases[releases.index(good) + 1 : releases.index(bad)]:
        text = (
            f"The first release to cross {peak} is {bad}, or one of these, which could not be "
            f"measured: {', '.join(skipped)}."
        )
        return Conclusion(Exit.INCOMPLETE, text)
    return Conclusion(
        Exit.OK, f"The first release to cross {peak} is {bad}; {good} stays under.", bad
    )


COMMAND = Command("tests --engine 3.49.21 --engine 3.49.22", _add_arguments, _main, report.answer)
