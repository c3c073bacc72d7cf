"""The options that several commands share, and their defaults from the settings."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from lowtide import folder, quantities
from lowtide.errors import InputError
from lowtide.job import DEFAULT_CASE_TIMEOUT, Mode, Setup
from lowtide.plan.shards import parse_shard
from lowtide.report.gate import Gate
from lowtide.report.past import read_past
from lowtide.run.provenance import choose_hash_seed
from lowtide.runners import DEFAULT_RUNNER, RUNNERS, parse_runner
from lowtide.settings import load_settings

Arguments = argparse.Namespace


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str) -> None:
        # An abbreviation that works today would break when a later release adds an option.
        super().__init__(prog=f"lowtide {command}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")

    def value(
        self, flag: str, name: str, parse: Callable[[str], Any], text: str, **more: Any
    ) -> None:
        def convert(given: str) -> Any:
            try:
                return parse(given)
            except InputError as error:
                raise argparse.ArgumentTypeError(str(error)) from None

        self.add_argument(flag, metavar=name, type=convert, help=text, **more)

    def switch(self, flag: str, text: str) -> None:
        self.add_argument(flag, action="store_true", help=text)

    def read(self, words: Sequence[str]) -> Arguments:
        arguments = self.parse_intermixed_args(words)
        arguments.settings = load_settings(getattr(arguments, "config", None))
        return arguments

    def add_config(self) -> None:
        self.value("--config", "FILE", Path, "the TOML file that holds [tool.lowtide]")

    def add_cases(self) -> None:
        add = self.add_argument
        add("paths", nargs="*", metavar="PATH", help="a folder, a file or FILE::INDEX")
        add("-c", "--country-package", metavar="PACKAGE", help="the country to load")
        add(
            "--batch", action="append", metavar="NAME", help="a batch from the settings; may repeat"
        )
        self.add_config()
        self.value(
            "--rootdir", "DIR", Path, "pytest's root, where its settings and conftests start"
        )
        for short, long, text in (
            ("-e", "--extensions", "extensions to load into the baseline"),
            ("-r", "--reforms", "reforms to apply to the baseline"),
            ("-o", "--only-variables", "check only these output variables"),
            ("-i", "--ignore-variables", "do not check these output variables"),
        ):
            add(short, long, nargs="*", metavar="NAME", help=text)
        text = "only YAML cases with this in their name or file name, or as a keyword"
        add("-n", "--name_filter", "--name-filter", metavar="TEXT", help=text)
        add("-v", "--verbose", action="store_true", help="print each case's computation log")

    def add_out(self, default: str | None = folder.DEFAULT) -> None:
        self.value("--out", "DIR", Path, "where results go", default=default)

    def add_limits(self, memory: str) -> None:
        self.value("--memory", "SIZE", quantities.parse_size, memory)
        self.value(
            "--reserve", "SIZE", quantities.parse_size, "memory to leave free on this machine"
        )
        self.value("--runner", "NAME", parse_runner, f"one of {', '.join(RUNNERS)}")
        self.value("--case-timeout", "SECONDS", quantities.parse_seconds, "when a case has hung")

    def add_cache_size(self) -> None:
        # In a tuple, because None already means unbounded.
        text = "how many reform systems stay in memory: a whole number or 'unbounded'"
        self.value("--reform-cache-size", "N", lambda n: (quantities.parse_cache_size(n),), text)

    def add_cache_sizes(self) -> None:
        text = "a comma list of whole numbers and 'unbounded'"
        self.value("--reform-cache-size", "LIST", quantities.parse_cache_sizes, text)

    def add_shard(self) -> None:
        self.value("--shard", "I/N", parse_shard, "only shard I of N, counting from 1")
        self.value("--durations", "DIR", Path, "earlier results to balance the shards by")

    def add_gate(self) -> None:
        self.value("--baseline", "DIR", Path, "earlier results to compare with")
        for what in ("peak", "cpu"):
            text = f"fail if {what} has grown more than this since the baseline"
            self.value(f"--max-{what}-growth", "PERCENT", quantities.parse_percent, text)
        text = "fail if a peak leaves less than this of the runner's memory"
        self.value("--min-headroom", "SIZE", quantities.parse_size, text)


def chosen(arguments: Arguments, name: str, default: Any = None) -> Any:
    """The flag of that name, or else the setting, or else the default."""
    given = getattr(arguments, name.replace("-", "_"), None)
    return arguments.settings.values.get(name, default) if given is None else given


def cache_sizes(arguments: Arguments) -> Sequence[quantities.CacheSize]:
    default = (0, quantities.DEFAULT_CACHE_SIZE, None)
    return tuple(arguments.reform_cache_size or chosen(arguments, "reform-cache-sizes", default))


def cache_size(arguments: Arguments) -> quantities.CacheSize:
    default = (quantities.DEFAULT_CACHE_SIZE,)
    sizes: Sequence[quantities.CacheSize] = chosen(arguments, "reform-cache-size", default)
    return sizes[0]


def base_setup(arguments: Arguments, mode: Mode) -> Setup:
    return Setup(
        mode,
        memory=arguments.memory,
        reserve=arguments.reserve,
        runner=chosen(arguments, "runner", DEFAULT_RUNNER),
        case_timeout=chosen(arguments, "case-timeout", DEFAULT_CASE_TIMEOUT),
        hash_seed=choose_hash_seed(),
    )


def read_gate(arguments: Arguments) -> Gate:
    if not hasattr(arguments, "baseline"):
        return Gate()
    limits = (arguments.max_peak_growth, arguments.max_cpu_growth)
    if arguments.baseline is None and limits != (None, None):
        raise InputError("a limit on growth needs --baseline, the results to grow from")
    return Gate(
        read_past(arguments.baseline) if arguments.baseline else [],
        chosen(arguments, "max-peak-growth"),
        chosen(arguments, "max-cpu-growth"),
        chosen(arguments, "min-headroom"),
    )
