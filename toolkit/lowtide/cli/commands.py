"""The table of commands. It holds only names, so each command is imported when it is needed."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from lowtide.core.command.request import Command
    from lowtide.core.results.events import Header, Standalone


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
    "sweep": Entry("tools.sweep", _COSTS, "compare peak memory at several sizes of the reform cache"),
    "compare": Entry("tools.compare.command", _COSTS, "compare peak memory and time between versions of the engine"),
}
# fmt: on


class Commands:
    """What the core may ask about the commands."""

    def load(self, name: str) -> "Command":
        command: Command = importlib.import_module(f"lowtide.{COMMANDS[name].module}").COMMAND
        return command

    def load_all(self) -> "list[Command]":
        return [self.load(name) for name in COMMANDS]

    def settings(self) -> dict[str, Callable[[object], Any]]:
        return {key: check for each in self.load_all() for key, check in each.settings.items()}

    def behind(self, header: "Header | Standalone") -> "Command | None":
        """Return the command that answers for a journal, or None if this release lacks it."""
        from lowtide.core.results.events import Standalone

        if isinstance(header, Standalone):
            name = header.command
        elif header.compared:
            name = "compare"
        else:
            name = "reproduce" if header.setup.is_unaided else header.setup.mode
        return self.load(name) if name in COMMANDS else None
