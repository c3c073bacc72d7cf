"""Take the steps of loading that are pure functions from the load cache.

The engine still opens each file, so that selection and `watch` see it being read.
"""

import _imp
import contextlib
import copy
import functools
import inspect
import io
import marshal
import pickle
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import yaml

from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.patching import Patches, unpatched_attributes
from lowtide.core.engines.shortcuts.shortcut import Shortcut
from lowtide.core.engines.shortcuts.store import NotCachedError, key_of

_UPRATING = "parameters.operations.uprate_parameters"
# No value depends on these, and leaving them out lets most parameters share a result.
_NOT_AN_INPUT = frozenset(
    {"name", "parent", "file_path", "values_list", "metadata", "value"}
    | {"description", "documentation", "label", "reference"}
)


@functools.cache
def _digest_of_code(engine: Engine) -> bytes:
    """Cover the engine's code itself, since its maintainers edit it without a new version."""
    files = sorted(
        x for name in ("parameters", "periods") for x in (engine.folder / name).rglob("*.py")
    )
    versions = f"{engine.version} {yaml.__version__} {np.__version__}".encode()
    return key_of(versions, *(file.read_bytes() for file in files))


class CompiledFiles(Shortcut):
    """policyengine-core never uses a `.pyc` for a variable's file, and a new checkout has none."""

    subject = "compiled files"

    def relies_on(self) -> list[Any]:
        return []

    def apply(self, patches: Patches) -> None:
        compile_source = SourceFileLoader.source_to_code

        def source_to_code(loader: Any, source: Any, path: Any, *more: Any, **named: Any) -> Any:
            def compiled() -> Any:
                return compile_source(loader, source, path, *more, **named)

            def at_its_path(data: bytes) -> CodeType:
                code: CodeType = marshal.loads(data)
                # The import system does the same for a `.pyc` whose file has moved.
                _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
                return code

            if (type(source), type(path)) == (bytes, str) and not named:
                with contextlib.suppress(NotCachedError):
                    inputs = b"code\0" + source
                    return self.store.get(inputs, lambda: marshal.dumps(compiled()), at_its_path)
            return compiled()

        patches.set(SourceFileLoader, "source_to_code", source_to_code)

    def trials(self) -> Iterator[Callable[[], object]]:
        def compiled(source: bytes, path: str) -> object:
            code = SourceFileLoader("trial", path).source_to_code(source, path)
            inner = [each for each in code.co_consts if type(each) is CodeType]
            return [(each.co_filename, each.co_code) for each in (code, *inner)]

        # Python opens the file of a syntax error, and a relative path would tie the load to the
        # working folder.
        paths = [str(self.engine.folder / name) for name in ("no-such-file.py", "nor-this.py")]
        for source in (b"def f(): return 1", b"def"):
            yield from (functools.partial(compiled, source, path) for path in paths)


class ParsedFiles(Shortcut):
    subject = "parsed parameter files"

    def relies_on(self) -> list[Any]:
        return [self.engine.find("parameters.helpers", "_load_yaml_file")]

    def apply(self, patches: Patches) -> None:
        config, parse = self.engine.find("parameters.config"), yaml.load
        stand_in: Any = ModuleType(yaml.__name__)
        stand_in.__getattr__ = functools.partial(getattr, yaml)

        def load(stream: Any, Loader: Any) -> Any:
            if yaml.load is not parse or not (rules := self._rules_of(Loader)):
                return yaml.load(stream, Loader)
            # The text is read once, so that a file which is being saved cannot be kept wrongly.
            text = stream if isinstance(stream, str | bytes) else stream.read()

            def parsed() -> Any:
                again: Any = io.StringIO(text) if isinstance(text, str) else io.BytesIO(text)
                again.name = getattr(stream, "name", "<file>")
                return parse(text if text is stream else again, Loader)

            with contextlib.suppress(NotCachedError):
                inputs = rules + pickle.dumps(text)
                return self.store.get(inputs, lambda: pickle.dumps(parsed()), pickle.loads)
            return parsed()

        stand_in.load = load
        patches.set(config, "yaml", stand_in)

    def trials(self) -> Iterator[Callable[[], object]]:
        config = self.engine.find("parameters.config")

        def parsed(text: str) -> object:
            return config.yaml.load(io.StringIO(text), Loader=config.Loader)

        for text in ("2020-01-01: &a [1, 1.0, .inf, é]\nb: *a", "a: 1\na: 2", "a: [", ""):
            yield functools.partial(parsed, text)

    def _rules_of(self, loader: Any) -> bytes | None:
        """Describe how a loader reads YAML, or return None if a country has added code to it."""
        functions = (*loader.yaml_constructors.values(), *loader.yaml_multi_constructors.values())
        resolvers = sum(map(len, loader.yaml_implicit_resolvers.values()))
        return self._described(loader, functions, resolvers)

    @functools.cache  # noqa: B019  A shortcut lasts as long as its process.
    def _described(self, loader: Any, functions: tuple[Any, ...], resolvers: int) -> bytes | None:
        def home(code: Any) -> str:
            return str(getattr(code, "__module__", "")).partition(".")[0]

        if not {*map(home, (loader, *functions))} <= {"yaml", self.engine.package}:
            return None
        names = [each.__qualname__ for each in (loader, *functions)]
        rules = repr([names, [*loader.yaml_constructors], loader.yaml_implicit_resolvers])
        return key_of(b"yaml", _digest_of_code(self.engine), rules.encode())


