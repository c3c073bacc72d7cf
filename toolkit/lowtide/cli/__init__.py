"""The `lowtide` command: parse, call one command, and print an error if there is one."""

import codecs
import io
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lowtide.cli.commands import COMMANDS, Commands
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.origin import VERSION

if TYPE_CHECKING:
    from lowtide.core.command.request import Request


def parse(name: str, words: Sequence[str]) -> "Request":
    # These imports are late, so that `--help` and a noxfile need none of lowtide's dependencies.
    from lowtide.core.command.parser import Parser
    from lowtide.core.command.request import Request
    from lowtide.core.config.settings import load_settings
    from lowtide.core.report.terminal import Output

    commands = Commands()
    command = commands.load(name)
    parser = Parser(name, COMMANDS[name].summary, command.example)
    command.add_arguments(parser)
    given = parser.complete(parser.read(words))
    output = Output(details="details" in given, quiet="quiet" in given, json="json" in given)
    settings = load_settings(given.get("config"), commands.settings)
    request = Request(name, settings, given, commands, output=output)
    if output.quiet:
        request.refuse("with --quiet", "details", "verbose", "pdb")
    return request


def main(arguments: Sequence[str]) -> int:
    name, *rest = arguments or [""]
    if name == "--version":
        print(f"lowtide {VERSION}")
        return Exit.OK
    if name not in COMMANDS:
        return _print_usage(name)
    if sys.platform == "win32":
        print("lowtide: error: Windows is not supported: use Linux, WSL or macOS", file=sys.stderr)
        return Exit.USAGE
    from lowtide.core.report.terminal import say

    try:
        request = parse(name, rest)
        with request.resources, request.output.while_working():
            return int(request.definition.main(request))
    except InputError as error:
        say(f"lowtide: error: {error}", sys.stderr)
        return Exit.USAGE
    except OSError as error:
        # A full disk, say. Status 1 would pass for an ordinary failed case.
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
        say(f"lowtide: error: {text}", sys.stderr)
        return Exit.INCOMPLETE
    except KeyboardInterrupt:
        say("lowtide: interrupted", sys.stderr)
        return Exit.INTERRUPTED


def _print_usage(name: str) -> int:
    wants_help = name in ("-h", "--help")
    lines = ["usage: lowtide COMMAND [--help] ...", ""]
    for group in dict.fromkeys(entry.group for entry in COMMANDS.values()):
        members = (pair for pair in COMMANDS.items() if pair[1].group == group)
        lines += [f"{group}:", *(f"  {word:<10} {entry.summary}" for word, entry in members), ""]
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
