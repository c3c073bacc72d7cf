"""Parse a command's arguments."""

import argparse
import enum
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from lowtide.core.config.errors import InputError

# The engines accept any start of these that is unambiguous, and their users' scripts rely on it.
_ENGINE_FLAGS = (
    *("--country-package", "--extensions", "--reforms", "--name_filter", "--pdb", "--verbose"),
    *("--only-variables", "--ignore-variables", "--aggregate", "--max-depth", "--visualize"),
    *("--performance-graph", "--performance-tables"),
    *("--ignore-default", "--in-parallel", "--num-workers"),
)


class Group(enum.Enum):
    """The sections of `--help`, in order."""

    CASES = "what to run"
    OUTPUT = "output"
    REPEATING = "run only what is needed"
    OWN = "this command's own options"
    MEMORY = "memory and workers"
    CI = "shards and limits in CI"
    LOADING = "how the country and the tests are loaded"
    DEBUGGING = "debugging, as in the engine's own command"


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, example: str) -> None:
        example = f"lowtide {command} {example}".rstrip()
        # An abbreviation that works today would break when a later release adds an option.
        super().__init__(
            prog=f"lowtide {command}",
            usage=f"lowtide {command} [ARGUMENT ...] [OPTION ...]",
            description=f"{description[:1].upper()}{description[1:]}.\n\nexample:\n  {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        self.flags: set[str] = set()
        self._groups = {group: self.add_argument_group(group.value) for group in Group}
        self.group = Group.OWN
        """Where `--help` lists the options that are added next."""
        self.takes_a_command = False
        """Whether the words after `--` are another program's, and are given as `command`."""
        self.complete: Callable[[dict[str, Any]], dict[str, Any]] = dict
        """Fills in the arguments that follow from those that were given."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")

    def add(self, flags: str, text: str, **more: Any) -> None:
        self._groups[self.group].add_argument(*flags.split(), help=text, **more)
        self.flags.update(flags.split())

    def value(
        self, flags: str, name: str, parse: Callable[[str], Any], text: str, **more: Any
    ) -> None:
        def convert(given: str) -> Any:
            try:
                return parse(given)
            except InputError as error:
                raise argparse.ArgumentTypeError(str(error)) from None

        self.add(flags, text, metavar=name, type=convert, **more)

    def switch(self, flags: str, text: str) -> None:
        self.add(flags, text, action="store_true")

    def read(self, words: Sequence[str]) -> dict[str, Any]:
        given: dict[str, Any] = {}
        if self.takes_a_command and "--" in words:
            end = words.index("--")
            words, given["command"] = words[:end], list(words[end + 1 :])
        given |= vars(self.parse_intermixed_args(list(map(self._spelt_out, words))))
        return {name: value for name, value in given.items() if value != argparse.SUPPRESS}

    def _spelt_out(self, word: str) -> str:
        start, equals, value = word.partition("=")
        if not start.startswith("--") or start in self.flags:
            return word
        meant = [flag for flag in _ENGINE_FLAGS if flag.startswith(start) and flag in self.flags]
        return meant[0] + equals + value if len(meant) == 1 else word
