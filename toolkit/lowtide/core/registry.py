"""The table of commands. It holds only names, so each command is imported when it is needed."""

import importlib
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from lowtide.core.command.definition import Command


class Entry(NamedTuple):
    module: str
    """The module under `lowtide` that has the command's `COMMAND`."""
    group: str
    summary: str


_DAILY, _LEARN = "Every day", "Learn more from the cases that you have"
_CI, _COSTS = "Set up CI", "Find where the memory and the time go"

# fmt: off
COMMANDS = {
    "run": Entry("tools.run.command", _DAILY, "run a suite, or some of its files, inside a memory budget"),
    "watch": Entry("tools.watch.command", _DAILY, "keep the country loaded, and rerun cases when files are saved"),
    "affected": Entry("tools.affected", _DAILY, "list the cases that a change can affect, without running them"),
    "explain": Entry("checks.explain.command", _DAILY, "show how a case's outputs came about, or why they changed"),
    "update": Entry("checks.update.command", _DAILY, "rewrite the expected values of failing cases"),
    "review": Entry("checks.review.command", _DAILY, "show what a change does to the model and to its results"),
    "lint": Entry("checks.lint.command", _LEARN, "find cases that check less than they seem to"),
    "vectors": Entry("checks.vectors.command", _LEARN, "find formulas that are right for one household and wrong for many"),
    "untested": Entry("checks.untested.command", _LEARN, "list the formulas and parameters that no case exercises"),
    "init": Entry("tools.init.command", _CI, "write the settings and a GitHub workflow for a country"),
    "plan": Entry("tools.plan", _CI, "count the cases and their reforms, without running them"),
    "report": Entry("tools.report", _CI, "merge the results of shards, and write the reports again"),
    "profile": Entry("checks.profile.command", _COSTS, "give the time and the memory of each variable"),
    "reproduce": Entry("tools.reproduce.command", _COSTS, "run the engine's own runner, or any command, under a memory cap"),
    "leaks": Entry("checks.leaks.command", _COSTS, "check that no case leaves its simulation in memory"),
    "sweep": Entry("tools.sweep.command", _COSTS, "compare peak memory at several sizes of the reform cache"),
    "compare": Entry("tools.compare.command", _COSTS, "compare peak memory and time between versions of the engine"),
}
# fmt: on

# The commands that reports recommend for a failed case, and for memory that was not freed.
AFTER_A_FAILURE, AFTER_RETENTION = "explain", "leaks"
# The command for someone who gives --affected-since a git revision.
FOR_A_REVISION = "review"
# The command that keeps a country loaded for the others.
LENDER = "watch"
# The commands that report on runs under a chosen engine, and on runs of the engine's own runner.
FOR_CHOSEN_ENGINES, FOR_UNAIDED_RUNS = "compare", "reproduce"


def load(name: str) -> "Command":
    command: Command = importlib.import_module(f"lowtide.{COMMANDS[name].module}").COMMAND
    return command


def find(name: str) -> "Command | None":
    """Return the command that a journal names, or None if this release has no such command."""
    return load(name) if name in COMMANDS else None


def load_all() -> "list[Command]":
    return [load(name) for name in COMMANDS]