class Uprating(Shortcut):
    """The engine uprates each distinct history once, and the others get the same values."""

    subject = "uprating"

    @classmethod
    def suits(cls, engine: Engine) -> bool:
        return engine.has_module(_UPRATING)

    def relies_on(self) -> list[Any]:
        module, engine = self.engine.find(_UPRATING), self.engine
        owners = (engine.entry_type, engine.leaf_type, *engine.leaf_type.__bases__)
        methods = [x for owner in owners for x in unpatched_attributes(owner).values()]
        functions = unpatched_attributes(module)
        own = [functions[name] for name in _functions_of(module) - {"uprate_parameters"}]
        return [*own, *filter(inspect.isfunction, methods)]

    def apply(self, patches: Patches) -> None:
        self._module = module = self.engine.find(_UPRATING)
        self._uprate = module.uprate_parameter
        self._start_a_pass(None)

        def uprate_parameter(parameter: Any, root: Any, parameter_paths: Any = None) -> None:
            if parameter_paths is not self._paths:
                self._start_a_pass(parameter_paths)
            try:
                if not self._is_untouched:
                    raise NotCachedError
                added = self._entries_for(parameter, root)
            except Exception:
                self._uprate(parameter, root, parameter_paths)
            else:
                parameter.values_list[:0] = added
                if added and (parent := getattr(parameter, "parent", None)) is not None:
                    parent.clear_parent_cache()
            self._indexes.pop(id(parameter), None)

        patches.set(module, "uprate_parameter", uprate_parameter)
        patches.on_undo(lambda: self._start_a_pass(None))

    def _start_a_pass(self, paths: Any) -> None:
        """Forget the last pass over a tree, since the country's code may have run meanwhile."""
        self._paths = paths
        self._indexes: dict[int, bytes] = {}
        self._results: dict[bytes, Any] = {}
        self._is_untouched = bool(paths) and all(map(self._is_the_engines, self.relies_on()))

    def trials(self) -> Iterator[Callable[[], object]]:
        def uprated(uprating: Any) -> object:
            index = {f"{year}-01-01": year - 1990 for year in range(2000, 2004)}
            amount = {"values": {"2001-01-01": 100}, "metadata": {"uprating": uprating}}
            tree = self.engine.node_type("", data={"index": index, "amount": amount})
            self.engine.find(_UPRATING).uprate_parameters(tree)
            return [(type(entry), vars(entry)) for entry in tree.amount.values_list]

        rounded = {"parameter": "index", "rounding": {"type": "upwards", "interval": 5}}
        return (functools.partial(uprated, each) for each in ("index", rounded, "missing"))

    def _entries_for(self, parameter: Any, root: Any) -> list[Any]:
        module, paths = self._module, self._paths
        name = module.get_uprating_dependency_name(parameter)
        index = module.get_uprating_parameter(root, parameter, name, paths)
        if id(index) not in self._indexes:
            self._indexes[id(index)] = key_of(self._inputs_of(index))

        def compute() -> bytes:
            def get_parameter(*arguments: Any) -> Any:
                if (found := look_up(*arguments)) is not index:
                    raise NotCachedError
                return found

            look_up, twin, old = module.get_parameter, copy.copy(parameter), parameter.values_list
            twin.values_list, twin.parent = [*old], None
            with Patches().set(module, "get_parameter", get_parameter):
                self._uprate(twin, root, {id(twin): paths[id(parameter)]})
            return _packed(twin.values_list, old, parameter.name)

        def entries(data: bytes) -> list[Any]:
            if data not in self._results:
                kind, dates, values = pickle.loads(data)
                self._results[data] = kind, [*map(sys.intern, dates)], values
            return _entries(parameter.name, *self._results[data])

        inputs = (
            _digest_of_code(self.engine),
            self._indexes[id(index)],
            self._inputs_of(parameter),
        )
        return self.store.get(b"uprating\0" + b"".join(inputs), compute, entries)

    def _inputs_of(self, parameter: Any) -> bytes:
        def kept(attributes: dict[str, Any]) -> list[Any]:
            return [each for each in attributes.items() if each[0] not in _NOT_AN_INPUT]

        if type(parameter) is not self.engine.leaf_type:
            raise NotCachedError
        entries = [(type(x), type(x.value), x.value, kept(vars(x))) for x in parameter.values_list]
        return repr([kept(vars(parameter)), kept(parameter.metadata), entries]).encode()


@functools.cache
def _functions_of(module: ModuleType) -> set[str]:
    """Return the names of a module's functions. The first answer is from before any patch."""
    functions = (each for each in vars(module).values() if inspect.isfunction(each))
    return {each.__name__ for each in functions if each.__module__ == module.__name__}


def _packed(entries: list[Any], old: list[Any], name: str) -> bytes:
    """Return what `_entries` needs to make the new entries, if it would make just those."""
    added = entries[: len(entries) - len(old)]
    kind = type(added[0]) if added else object
    parts = kind, [each.instant_str for each in added], [each.value for each in added]
    made = [(type(each), vars(each)) for each in _entries(name, *parts)]
    are_the_same = made == [(type(each), vars(each)) for each in added]
    are_numbers = all(isinstance(each.value, int | float) for each in added)
    if not (are_the_same and are_numbers and [*map(id, entries)] == [*map(id, added + old)]):
        raise NotCachedError
    return pickle.dumps(parts)


def _entries(name: str, kind: Any, dates: list[str], values: list[Any]) -> list[Any]:
    entries = [*map(object.__new__, [kind] * len(dates))]
    for entry, date, value in zip(entries, dates, values, strict=True):
        entry.name, entry.instant_str, entry.file_path = name, date, None
        entry.metadata, entry.value = {}, value
    return entries
