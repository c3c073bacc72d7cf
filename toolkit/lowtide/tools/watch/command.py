"""The options of `lowtide watch`."""

import os
from dataclasses import replace

from lowtide.core.command import options
from lowtide.core.command.batches import choose_batches
from lowtide.core.command.parser import Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.settings import DEFAULT_AFFECTED_IGNORE, load_settings
from lowtide.core.plan.planner import make_plan
from lowtide.core.run.spec import RunSpec
from lowtide.tools.watch.loop import Configuration, Watch


def _add_arguments(parser: Parser) -> None:
    options.add_run(parser)


def _main(request: Request) -> Exit:
    request.refuse("in a watch, which keeps no results", "out", "json", "quiet")
    request.refuse("in a watch, which exists to keep the country loaded", "exact", "verbose")
    Watch(lambda: _configure(request), request.resources).run()
    return Exit.OK


def _configure(request: Request) -> Configuration:
    """Read the settings as they are now, and plan from them."""
    request = replace(
        request, settings=load_settings(request.cases.config, request.commands.settings)
    )
    asked = request.cases
    if not (asked.paths or asked.batch):
        # Only the country and its environment are needed, so any batch will do.
        anything = {} if request.settings.batches else {"paths": ["."]}
        batch = choose_batches(replace(request, given=request.given | anything))[0]
        batch = replace(batch, paths=[], narrowed=True)
    elif len(asked.batch) > 1:
        raise InputError("a watch keeps one country loaded, and so takes one --batch")
    else:
        (batch,) = choose_batches(request)
    arguments = ["-c", batch.country, *(f"--batch={name}" for name in asked.batch)]
    arguments += ["-e", *batch.options.extensions, "-r", *batch.options.reforms]
    arguments += [f"--{x}={request.given[x]}" for x in ("config", "rootdir") if x in request.given]
    return Configuration(
        RunSpec.of_whole(make_plan(batch), request.budgeted()),
        request.chosen("affected-ignore", DEFAULT_AFFECTED_IGNORE),
        [*arguments, *(["--no-fork"] if "no_fork" in request.given else [])],
        os.path.abspath(asked.config or request.settings.folder / "pyproject.toml"),
    )


COMMAND = Command("tests/income_tax.yaml", _add_arguments, _main, may_borrow=True)
