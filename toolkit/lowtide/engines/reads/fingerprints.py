"""Fingerprint every thing that a case could read, from the system as it is loaded."""

import ast
import functools
import importlib
import itertools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from lowtide.config.origin import PACKAGE
from lowtide.engines.adapter import Engine, System
from lowtide.engines.reads.closures import PROSE, Closures, Piece, caches_in, digest
from lowtide.engines.reads.snapshots import Snapshots
from lowtide.engines.trees import is_leaf, leaves_of
from lowtide.plan import things
from lowtide.plan.batch import YAML_SUFFIXES, installed_package
from lowtide.plan.keys import ENGINES
from lowtide.protocol.messages import Fingerprints, Survey, Watchlist

_MODULUS = 2**64
_WRAPPED: dict[type, str] = {property: "fget", staticmethod: "__func__", classmethod: "__func__"}
_NOT_ATTRIBUTES = {
    "formulas",
    "baseline_variable",
    "introspection_data",
    "index_in_module",
    "module_name",
    *PROSE,
}
# These have things of their own, or are only documentation.
_NOT_THE_SYSTEMS_OWN = {
    *("parameters", "variables", "baseline", "simulation", "_parameters_at_instant_cache"),
    *("variable_module_metadata", "modelled_policies"),
}
_MORE_THAN_CLASSES = re.compile(r"(?m)^(?!from |import |class \w+\(Variable\)|[\s)#]|$)")
_NOT_READ_BY_CASES = re.compile(r"(^|/)(README\.md|test_[^/]*\.py)$")
_A_CASE_FILE = re.compile(rb"(?m)^[ -]{0,4}output *:")


@dataclass
class _Definition:
    file: str
    names: set[str]
    mentions: set[str]
    node: ast.stmt


