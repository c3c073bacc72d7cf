"""`lowtide compare`."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import product

from lowtide.cli.execution import execute
from lowtide.cli.options import Arguments, Parser
from lowtide.cli.reproduce import unaided_setup
from lowtide.cli.run import budgeted_setup
from lowtide.cli.selection import select_batches
from lowtide.compare import bisection, environments
from lowtide.compare.environments import parse_engine
from lowtide.compare.trials import Trials
from lowtide.engines.keys import engine_of_country
from lowtide.errors import Exit, InputError
from lowtide.plan.batch import Batch
from lowtide.quantities import parse_count, parse_size, show_size
from lowtide.run.budget import default_budget
from lowtide.run.series import Series
from lowtide.runners import RUNNERS


def main(parser: Parser, words: Sequence[str]) -> Exit:
    parser.add_cases()
    parser.add_out()
    parser.add_limits("the cap on every run (default: what this machine has)")
    add = parser.add_argument
    add("--engine", action="append", help="a version, a git URL with @REF or a folder; may repeat")
    text = "the country or another requirement to install (default: the country as it is here)"
    add("--install", action="append", metavar="REQUIREMENT", help=text)
    add("--only", choices=("unaided", "lowtide"), help="run each engine one way rather than both")
    parser.value("--repeat", "N", parse_count, "how many times to make each run", default=1)
    add("--bisect", nargs=2, metavar=("GOOD", "BAD"), help="find the first release past --peak")
    parser.value("--peak", "SIZE", parse_size, "the unaided peak that --bisect looks for")
    arguments = parser.read(words)
    if bool(arguments.engine) == bool(arguments.bisect):
        raise InputError("give either --engine, once for each engine, or --bisect GOOD BAD")
    if bool(arguments.bisect) != bool(arguments.peak):
        raise InputError("--bisect and --peak go together")

    batches = select_batches(arguments)
    packages = {engine_of_country(batch.country) for batch in batches}
    if len(packages) > 1:
        raise InputError("these batches run on different engines: choose some with --batch")
    requirements = arguments.install or [
        requirement
        for country in dict.fromkeys(batch.country for batch in batches)
        for requirement in environments.country_requirements(country, arguments.settings.folder)
    ]
    environments.uv("--version")
    compare = _bisect if arguments.bisect else _compare
    return compare(arguments, batches, packages.pop(), requirements)


def _compare(
    arguments: Arguments, batches: list[Batch], package: str, requirements: list[str]
) -> Exit:
    engines = [parse_engine(text, package) for text in dict.fromkeys(arguments.engine)]
    unaided = unaided_setup(arguments)
    budget = arguments.memory or min(RUNNERS[unaided.runner].memory, default_budget())
    aided = replace(budgeted_setup(arguments, budget), hash_seed=unaided.hash_seed)
    ways = {"unaided": unaided, "lowtide": aided}
    setups = [setup for name, setup in ways.items() if arguments.only in (None, name)]
    # Repeats are the outer loop, so that a drift in the machine's speed touches every engine.
    cells = list(product(range(1, arguments.repeat + 1), batches, setups, engines))

    def work(series: Series) -> None:
        trials = Trials(series, requirements)
        for repeat, batch, setup, engine in cells:
            if not series.interrupts.received:
                trials.run(engine, batch, setup, repeat=repeat)

    return execute(arguments, len(cells), work)


def _bisect(
    arguments: Arguments, batches: list[Batch], package: str, requirements: list[str]
) -> Exit:
    releases = bisection.between(
        environments.releases(package.replace("_", "-")), *arguments.bisect
    )
    # Capped at the peak in question: a release that reaches it has already given its answer.
    setup = replace(unaided_setup(arguments), memory=arguments.peak)

    def work(series: Series) -> None:
        trials = Trials(series, requirements)

        def crosses(version: str) -> bool | None:
            for batch in batches:
                runs = [
                    trials.run(
                        parse_engine(version, package), batch, setup, repeat=n, bisecting=True
                    )
                    for n in range(1, arguments.repeat + 1)
                    if not series.interrupts.received
                ]
                if runs and statistics.median(run.peak_bytes for run in runs) > arguments.peak:
                    return True
                if not runs or not any(run.is_complete for run in runs):
                    return None
            return False

        conclusion = bisection.bisect(releases, crosses, show_size(arguments.peak))
        if not series.interrupts.received:
            series.append("conclusion", **asdict(conclusion))

    return execute(arguments, 1, work)
