"""From a request to the batches, plans and shards that it selects."""

import importlib.metadata
import importlib.util
import os
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lowtide.core.command.request import Request
from lowtide.core.config.errors import InputError
from lowtide.core.config.setup import Setup
from lowtide.core.config.text import some_of
from lowtide.core.plan.batch import YAML_SUFFIXES, Batch, EngineOptions, split_selector
from lowtide.core.plan.keys import ENGINES, OPENFISCA, POLICYENGINE
from lowtide.core.plan.planner import Plan, make_plan
from lowtide.core.plan.pytest_settings import configured_test_paths
from lowtide.core.plan.shards import Shard, split
from lowtide.core.plan.sources import find_sources
from lowtide.core.results.earlier_results import Cost, costs_in, read_previous
from lowtide.core.run.spec import RunSpec

_DISPLAY = ("aggregate", "max_depth", "performance_graph", "performance_tables")
_OF_ONE_ENGINE = {POLICYENGINE: ("visualize",), OPENFISCA: ("ignore_default",)}


def choose_batches(request: Request) -> list[Batch]:
    known, paths = request.settings.batches, request.cases.paths
    names = list(dict.fromkeys(request.cases.batch))
    for name in names:
        if name not in known:
            raise InputError(
                f"no batch is named {name!r}: the settings have {', '.join(known) or 'none'}"
            )
    if request.cases.rootdir and not request.cases.rootdir.is_dir():
        raise InputError(f"--rootdir {request.cases.rootdir} is not a folder")
    _refuse_swallowed_paths(request)
    if not (paths or known):
        paths = list(map(os.path.relpath, configured_test_paths(Path.cwd())))
        if not paths:
            raise InputError(
                "nothing to run: give paths, name batches in [tool.lowtide.batches], or set "
                "pytest's testpaths"
            )
    if not paths:
        return [_named_batch(request, name) for name in names or known]
    if not names:
        # The same in every checkout, so that shards and baselines can be matched by name.
        name = some_of([Path(path).name or "." for path in paths])
        return [_batch(request, name, paths, os.getcwd(), {})]
    if len(names) > 1:
        raise InputError("paths can narrow only one --batch")
    here = [os.path.abspath(p) if os.path.exists(split_selector(p)[0]) else p for p in paths]
    return [replace(_named_batch(request, names[0]), paths=here, narrowed=True)]


def make_plans(
    request: Request, costs: Mapping[str, Cost], *, only_yaml: bool = False
) -> list[tuple[Plan, Shard]]:
    """Plan every batch before running any, so that a bad path is refused at once."""
    number, count = request.cases.shard or (1, 1)
    durations = {case: cost.seconds for case, cost in costs.items()}
    plans = [make_plan(replace(batch, only_yaml=only_yaml)) for batch in choose_batches(request)]
    for plan in plans:
        for engine, names in _OF_ONE_ENGINE.items():
            if engine != plan.engine:
                request.refuse(f"on {plan.engine}, whose own command lacks it", *names)
    return [(plan, split(plan.entries, count, durations)[number - 1]) for plan in plans]


def make_specs(request: Request, *setups: Setup, only_yaml: bool = False) -> list[RunSpec]:
    """Plan a run of each batch under each setup."""
    costs = given_costs(request)
    return [
        RunSpec(plan, shard, setup, sources, costs, shares_costs=bool(request.cases.durations))
        for plan, shard in make_plans(request, costs, only_yaml=only_yaml)
        for sources in [find_sources(plan)]
        for setup in setups
    ]


def given_costs(request: Request) -> dict[str, Cost]:
    return costs_in(read_previous(request.cases.durations)) if request.cases.durations else {}


def _refuse_swallowed_paths(request: Request) -> None:
    """Refuse a path that an option took for one of its list of names."""
    for flag, words in (
        ("-e", request.cases.extensions),
        ("-r", request.cases.reforms),
        ("-o", request.cases.only_variables),
        ("-i", request.cases.ignore_variables),
        ("--coverage", request.given.get("coverage")),
    ):
        for word in words or ():
            is_path = flag != "--coverage" and ("/" in word or word in (".", ".."))
            if is_path or split_selector(word)[0].endswith((*YAML_SUFFIXES, ".py")):
                raise InputError(f"{flag} took the path {word} for a name: give paths first")


def _named_batch(request: Request, name: str) -> Batch:
    table, folder = request.settings.batches[name], str(request.settings.folder)
    return replace(
        _batch(request, name, table["paths"], folder, table),
        exclude=table.get("exclude", ()),
        env=table.get("env", {}),
        named=True,
        config=str(request.cases.config) if request.cases.config else None,
    )


def _batch(
    request: Request, name: str, paths: Sequence[str], folder: str, table: Mapping[str, Any]
) -> Batch:
    defaults = {**request.settings.values, **table}
    display = (*_DISPLAY, *(name for names in _OF_ONE_ENGINE.values() for name in names))
    options = EngineOptions(
        extensions=list(defaults.get("extensions", ()))
        if request.cases.extensions is None
        else request.cases.extensions,
        reforms=list(defaults.get("reforms", ()))
        if request.cases.reforms is None
        else request.cases.reforms,
        name_filter=request.cases.name_filter,
        only_variables=request.cases.only_variables,
        ignore_variables=request.cases.ignore_variables,
        verbose=request.cases.verbose,
        display={name: request.given[name] for name in display if name in request.given},
    )
    country = request.cases.country_package or defaults.get("country") or _only_country()
    rootdir = os.path.abspath(request.cases.rootdir) if request.cases.rootdir else None
    return Batch(name, paths, country, folder, options=options, rootdir=rootdir)


def installed_countries() -> list[str]:
    """List the installed countries without importing any of them."""
    prefixes = tuple(engine.removesuffix("core") for engine in ENGINES)
    # An editable install by setuptools is on no path, and only its metadata names its package.
    names = {module.name for module in pkgutil.iter_modules()}
    names |= {(d.name or "").lower().replace("-", "_") for d in importlib.metadata.distributions()}
    found = []
    for name in sorted(names - set(ENGINES)):
        spec = name.startswith(prefixes) and name.isidentifier() and importlib.util.find_spec(name)
        if spec and spec.origin and b"CountryTaxBenefitSystem" in Path(spec.origin).read_bytes():
            found.append(name)
    return found


def _only_country() -> str:
    found = installed_countries()
    if len(found) != 1:
        installed = f" (installed: {', '.join(found)})" if found else ""
        raise InputError(
            f"name the country with -c, or with 'country' in [tool.lowtide]{installed}"
        )
    return found[0]