class Fingerprinter:
    """Every file of the project is either placed, so that any change in it shows in the things
    that it feeds, or is a thing of its own on which every case depends.

    It imports the reforms and loads the extensions, so its process should run no case afterwards.
    """

    def __init__(self, engine: Engine, baseline: System, tree: Any, survey: Survey) -> None:
        self._engine = engine
        self._baseline = baseline
        self._tree = tree
        self._survey = survey
        self._names = {place: name for name, place in survey.places.items()}
        self._table: dict[str, int] = defaultdict(int)
        self._caches: dict[str, set[str]] = {}
        self._routes: dict[str, dict[str, set[str]]] = {}
        self._placed: set[str] = set()
        self._tree_classes: dict[type, str | None] = {}
        """The file of each, if it is the project's."""
        opaque = (
            *(engine.system_type, engine.simulation_type, engine.find("variables", "Variable")),
            *(
                engine.find("parameters", "ParameterNodeAtInstant"),
                engine.find("entities", "Entity"),
            ),
            *(
                engine.find("entities", "GroupEntity"),
                engine.find("parameters.at_instant_like", "AtInstantLike"),
            ),
        )
        all_code = repr(digest(repr(sorted(survey.digests.items()))))
        self._snapshots = Snapshots(engine.find("parameters", "ParameterAtInstant"))
        self._closures = Closures(
            self._name_of, opaque, engine.system_type, survey.homes, all_code, self._snapshots
        )

    def take(self, plugins: Iterable[object]) -> tuple[Fingerprints, Watchlist]:
        # First, before an import can change a value that the cases will meet unchanged.
        self._parameters(self._tree, "")
        for name, variable in sorted(self._baseline.variables.items()):
            attributes, formulas = self._variable(name, variable)
            self._table[things.VARIABLE + name] = attributes
            self._add(things.EVERY_VARIABLE, attributes)
            if variable.formulas:
                self._table[things.FORMULA + name] = formulas
            if things.FORMULA + name in self._caches:
                self._note_routes(name, variable.formulas.values())
        self._of_every_case([*self._the_system(), *self._patches(), *self._hooks(plugins)])
        self._of_every_case(kind for kind, file in self._tree_classes.items() if file)
        for path in self._survey.reforms:
            self._reform(path)
        for name in self._survey.extensions:
            self._extension(name)
        self._files()
        self._fingerprint_snapshots()
        if keys := sorted(self._closures.prose_read):
            self._prose(keys)
        named = self._closures.caches.with_aliases
        return Fingerprints(dict(self._table)), Watchlist(
            {thing: named(caches) for thing, caches in self._caches.items()},
            routes={
                variable: {helper: named(caches) for helper, caches in routes.items()}
                for variable, routes in self._routes.items()
            },
            snapshots=list(self._snapshots.found),
        )

    def _add(self, thing: str, value: int) -> None:
        """Several nodes can have one name, as a copy under `baseline` does."""
        self._table[thing] = (self._table[thing] + value) % _MODULUS

    def _name_of(self, place: str) -> str | None:
        if place in self._names or not os.path.isabs(place):
            return self._names.get(place)
        if place.startswith(tuple(f"{home}/" for home in self._survey.packages)):
            return place
        libraries = (os.path.dirname(os.__file__), str(PACKAGE))
        is_engine = any(f"/{engine}/" in place for engine in ENGINES)
        is_elsewhere = place.startswith(libraries) or is_engine or installed_package(Path(place))
        return None if is_elsewhere else os.path.basename(place)

    def _parameters(self, node: Any, path: str) -> int:
        """A node is known both by its own name and by the one that its parent gives it."""
        if node is None:
            return 0
        state = vars(node)
        self._placed.add(str(state.get("file_path")))
        if (kind := type(node)) not in self._tree_classes:
            self._tree_classes[kind] = self._closures.file_of(kind)
        if is_leaf(node):
            below: object = [(entry.instant_str, entry.value) for entry in node.values_list]
        elif "children" in state:
            prefix = f"{node.name}." if node.name else ""
            children = [
                (key, self._parameters(child, f"{prefix}{key}"))
                for key, child in node.children.items()
            ]
            # A file gives its children an order. A folder's is the file system's whim.
            is_a_folder = not str(state.get("file_path") or ".yaml").endswith(YAML_SUFFIXES)
            below = sorted(children, key=repr) if is_a_folder else children
            self._placed.add(f"{state.get('file_path')}/index.yaml")
        else:
            below = [self._parameters(each, each.name) for each in state.get("brackets", ())]
        if self._tree_classes[kind] and "children" not in state:
            below = below, self._as_read(node), getattr(node, "metadata", None)
        whole = digest(repr((kind.__name__, below, state.get("metadata"))))
        for name in {path, node.name}:
            self._add(things.PARAMETER + name, 1 if "children" in state else whole)
            if "children" in state:
                self._add(things.NODE + name, whole)
        return whole

    def _as_read(self, node: Any) -> list[tuple[str, str]]:
        """A class of the project's own may take its value from elsewhere, as the UK's views do."""

        def value(date: str) -> str:
            try:
                found = node.get_at_instant(date)
            except Exception as error:
                return type(error).__name__
            return repr(getattr(found, "__dict__", found))

        return [(next(dates), text) for text, dates in itertools.groupby(self._dates, value)]

    @functools.cached_property
    def _dates(self) -> list[str]:
        """Those on which any parameter changes."""
        leaves = leaves_of(self._tree)
        return sorted({entry.instant_str for leaf in leaves for entry in leaf.values_list})

    def _variable(self, name: str, variable: Any) -> tuple[int, int]:
        state = {key: value for key, value in vars(variable).items() if key not in _NOT_ATTRIBUTES}
        uprating = state.get("uprating") and self._table.get(
            f"{things.PARAMETER}{state['uprating']}"
        )
        own, *bases = type(variable).__mro__
        methods = [
            member
            for kind in (own, *filter(self._closures.file_of, bases))
            for key, member in vars(kind).items()
            if isinstance(member, FunctionType | property) and not key.startswith("formula")
        ]
        flat = (part for pair in sorted(state.items()) for part in pair)
        attributes = self._closures.reach(
            name, variable.entity.key, uprating, *variable.formulas, *methods, *flat
        )
        formulas = self._closures.reach(*variable.formulas.values())
        self._note_caches(things.FORMULA + name, formulas)
        self._closures.names.add(type(variable).__name__)
        return Closures.fingerprint(attributes), Closures.fingerprint(formulas)

    def _fingerprint_snapshots(self) -> None:
        found = self._snapshots.found
        # One may hold a function that names another.
        while paths := [path for path in found if things.SNAPSHOT + path not in self._table]:
            for path in paths:
                pieces = self._closures.reach(found[path])
                self._table[things.SNAPSHOT + path] = Closures.fingerprint(pieces)

    def _prose(self, keys: list[str]) -> None:
        for name, variable in self._baseline.variables.items():
            words = digest(repr([name, *(getattr(variable, key, None) for key in keys)]))
            self._add(things.VARIABLE + name, words)
            self._add(things.EVERY_VARIABLE, words)

    def _note_caches(self, thing: str, pieces: list[Piece]) -> None:
        if caches := caches_in(pieces):
            self._caches.setdefault(thing, set()).update(caches)

    def _note_routes(self, name: str, formulas: Iterable[object]) -> None:
        joined = defaultdict[str, set[str]](set)
        for formula in formulas:
            if (routes := self._closures.routes(formula)) is None:
                return
            for helper, caches in routes.items():
                joined[helper] |= caches
        if joined[""] != self._caches[things.FORMULA + name]:
            self._routes[name] = {helper: caches for helper, caches in joined.items() if caches}

    def _the_system(self) -> Iterator[object]:
        for layer in self._engine.layers(self._baseline, None):
            yield type(layer)
            yield {k: v for k, v in sorted(vars(layer).items()) if k not in _NOT_THE_SYSTEMS_OWN}
            self._placed.add(str(getattr(type(layer), "modelled_policies", None)))
        for entity in self._baseline.entities:
            yield type(entity)
            yield dict(sorted(vars(entity).items()))
        # One variable of an entity that the system lacks would stop any simulation being built.
        yield sorted(
            {variable.entity.key for variable in self._baseline.variables.values()}.difference(
                entity.key for entity in self._baseline.entities
            )
        )

    def _patches(self) -> Iterator[object]:
        """The project's own code, wherever it has been put into the engine."""
        for name, module in sorted(sys.modules.items()):
            if name.partition(".")[0] == self._engine.package and type(module) is ModuleType:
                classes = [
                    c for c in vars(module).values() if isinstance(c, type) and c.__module__ == name
                ]
                for member in (
                    m for owner in (module, *classes) for m in list(vars(owner).values())
                ):
                    inner = (
                        getattr(member, _WRAPPED[type(member)])
                        if type(member) in _WRAPPED
                        else member
                    )
                    if type(inner) is FunctionType and self._closures.file_of(inner):
                        yield member

    def _hooks(self, plugins: Iterable[object]) -> Iterator[object]:
        for plugin in plugins:
            holder = plugin if isinstance(plugin, ModuleType) else type(plugin)
            if self._closures.file_of(holder):
                yield from (
                    hook for name, hook in vars(holder).items() if name.startswith("pytest_")
                )

    def _of_every_case(self, roots: Iterable[object], file: str = "the country's system") -> None:
        for root in roots:
            start, *pieces = self._closures.reach(root)
            for piece in pieces or [start]:
                # With what it refers to, so that an exchange of two values shows as well.
                value = digest(repr((piece.own, [other.own for other in piece.refers_to])))
                self._add(things.FILE + (piece.file or file), value)

    def _reform(self, path: str) -> None:
        module, _, name = path.rpartition(".")
        try:
            reform = getattr(importlib.import_module(module), name)
        except Exception as error:
            reform = repr(error)
        self._closures.names.add(name)
        pieces = self._closures.reach(reform)
        self._table[things.REFORM + path] = Closures.fingerprint(pieces)
        self._note_caches(things.REFORM + path, pieces)

    def _extension(self, name: str) -> None:
        thing = things.EXTENSION + name
        try:
            system = self._baseline.clone()
            system.load_extension(name)
            home = f"{importlib.import_module(name).__path__[0]}/"
        except Exception as error:
            self._table[thing] = digest(repr(error))
            return
        for key in system.variables.keys() - self._baseline.variables.keys():
            self._add(thing, digest(repr(self._variable(key, system.variables[key]))))
        for file, place in self._survey.places.items():
            if place.startswith(home) and place.endswith(YAML_SUFFIXES):
                self._add(thing, digest(file + self._survey.digests[file]))
                self._placed.add(place)

    def _files(self) -> None:
        modules = {
            vars(module).get("__file__"): module
            for module in list(sys.modules.values())
            if type(module) is ModuleType
        }
        definitions: list[_Definition] = []
        for name, place in self._survey.places.items():
            if place in modules and not place.endswith("conftest.py"):
                definitions += self._definitions(name, place, modules[place])
            elif place not in self._placed and not _is_no_concern_of_cases(name, place):
                self._add(things.FILE + name, digest(self._survey.digests[name]))
        live = self._closures.names
        while reached := [each for each in definitions if not live.isdisjoint(each.names)]:
            definitions = [each for each in definitions if live.isdisjoint(each.names)]
            live.update(*(each.mentions for each in reached))
        # Nothing is known to use these, so something unknown may.
        for each in definitions:
            self._add(things.FILE + each.file, digest(ast.dump(each.node)))

    def _definitions(self, file: str, place: str, module: ModuleType) -> Iterator[_Definition]:
        """A module's definitions. What else it does as it is imported concerns every case."""
        source = Path(place).read_bytes()
        if not _MORE_THAN_CLASSES.search(text := source.decode(errors="replace")):
            classes = re.findall(r"(?m)^class (\w+)", text)
            if self._closures.names.issuperset(classes):
                self._closures.names.update(re.findall(r"\w+", text) if classes else ())
                return
        for node in ast.parse(source).body:
            if _does_nothing(node):
                continue
            mentions = {
                getattr(each, "id", None) or getattr(each, "attr", "") for each in ast.walk(node)
            }
            if names := _defined_by(node):
                yield from (
                    [_Definition(file, names, mentions, node)] if names != {"__version__"} else ()
                )
                continue
            self._closures.names |= mentions
            used = [
                value
                for name, value in sorted(vars(module).items())
                if name in mentions and name[:2] != "__"
            ]
            self._of_every_case([ast.dump(node), *used], file)


def _does_nothing(node: ast.stmt) -> bool:
    is_main = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_main or is_text or isinstance(node, ast.Import | ast.ImportFrom)


def _defined_by(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    targets = (
        node.targets
        if isinstance(node, ast.Assign)
        else [node.target]
        if isinstance(node, ast.AnnAssign)
        else []
    )
    names = [each for target in targets for each in getattr(target, "elts", [target])]
    return (
        {each.id for each in names if isinstance(each, ast.Name)}
        if all(isinstance(each, ast.Name) for each in names)
        else set()
    )


def _is_no_concern_of_cases(name: str, place: str) -> bool:
    """Documentation, and the tests of other batches."""
    if _NOT_READ_BY_CASES.search(name):
        return True
    is_beside_tests = "/tests/" in name and name.endswith(YAML_SUFFIXES)
    return is_beside_tests and bool(_A_CASE_FILE.search(Path(place).read_bytes()))
