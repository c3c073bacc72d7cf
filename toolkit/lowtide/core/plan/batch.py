"""A batch as the user describes it, and where its files are on this machine."""

import importlib.util
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from lowtide.core.config.errors import InputError
from lowtide.core.plan.files import installed_package

YAML_SUFFIXES = (".yaml", ".yml")

# pytest's default `norecursedirs`. Where a project sets its own, pytest's manifest corrects us.
_UNVISITED = ("*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv", "{arch}")


@dataclass(frozen=True)
class EngineOptions:
    """The options of the engine's own command."""

    extensions: Sequence[str] = ()
    reforms: Sequence[str] = ()
    name_filter: str | None = None
    only_variables: Sequence[str] | None = None
    ignore_variables: Sequence[str] | None = None
    verbose: bool = False
    display: Mapping[str, Any] = field(default_factory=dict)
    """The options that only print or draw something, under the engine's own names."""

    def deciding(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "display"}

    def for_the_engine(self) -> dict[str, Any]:
        return {**self.deciding(), **self.display}


@dataclass(frozen=True)
class Batch:
    name: str
    paths: Sequence[str]
    country: str
    folder: str
    """What relative paths and excludes start from."""
    exclude: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    options: EngineOptions = field(default_factory=EngineOptions)
    rootdir: str | None = None
    named: bool = False
    """Whether the settings define this batch."""
    config: str | None = None
    """The settings file, if it was not the default one."""
    narrowed: bool = False
    """Whether paths on the command line replaced a named batch's own."""
    only_yaml: bool = False


@dataclass(frozen=True)
class Target:
    """A file or folder to run. `selector` is what followed `::`, or `:LINE` with its colon."""

    path: Path
    selector: str | None = None

    @property
    def suffix(self) -> str:
        """Return the selector as it was written."""
        if self.selector is None:
            return ""
        return self.selector if line_of(self.selector) is not None else f"::{self.selector}"


def line_of(selector: str) -> int | None:
    return int(selector[1:]) if re.fullmatch(":[0-9]{1,9}", selector) else None


def split_selector(text: str) -> tuple[str, str | None]:
    name, separator, selector = text.partition("::")
    if separator:
        return name, selector
    match = re.fullmatch("(.+)(:[0-9]{1,9})", text)
    return (match[1], match[2]) if match else (text, None)


@dataclass(frozen=True)
class Layout:
    """Gives files names that are the same on every machine, and knows which are excluded."""

    bases: Sequence[str]
    exclude: Sequence[str] = ()

    def name(self, path: Path) -> str:
        text = str(path)
        for base in self.bases:
            prefix = base.rstrip("/") + "/"
            if (text + "/").startswith(prefix):
                return text[len(prefix) :] or "."
        return text

    def excludes(self, path: Path) -> bool:
        if not self.exclude:
            return False
        name = f"/{self.name(path).lstrip('/')}/"
        return any(
            fnmatchcase(text, f"*/{os.path.normpath(pattern).strip('/')}/*")
            for pattern in self.exclude
            for text in (name, *([f"{path}/"] if os.path.isabs(pattern) else []))
        )


def locate(batch: Batch) -> tuple[list[Target], Layout]:
    """Find the batch's paths, and drop those that another one contains."""
    targets, bases = [], [batch.folder]
    for text in batch.paths:
        target, base = _find(text, Path(batch.folder))
        targets.append(target)
        if package := installed_package(target.path):
            # First, because an environment often lies inside the project's folder.
            bases.insert(0, str(package.parent))
        bases.append(str(base))
    whole = {target.path for target in targets if target.selector is None}
    kept = [
        target
        for target in dict.fromkeys(targets)
        if whole.isdisjoint(target.path.parents)
        and (target.selector is None or target.path not in whole)
    ]
    exclude = (*batch.exclude, *(["*.py"] if batch.only_yaml else []))
    return kept, Layout(tuple(dict.fromkeys(bases)), exclude)


def _find(text: str, folder: Path) -> tuple[Target, Path]:
    name, selector = (text, None) if os.path.exists(folder / text) else split_selector(text)
    for base in (folder, *_package_homes(name.partition("/")[0])):
        path = Path(os.path.abspath(base / name))
        if name and os.path.exists(path):
            if selector is not None and (path.is_dir() or not selector):
                raise InputError(f"{text}: a case is named FILE:LINE or FILE::INDEX")
            if path.is_file() and path.suffix not in (*YAML_SUFFIXES, ".py", ".txt", ".rst"):
                raise InputError(f"{text} is not a test file: expected .yaml, .yml or .py")
            return Target(path, selector), base
    raise InputError(f"no such path: {name!r} is neither in {folder} nor in an installed package")


def _package_homes(package: str) -> list[Path]:
    # Looking up a top-level name imports nothing.
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    return [Path(place).parent for place in (spec and spec.submodule_search_locations) or ()]


def walk(path: Path, layout: Layout, above: tuple[str, ...] = ()) -> Iterator[Path]:
    """Yield the files at or under `path`, in pytest's order."""
    if layout.excludes(path):
        return
    if not path.is_dir():
        yield path
        return
    real = os.path.realpath(path)
    if real in above:
        raise InputError(f"{path} is a link to a folder that contains it")
    try:
        entries = sorted(os.scandir(path), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"cannot list {path}: {error.strerror}") from None
    for entry in entries:
        if entry.is_file() or (entry.is_dir() and _is_visited(Path(entry.path))):
            yield from walk(Path(entry.path), layout, (*above, real))


def _is_visited(folder: Path) -> bool:
    if any(fnmatchcase(folder.name, pattern) for pattern in ("__pycache__", *_UNVISITED)):
        return False
    return not (folder / "pyvenv.cfg").exists()


class CaseId(NamedTuple):
    path: str
    within: int | str | None
    """A YAML case's index, a Python test's name, or None for a whole file."""

    def __str__(self) -> str:
        return self.path if self.within is None else f"{self.path}::{self.within}"

    @classmethod
    def parse(cls, text: str) -> "CaseId":
        path, _, within = text.partition("::")
        return cls(path, int(within) if within.isdecimal() else within or None)
