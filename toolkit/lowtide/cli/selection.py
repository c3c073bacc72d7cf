"""From the command line and the settings to the batches, plans and shards that they select."""

import os
import pkgutil
from dataclasses import replace
from pathlib import Path

from lowtide.cli.options import Arguments
from lowtide.engines.keys import ENGINES
from lowtide.errors import InputError
from lowtide.plan.batch import Batch, EngineOptions
from lowtide.plan.census import Plan, make_plan
from lowtide.plan.shards import Shard, split
from lowtide.report.past import read_durations

_NAMED_PATHS = 3


def select_batches(arguments: Arguments) -> list[Batch]:
    known, paths = arguments.settings.batches, arguments.paths
    names = list(dict.fromkeys(arguments.batch or ()))
    for name in names:
        if name not in known:
            raise InputError(
                f"no batch is named {name!r}: the settings have {', '.join(known) or 'none'}"
            )
    if arguments.rootdir and not arguments.rootdir.is_dir():
        raise InputError(f"--rootdir {arguments.rootdir} is not a folder")
    if not paths:
        if not known:
            raise InputError(
                "nothing to run: give paths, or name batches in [tool.lowtide.batches]"
            )
        return [_named_batch(arguments, name) for name in names or known]
    if not names:
        return [_batch(arguments, _name_for(paths), paths, os.getcwd(), None)]
    if len(names) > 1:
        raise InputError("paths can narrow only one --batch")
    here = [os.path.abspath(p) if os.path.exists(p.partition("::")[0]) else p for p in paths]
    return [replace(_named_batch(arguments, names[0]), paths=here)]


def select_plans(arguments: Arguments) -> list[tuple[Plan, Shard]]:
    """Plan every batch before running any, so that a bad path is refused at once."""
    number, count = getattr(arguments, "shard", None) or (1, 1)
    durations = durations_of(arguments)
    plans = [make_plan(batch) for batch in select_batches(arguments)]
    return [(plan, split(plan.entries, count, durations)[number - 1]) for plan in plans]


def durations_of(arguments: Arguments) -> dict[str, float]:
    folder = getattr(arguments, "durations", None)
    return read_durations(folder) if folder else {}


def _named_batch(arguments: Arguments, name: str) -> Batch:
    table, folder = arguments.settings.batches[name], str(arguments.settings.folder)
    return replace(
        _batch(arguments, name, table["paths"], folder, table.get("country")),
        exclude=table.get("exclude", ()),
        env=table.get("env", {}),
        named=True,
        config=arguments.config and str(arguments.config),
    )


def _batch(
    arguments: Arguments, name: str, paths: list[str], folder: str, country: str | None
) -> Batch:
    country = arguments.country_package or country or arguments.settings.values.get("country")
    options = EngineOptions(
        extensions=arguments.extensions or [],
        reforms=arguments.reforms or [],
        name_filter=arguments.name_filter,
        only_variables=arguments.only_variables,
        ignore_variables=arguments.ignore_variables,
        verbose=arguments.verbose,
    )
    rootdir = arguments.rootdir and os.path.abspath(arguments.rootdir)
    return Batch(name, paths, country or _only_country(), folder, options=options, rootdir=rootdir)


def _only_country() -> str:
    prefixes = tuple(engine.removesuffix("core") for engine in ENGINES)
    found = {module.name for module in pkgutil.iter_modules() if module.name.startswith(prefixes)}
    found = {name for name in found - set(ENGINES) if "extension" not in name and "api" not in name}
    if len(found) != 1:
        installed = f" (installed: {', '.join(sorted(found))})" if found else ""
        raise InputError(
            f"name the country with -c, or with 'country' in [tool.lowtide]{installed}"
        )
    return found.pop()


def _name_for(paths: list[str]) -> str:
    """The same in every checkout, so that shards and baselines can be matched by name."""
    names = [Path(path).name or "." for path in paths]
    more = f" and {len(names) - _NAMED_PATHS} more" if len(names) > _NAMED_PATHS else ""
    return ", ".join(names[:_NAMED_PATHS]) + more
