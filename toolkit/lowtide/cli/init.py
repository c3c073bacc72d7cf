"""`lowtide init`."""

from collections.abc import Sequence
from pathlib import Path

from lowtide import adoption
from lowtide.cli.options import Parser
from lowtide.errors import Exit
from lowtide.origin import own_requirement
from lowtide.report.terminal import say


def main(parser: Parser, words: Sequence[str]) -> Exit:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="the tests (default: search)")
    parser.add_argument("-c", "--country-package", metavar="PACKAGE", help="default: search")
    text = "the pip requirement by which CI installs lowtide (default: where this copy came from)"
    parser.add_argument("--source", metavar="REQUIREMENT", help=text)
    arguments = parser.read(words)

    root = Path.cwd()
    country = arguments.country_package or adoption.find_country(root)
    tests = adoption.find_tests(root, country, arguments.paths)
    source = arguments.source or own_requirement()
    say(adoption.write_settings(root, country, tests))
    for line in adoption.write_workflows(root, source):
        say(line)
    return Exit.OK
