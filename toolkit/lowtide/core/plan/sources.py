"""The files that a run's verdict rests on, each with a digest that is the same on any machine."""

import contextlib
import importlib.machinery
import importlib.util
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from lowtide.core.config.errors import InputError
from lowtide.core.plan.batch import Layout, walk
from lowtide.core.plan.files import (
    FileIndex,
    changed,
    digest_of_bytes,
    files_under,
    installed_package,
)
from lowtide.core.plan.keys import ENGINES, names_in_key
from lowtide.core.plan.planner import Plan
from lowtide.core.plan.pytest_settings import PYTEST_SETTINGS, settings_in


@dataclass
class Sources:
    digests: dict[str, str] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    """Where each file is on this machine."""
    index: FileIndex = field(default_factory=FileIndex)

    def add(self, name: str, place: str) -> None:
        if name not in self.digests:
            self.places[name], self.digests[name] = place, self.digest(place)

    def digest(self, place: str) -> str:
        """Digest a file, or only pytest's part of one that also holds the package's version."""
        if place.endswith(("/pyproject.toml", "/setup.cfg")):
            with contextlib.suppress(InputError):
                table = settings_in(Path(place))
                return digest_of_bytes(repr(table).encode()) if table else ""
        return self.index.digest(place)

    def edited(self) -> list[str]:
        """Return the files that are no longer as they were when they were added."""
        return changed(self.digests, {name: self.digest(x) for name, x in self.places.items()})


def find_sources(plan: Plan) -> Sources:
    """Digest the files of the batch's packages, and the code and settings around its tests.

    The plan has the test files' own digests, so they are left out.
    """
    sources, tests = Sources(), set(map(str, plan.files.values()))
    for home in package_homes(plan):
        for place in files_under(str(home)):
            name = place[len(str(home.parent)) :].lstrip("/")
            # An editor's dotfiles come and go during a run.
            if place not in tests and "/." not in name:
                sources.add(name, place)
    taken = tests | set(sources.places.values())
    for path in _around_the_tests(plan, sources):
        if str(path) not in taken and sources.digest(str(path)):
            name = plan.layout.name(path)
            outside = os.path.isabs(name)
            sources.add(os.path.relpath(path, plan.batch.folder) if outside else name, str(path))
    return sources


def package_homes(plan: Plan) -> list[Path]:
    options = plan.batch.options
    names = [plan.batch.country, *options.extensions, *options.reforms]
    for key in {entry.key for entry in plan.entries}:
        reforms, extensions = names_in_key(key)
        names += [*reforms, *extensions]
    search = plan.batch.env.get("PYTHONPATH", "").split(os.pathsep)
    beside = {
        str(target.path if target.path.is_dir() else target.path.parent) for target in plan.targets
    }
    homes: list[Path] = []
    # policyengine-core's example country lies inside it, and the rest of an engine is no country.
    for top, _, rest in (name.partition(".") for name in [plan.batch.country, *options.extensions]):
        if top in ENGINES and rest and (spec := importlib.util.find_spec(top)) and spec.origin:
            homes.append(Path(spec.origin).parent.joinpath(*rest.split(".")))
    for top in sorted({name.partition(".")[0] for name in names} - set(ENGINES)):
        if top.isidentifier() and (
            spec := importlib.machinery.PathFinder.find_spec(top, [*filter(None, search)])
            or importlib.util.find_spec(top)
            or importlib.machinery.PathFinder.find_spec(top, sorted(beside))
        ):
            homes += map(Path, spec.submodule_search_locations or filter(None, [spec.origin]))
    return homes


def _around_the_tests(plan: Plan, sources: Sources) -> Iterator[Path]:
    """Yield the code and settings near the tests. Any other file there may be a test's output."""
    above: dict[Path, None] = {}
    for target in plan.targets:
        yield from (path for path in walk(target.path, Layout(())) if path.suffix == ".py")
        top = installed_package(target.path)
        for folder in (target.path, *target.path.parents):
            above[folder] = None
            # pytest looks further up if a pyproject.toml has no table for it.
            has_settings = any(sources.digest(str(folder / name)) for name in PYTEST_SETTINGS)
            if folder == top or has_settings or (folder / ".git").exists():
                break
    if plan.batch.rootdir:
        above[Path(plan.batch.rootdir)] = None
    for folder in above:
        yield from (folder / name for name in PYTEST_SETTINGS)
        # A conftest puts its folder on the path, and so may import what lies beside it.
        if (folder / "conftest.py").exists():
            yield from sorted(folder.glob("*.py"))
