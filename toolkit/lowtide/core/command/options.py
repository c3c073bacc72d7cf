"""The groups of options that several commands take."""

from pathlib import Path

from lowtide.core.command.parser import Group, Parser
from lowtide.core.config import quantities
from lowtide.core.config.quantities import HOST, RUNNERS, parse_runner
from lowtide.core.plan.shards import parse_shard
from lowtide.core.results import folder


def add_config(parser: Parser) -> None:
    parser.group = Group.LOADING
    parser.value("--config", "FILE", Path, "the TOML file that holds [tool.lowtide]")


def add_output(parser: Parser) -> None:
    parser.group = Group.OUTPUT
    parser.switch("--details", "also print the tables that the reports hold")
    parser.switch("-q --quiet", "print only failures, findings and the last line")
    parser.switch("--json", "print results.json to standard output, and all else to standard error")
    parser.value("--out", "DIR", Path, f"where results go (default: {folder.DEFAULT})")


def add_files(parser: Parser) -> None:
    parser.group = Group.CASES
    parser.add("paths", "a folder, a file, FILE:LINE or FILE::INDEX", nargs="*", metavar="PATH")
    parser.add("-c --country-package", "the country to load", metavar="PACKAGE")
    parser.add("--batch", "a batch from the settings; may repeat", action="append", metavar="NAME")
    add_config(parser)
    add_output(parser)


def add_cases(parser: Parser) -> None:
    add_files(parser)
    parser.group = Group.LOADING
    parser.value("--rootdir", "DIR", Path, "pytest's root, where its settings and conftests start")
    for flags, text in (
        ("-e --extensions", "extensions to load into the baseline"),
        ("-r --reforms", "reforms to apply to the baseline"),
        ("-o --only-variables", "check only these output variables"),
        ("-i --ignore-variables", "do not check these output variables"),
    ):
        parser.add(flags, text, nargs="*", metavar="NAME")
    parser.group = Group.CASES
    text = "only YAML cases with this in their name or file name, or as a keyword"
    parser.add("-n --name_filter --name-filter", text, metavar="TEXT")
    parser.group = Group.DEBUGGING
    parser.switch("-v --verbose", "print each case's computation log")


def add_limits(parser: Parser, memory: str) -> None:
    parser.group = Group.MEMORY
    parser.value("--memory", "SIZE", quantities.parse_size, memory)
    parser.value("--reserve", "SIZE", quantities.parse_size, "memory to leave free on this machine")
    parser.value("--runner", "NAME", parse_runner, f"one of {', '.join(RUNNERS)} and {HOST}")
    parser.value("--case-timeout", "SECONDS", quantities.parse_seconds, "when a case has hung")


def add_cache_size(parser: Parser) -> None:
    parser.group = Group.MEMORY
    # In a tuple, because None already means unbounded.
    text = "how many reform systems stay in memory: a whole number or 'unbounded'"
    parser.value("--reform-cache-size", "N", lambda n: (quantities.parse_cache_size(n),), text)


def add_cache_sizes(parser: Parser) -> None:
    parser.group = Group.MEMORY
    text = "a comma list of whole numbers and 'unbounded'"
    parser.value("--reform-cache-size", "LIST", quantities.parse_cache_sizes, text)


def add_shards(parser: Parser) -> None:
    parser.group = Group.CI
    parser.value("--shard", "I/N", parse_shard, "only shard I of N, counting from 1")
    parser.value("--durations", "DIR", Path, "earlier results to balance the work by")


def add_gate(parser: Parser) -> None:
    parser.group = Group.CI
    parser.value("--baseline", "DIR", Path, "earlier results to compare with")
    parser.switch("--optional-baseline", "if --baseline cannot be used, say so and go on")
    for what in ("peak", "cpu"):
        text = f"fail if {what} has grown more than this since the baseline"
        parser.value(f"--max-{what}-growth", "PERCENT", quantities.parse_percent, text)
    text = "fail if a peak leaves less than this of the runner's memory"
    parser.value("--min-headroom", "SIZE", quantities.parse_size, text)


def add_sharded_run(parser: Parser) -> None:
    add_run(parser)
    add_shards(parser)


def add_run(parser: Parser) -> None:
    add_cases(parser)
    add_limits(
        parser, "the most memory that the run may use, such as 4GiB (default: from what is free)"
    )
    add_cache_size(parser)
    parser.value("--workers", "N", quantities.parse_count, "the most workers at once")
    parser.add(
        "--order",
        "the order of the cases (default: reform, which groups them by reform)",
        choices=("reform", "file", "given"),
    )
    parser.group = Group.LOADING
    parser.switch("--exact", "take no shortcut: load, collect and copy the engine's own way")
    parser.switch("--no-load-cache", "load the country without the cache of parsed files")
    parser.switch("--no-fork", "start each worker as a fresh process")
    parser.group = Group.CASES
    parser.add("-k --keyword", "only tests that match, as in pytest", metavar="EXPRESSION")


def add_known_findings(parser: Parser) -> None:
    parser.group = Group.CI
    parser.value("--baseline", "DIR", Path, "earlier results: only a finding that they lack fails")
