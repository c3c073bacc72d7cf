"""The `lowtide` command: parse, call one command, and print an error if there is one."""

import codecs
import importlib
import io
import os
import sys
from collections.abc import Sequence

from lowtide.config.errors import Exit, InputError
from lowtide.config.origin import VERSION

_GROUPS = {
    "Every day": {
        "run": "run a suite, or some of its files, inside a memory budget",
        "affected": "list the cases that a change can affect, without running them",
        "explain": "show how a case's outputs came about, or why they changed",
        "update": "rewrite the expected values of failing cases",
    },
    "Learn more from the cases that you have": {
        "lint": "find cases that check less than they seem to",
        "vectors": "find formulas that are right for one household and wrong for many",
        "untested": "list the formulas and parameters that no case exercises",
    },
    "Set up CI": {
        "init": "write the settings and a GitHub workflow for a country",
        "plan": "count the cases and their reforms, without running them",
        "report": "merge the results of shards, and write the reports again",
    },
    "Find where the memory and the time go": {
        "profile": "give the time and the memory of each variable",
        "reproduce": "run the engine's own runner, or any command, under a memory cap",
        "leaks": "check that no case leaves its simulation in memory",
        "sweep": "compare peak memory at several sizes of the reform cache",
        "compare": "compare peak memory and time between versions of the engine",
    },
}
COMMANDS = {name: text for group in _GROUPS.values() for name, text in group.items()}


def main(arguments: Sequence[str]) -> int:
    name, *rest = arguments or [""]
    if name == "--version":
        print(f"lowtide {VERSION}")
        return Exit.OK
    if name not in COMMANDS:
        return _explain(name)
    if sys.platform == "win32":
        print("lowtide: error: Windows is not supported: use Linux, WSL or macOS", file=sys.stderr)
        return Exit.USAGE
    from lowtide.cli.parser import parse
    from lowtide.report.terminal import say

    try:
        request = parse(name, COMMANDS[name], rest)
        with request.resources:
            return int(importlib.import_module(f"lowtide.commands.{name}").main(request))
    except InputError as error:
        say(f"lowtide: error: {error}", sys.stderr)
        return Exit.USAGE
    except OSError as error:
        # A full disk, say. Status 1 would pass for an ordinary failed case.
        text = f"{error.filename}: {error.strerror}" if error.filename else error
        say(f"lowtide: error: {text}", sys.stderr)
        return Exit.INCOMPLETE
    except KeyboardInterrupt:
        say("lowtide: interrupted", sys.stderr)
        return Exit.INTERRUPTED


def _explain(name: str) -> int:
    wants_help = name in ("-h", "--help")
    lines = ["usage: lowtide COMMAND [--help] ...", ""]
    for title, group in _GROUPS.items():
        lines += [f"{title}:", *(f"  {name:<10} {text}" for name, text in group.items()), ""]
    lines += ["Example:", "  lowtide run tests/income_tax.yaml"]
    if name and not wants_help:
        lines += ["", f"lowtide: error: {name!r} is not a command"]
    print("\n".join(lines), file=sys.stdout if wants_help else sys.stderr)
    return Exit.OK if wants_help else Exit.USAGE


def console() -> None:
    if codecs.lookup(sys.getfilesystemencoding()).name != "utf-8" and not sys.flags.utf8_mode:
        # Workers run in UTF-8 mode, and both sides must spell a path the same way.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    sys.exit(main(sys.argv[1:]))
