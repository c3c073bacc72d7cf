"""`lowtide init`."""

from pathlib import Path

from lowtide.config.errors import Exit
from lowtide.config.origin import own_requirement
from lowtide.report.terminal import say
from lowtide.workflows import adoption
from lowtide.workflows.request import Request


def main(request: Request) -> Exit:
    root = Path.cwd()
    country = request.country_package or adoption.find_country(root)
    tests = adoption.find_tests(root, country, request.paths)
    source = request.source or own_requirement()
    say(adoption.write_settings(root, country, tests))
    for line in adoption.write_workflows(root, source):
        say(line)
    return Exit.OK
