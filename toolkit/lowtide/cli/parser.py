"""Every command's options."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from lowtide.config import quantities
from lowtide.config.errors import InputError
from lowtide.config.runners import HOST, RUNNERS, parse_runner
from lowtide.config.settings import load_settings
from lowtide.config.setup import DEFAULT_LEAK_CASES
from lowtide.plan.shards import parse_shard
from lowtide.results import folder
from lowtide.steps.request import Request
from lowtide.steps.resume import recorded_argv

# The engines accept any start of these that is unambiguous, and their users' scripts rely on it.
_ENGINE_FLAGS = (
    *("--country-package", "--extensions", "--reforms", "--name_filter", "--pdb", "--verbose"),
    *("--only-variables", "--ignore-variables", "--aggregate", "--max-depth", "--visualize"),
    *("--performance-graph", "--performance-tables"),
    *("--ignore-default", "--in-parallel", "--num-workers"),
)
# What `--resume` and `--last-failed` take from the earlier run when they are given no cases.
_REMEMBERED = (
    *("batch", "config", "rootdir", "country_package", "extensions", "reforms", "only_variables"),
    *("ignore_variables", "name_filter", "keyword", "shard", "order", "exact", "no_fork"),
    *("memory", "workers", "case_timeout", "record", "affected_since"),
)

# In the order that `--help` shows them.
_GROUPS = _CASES, _OUTPUT, _REPEATING, _OWN, _MEMORY, _CI, _LOADING, _DEBUGGING = (
    "what to run",
    "output",
    "run only what is needed",
    "this command's own options",
    "memory and workers",
    "shards and limits in CI",
    "how the country and the tests are loaded",
    "debugging, as in the engine's own command",
)
_EXAMPLES = {
    "run": "tests/income_tax.yaml",
    "affected": "lowtide-results",
    "explain": "tests/income_tax.yaml:12 --against HEAD",
    "update": "tests --write",
    "untested": "tests",
    "lint": "tests",
    "vectors": "tests",
    "init": "",
    "plan": "tests",
    "report": "shard-1 shard-2 --out merged",
    "profile": "tests/income_tax.yaml",
    "reproduce": "tests --memory 4GiB",
    "leaks": "tests/income_tax.yaml",
    "sweep": "tests --reform-cache-size 0,2,unbounded",
    "compare": "tests --engine 3.49.21 --engine 3.49.22",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str) -> None:
        example = f"lowtide {command} {_EXAMPLES[command]}".rstrip()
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
        self._groups = {title: self.add_argument_group(title) for title in _GROUPS}
        self.group = _OWN
        """Where `--help` lists the options that are added next."""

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
        given = vars(self.parse_intermixed_args(list(map(self._spelt_out, words))))
        return {name: value for name, value in given.items() if value != argparse.SUPPRESS}

    def _spelt_out(self, word: str) -> str:
        start, equals, value = word.partition("=")
        if not start.startswith("--") or start in self.flags:
            return word
        meant = [flag for flag in _ENGINE_FLAGS if flag.startswith(start) and flag in self.flags]
        return meant[0] + equals + value if len(meant) == 1 else word


def parse(command: str, description: str, words: Sequence[str]) -> Request:
    parser = Parser(command, description)
    _OPTIONS[command](parser)
    given: dict[str, Any] = {}
    if command == "reproduce" and "--" in words:
        words, given["command"] = words[: words.index("--")], list(words[words.index("--") + 1 :])
    given |= parser.read(words)
    if given.keys() & {"resume", "last_failed"} and not (given.get("paths") or given.get("batch")):
        out = given.get("out", Path(folder.DEFAULT))
        earlier = parser.read(recorded_argv(out, resumes="resume" in given))
        for name in ("shard", "keyword", "affected_since") if "last_failed" in given else ():
            earlier.pop(name, None)
        given = {**earlier, **{name: value for name, value in given.items() if name != "paths"}}
    return Request(load_settings(given.get("config")), list(_written_out(given)), **given)


def _written_out(given: dict[str, Any]) -> Iterator[str]:
    yield from (f"./{path}" if path.startswith("-") else path for path in given.get("paths", ()))
    for name in (name for name in _REMEMBERED if name in given):
        value, flag = given[name], "--" + name.replace("_", "-")
        if value is True:
            yield flag
        elif name == "batch":
            yield from (f"{flag}={each}" for each in value)
        elif isinstance(value, list):
            yield from (flag, *value)
        elif name == "shard":
            yield f"{flag}={value[0]}/{value[1]}"
        else:
            yield f"{flag}={value}{'B' * (name == 'memory')}"


def _config(parser: Parser) -> None:
    parser.group = _LOADING
    parser.value("--config", "FILE", Path, "the TOML file that holds [tool.lowtide]")


def _out(parser: Parser) -> None:
    parser.group = _OUTPUT
    parser.switch("--details", "also print the tables that the reports hold")
    parser.value("--out", "DIR", Path, f"where results go (default: {folder.DEFAULT})")


def _files(parser: Parser) -> None:
    parser.group = _CASES
    parser.add("paths", "a folder, a file, FILE:LINE or FILE::INDEX", nargs="*", metavar="PATH")
    parser.add("-c --country-package", "the country to load", metavar="PACKAGE")
    parser.add("--batch", "a batch from the settings; may repeat", action="append", metavar="NAME")
    _config(parser)
    _out(parser)


def _cases(parser: Parser) -> None:
    _files(parser)
    parser.group = _LOADING
    parser.value("--rootdir", "DIR", Path, "pytest's root, where its settings and conftests start")
    for flags, text in (
        ("-e --extensions", "extensions to load into the baseline"),
        ("-r --reforms", "reforms to apply to the baseline"),
        ("-o --only-variables", "check only these output variables"),
        ("-i --ignore-variables", "do not check these output variables"),
    ):
        parser.add(flags, text, nargs="*", metavar="NAME")
    parser.group = _CASES
    text = "only YAML cases with this in their name or file name, or as a keyword"
    parser.add("-n --name_filter --name-filter", text, metavar="TEXT")
    parser.group = _DEBUGGING
    parser.switch("-v --verbose", "print each case's computation log")


def _limits(parser: Parser, memory: str) -> None:
    parser.group = _MEMORY
    parser.value("--memory", "SIZE", quantities.parse_size, memory)
    parser.value("--reserve", "SIZE", quantities.parse_size, "memory to leave free on this machine")
    parser.value("--runner", "NAME", parse_runner, f"one of {', '.join(RUNNERS)} and {HOST}")
    parser.value("--case-timeout", "SECONDS", quantities.parse_seconds, "when a case has hung")


def _cache_size(parser: Parser) -> None:
    parser.group = _MEMORY
    # In a tuple, because None already means unbounded.
    text = "how many reform systems stay in memory: a whole number or 'unbounded'"
    parser.value("--reform-cache-size", "N", lambda n: (quantities.parse_cache_size(n),), text)


def _cache_sizes(parser: Parser) -> None:
    parser.group = _MEMORY
    text = "a comma list of whole numbers and 'unbounded'"
    parser.value("--reform-cache-size", "LIST", quantities.parse_cache_sizes, text)


def _shard(parser: Parser) -> None:
    parser.group = _CI
    parser.value("--shard", "I/N", parse_shard, "only shard I of N, counting from 1")
    parser.value("--durations", "DIR", Path, "earlier results to balance the work by")


def _gate(parser: Parser) -> None:
    parser.group = _CI
    parser.value("--baseline", "DIR", Path, "earlier results to compare with")
    parser.switch("--optional-baseline", "if --baseline cannot be used, say so and go on")
    for what in ("peak", "cpu"):
        text = f"fail if {what} has grown more than this since the baseline"
        parser.value(f"--max-{what}-growth", "PERCENT", quantities.parse_percent, text)
    text = "fail if a peak leaves less than this of the runner's memory"
    parser.value("--min-headroom", "SIZE", quantities.parse_size, text)


def _budgeted(parser: Parser) -> None:
    _in_one_job(parser)
    _shard(parser)


def _in_one_job(parser: Parser) -> None:
    _cases(parser)
    _limits(
        parser, "the most memory that the run may use, such as 4GiB (default: from what is free)"
    )
    _cache_size(parser)
    parser.value("--workers", "N", quantities.parse_count, "the most workers at once")
    parser.add(
        "--order",
        "the order of the cases (default: reform, which groups them by reform)",
        choices=("reform", "file", "given"),
    )
    parser.group = _LOADING
    parser.switch("--exact", "take no shortcut: load, collect and copy the engine's own way")
    parser.switch("--no-fork", "start each worker as a fresh process")
    parser.group = _CASES
    parser.add("-k --keyword", "only tests that match, as in pytest", metavar="EXPRESSION")


def _profile(parser: Parser) -> None:
    _budgeted(parser)
    _gate(parser)


def _known_findings(parser: Parser) -> None:
    parser.group = _CI
    parser.value("--baseline", "DIR", Path, "earlier results: only a finding that they lack fails")


def _lint(parser: Parser) -> None:
    _files(parser)
    _known_findings(parser)


def _explain(parser: Parser) -> None:
    parser.group = _CASES
    text = "FILE:LINE, FILE::INDEX, or a case's name. A name is looked for in any PATH that follows"
    parser.add("case", text, metavar="CASE")
    _in_one_job(parser)
    parser.group = _OWN
    parser.add("--against", "show only what differs from this git revision", metavar="REV")
    parser.add("--open", "show the branch of this variable, with all that it read", metavar="NAME")
    parser.value("--depth", "N", quantities.parse_count, "show N levels, however many lines")


def _update(parser: Parser) -> None:
    _in_one_job(parser)
    parser.group = _OWN
    parser.switch("--write", "change the files, and do not only show the diff")


def _untested(parser: Parser) -> None:
    _in_one_job(parser)
    _known_findings(parser)
    parser.group = _OWN
    text = "use the record in this result folder, and run nothing"
    parser.value("--from", "DIR", Path, text, dest="records")


def _vectors(parser: Parser) -> None:
    _budgeted(parser)
    _known_findings(parser)
    parser.group = _MEMORY
    parser.value("--budget", "SIZE", quantities.parse_size, "the same as --memory", dest="memory")


def _run(parser: Parser) -> None:
    _budgeted(parser)
    _gate(parser)
    parser.group = _REPEATING
    parser.switch("--last-failed --lf", "only the cases that did not pass last time")
    parser.switch("--record", "store what each case depends on, for --affected-since")
    parser.value(
        "--affected-since", "DIR", Path, "only cases that a change since this record affects"
    )
    parser.switch("--resume", "go on with the unfinished run in --out")
    text = "start no case after the first failure"
    parser.add("-x --exitfirst", text, dest="maxfail", action="store_const", const=1)
    parser.value("--maxfail", "N", quantities.parse_whole, "start no case after N failures")
    parser.group = _OUTPUT
    text = "measure coverage of these packages or folders (default: from coverage's settings)"
    parser.add("--coverage", text, nargs="*", metavar="SOURCE")
    parser.group = _DEBUGGING
    parser.switch("-p --pdb", "open the debugger on a failure, in one worker")
    parser.switch("-a --aggregate", "with -v, print each array's average, least and most")
    parser.value("-d --max-depth", "N", quantities.parse_whole, "with -v, how deep the log goes")
    parser.switch("--ignore-default", "with -v, leave out default values (OpenFisca)")
    parser.switch("--performance-graph --performance", "write the engine's performance graph")
    parser.switch("--performance-tables", "write the engine's performance tables")
    parser.switch("--visualize", "draw the graph of each case's variables (PolicyEngine)")
    parser.switch("--in-parallel", "as in OpenFisca's command; this is always so")
    parser.value("--num-workers", "N", quantities.parse_whole, "the same as --workers")


def _affected(parser: Parser) -> None:
    parser.group = _CASES
    parser.add("affected_since", "a result folder with a record", type=Path, metavar="DIR")
    _cases(parser)
    _limits(parser, "the budget for loading the country (default: from what is available)")


def _sweep(parser: Parser) -> None:
    _cases(parser)
    _limits(parser, "stop a run that grows past this (default: only to save this machine)")
    _cache_sizes(parser)
    parser.group = _DEBUGGING
    parser.switch("--pdb", "open the debugger on a failure")
    _shard(parser)
    _gate(parser)


def _plan(parser: Parser) -> None:
    _cases(parser)
    _cache_sizes(parser)
    parser.add("--order", "default: file, as in a sweep", choices=("reform", "file"))
    _shard(parser)
    parser.group = _CI
    parser.value("--matrix", "N", quantities.parse_count, "print only GitHub's matrix for N shards")


def _leaks(parser: Parser) -> None:
    _cases(parser)
    _limits(parser, "stop a session that grows past this (default: only to save this machine)")
    _cache_size(parser)
    parser.group = _OWN
    text = "an installed pytest plugin to load in the nested session; may repeat"
    parser.add("--allow-plugin", text, action="append", dest="allow_plugins", metavar="NAME")
    text = "the growth that is a leak (default: 2MB)"
    parser.value("--leak-threshold", "SIZE", quantities.parse_size, text)
    text = f"how many cases each growth check runs (default: {DEFAULT_LEAK_CASES})"
    parser.value("--leak-cases", "N", quantities.parse_count, text)
    parser.switch("--exact", "load and copy the engine's own way")
    parser.switch("--control", "also measure the engine's own runner, for comparison")
    parser.switch("--no-audit", "do not probe the installed pytest plugins")


def _reproduce(parser: Parser) -> None:
    parser.epilog = "In place of cases, give any command after `--` to measure it."
    _cases(parser)
    _limits(parser, "the cap (default: the memory of --runner)")
    parser.group = _OWN
    parser.switch("--verify", "then run the command that fits, under the same cap")
    parser.value("--from", "DIR", Path, "replay the runs in this result folder", dest="replay")


def _compare(parser: Parser) -> None:
    _cases(parser)
    _limits(parser, "the cap on every run (default: what this machine has)")
    parser.group = _OWN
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


def _report(parser: Parser) -> None:
    parser.group = _CASES
    text = f"a result folder, or a folder of them (default: {folder.DEFAULT})"
    parser.add("folders", text, nargs="*", type=Path, metavar="DIR", default=[])
    _config(parser)
    _out(parser)
    parser.group = _CI
    parser.value("--runner", "NAME", parse_runner, "measure headroom against this runner instead")
    _gate(parser)


def _init(parser: Parser) -> None:
    parser.group = _CASES
    parser.add("paths", "the tests (default: search)", nargs="*", metavar="PATH")
    parser.add("-c --country-package", "default: search", metavar="PACKAGE")
    parser.add("-e --extensions", "default: search", nargs="*", metavar="NAME")
    text = "the pip requirement by which CI installs lowtide (default: where this copy came from)"
    parser.group = _OWN
    parser.add("--source", text, metavar="REQUIREMENT")
    parser.switch("--details", "accepted by every command; this one has no more to show")


_OPTIONS: dict[str, Callable[[Parser], None]] = {
    "run": _run,
    "sweep": _sweep,
    "plan": _plan,
    "affected": _affected,
    "profile": _profile,
    "explain": _explain,
    "update": _update,
    "untested": _untested,
    "lint": _lint,
    "vectors": _vectors,
    "leaks": _leaks,
    "reproduce": _reproduce,
    "compare": _compare,
    "report": _report,
    "init": _init,
}
