"""Change a loaded country in place: for good after a file was edited, or for one trial's cases."""

import ast
import functools
import gc
import linecache
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

from lowtide.core.engines.adapter import Engine, System
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.trees import replace_values
from lowtide.core.plan.files import normal
from lowtide.core.protocol.messages import Edit, NewAttribute, NewCode, NewValues, ShorterList


class MustLoadAgainError(Exception):
    """An edit cannot be applied to the loaded country. The message says why."""


class LiveCode:
    """Gives the loaded country's functions the bodies that they have on disk now.

    `accepts` is the engine's check of a formula. `ran` has the functions that ran while loading,
    as FILE:NAME.
    """

    def __init__(self, accepts: Callable[[FunctionType], bool], ran: Collection[str] = ()) -> None:
        self._accepts, self._ran = accepts, ran
        self._functions: dict[str, list[FunctionType]] = {}
        self._classes: dict[str, list[type]] = {}
        # The collector lists nothing that is frozen.
        gc.unfreeze()
        for each in gc.get_objects():
            if type(each) is FunctionType:
                self._functions.setdefault(each.__code__.co_filename, []).append(each)
            elif issubclass(type(each), type) and "__firstlineno__" in vars(each):
                module = sys.modules.get(str(vars(each).get("__module__")))
                home = getattr(module, "__dict__", {}).get("__file__") or ""
                self._classes.setdefault(home, []).append(each)
        gc.freeze()

    def replace(self, sources: Mapping[str, tuple[bytes, bytes]]) -> None:
        """Replace the code of each file. After an error, this process must not be used again."""
        for file, (old, new) in sources.items():
            if (edited := edited_functions(old, new)) is None:
                raise MustLoadAgainError("more than the bodies of functions changed")
            if ran := [name for name in edited if f"{file}:{name}" in self._ran]:
                raise MustLoadAgainError(f"{min(ran)} runs while the country loads")
            for spelling in self._spellings_of(file):
                self._replace_in(spelling, old, new, edited)
        linecache.clearcache()

    def functions_in(self, file: str) -> list[FunctionType]:
        """Return a file's functions, with those that were made since, as by importing a reform."""
        names = self._spellings_of(file)
        young = (each for each in gc.get_objects() if type(each) is FunctionType)
        found = [each for name in names for each in self._functions.get(name, ())]
        return [*{*found, *(each for each in young if each.__code__.co_filename in names)}]

    def _spellings_of(self, file: str) -> set[str]:
        # A country may spell the folder of its variables with `..`.
        return {file, *(name for name in self._functions if ".." in name and normal(name) == file)}

    def _replace_in(self, file: str, old: bytes, new: bytes, edited: set[str]) -> None:
        # Every function gets new code, even an unedited one, because its lines may have moved.
        pairs = dict(_pairs(_compiled(old, file), _compiled(new, file), edited))
        for function in self._functions.get(file, ()):
            before, now = function.__code__, pairs.get(function.__code__)
            if now is None:
                raise MustLoadAgainError(f"the code of {before.co_qualname} is not its file's")
            if (now.co_freevars, now.co_flags) != (before.co_freevars, before.co_flags):
                raise MustLoadAgainError(f"{now.co_qualname} became another kind of function")
            function.__code__ = now
            if now.co_qualname in edited and not self._accepts(function):
                raise MustLoadAgainError(f"the engine must check {now.co_qualname}")
        lines = {(x.co_qualname, x.co_firstlineno): y.co_firstlineno for x, y in pairs.items()}
        for kind in self._classes.get(file, ()):
            line = vars(kind)["__firstlineno__"]
            type.__setattr__(kind, "__firstlineno__", lines.get((kind.__qualname__, line), line))


class Editor:
    """Applies a trial's edits to each system that a case gets, and undoes them afterwards."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._patches = engine, Patches()
        self.edits: Sequence[Edit] = ()

    @functools.cached_property
    def code(self) -> LiveCode:
        """Find the functions. Ask before the fork, which would copy each page that this touches."""
        return LiveCode(self._engine.accepts_formula)

    def system_acquired(self, system: System, key: str) -> None:
        self._patches = self.applied(self.edits, system)

    def system_released(self, system: System) -> None:
        self._patches.undo()

    def applied(self, edits: Sequence[Edit], system: System) -> Patches:
        patches = Patches()
        for edit in edits:
            match edit:
                case NewCode():
                    text = "\n" * (edit.first_line - 1) + edit.text
                    self.swap(patches, edit.file, text)
                case NewValues():
                    for name in edit.names:
                        replace_values(patches, system.parameters, name, edit.values)
                    self._engine.forget_instants(system)
                    patches.on_undo(lambda: self._engine.forget_instants(system))
                case NewAttribute():
                    patches.set(system.variables[edit.variable], edit.name, edit.value)
                case ShorterList():
                    self._shorten(patches, edit)
        return patches

    def swap(self, patches: Patches, file: str, source: str | ast.Module) -> None:
        """Give a file's functions the code that they have in `source`, which is a part of it."""
        with warnings.catch_warnings(action="ignore"):
            pending, codes = [compile(source, file, "exec", dont_inherit=True)], {}
        while pending:
            code = pending.pop()
            codes[code.co_qualname, code.co_firstlineno] = code
            pending += (each for each in code.co_consts if type(each) is CodeType)
        for function in self.code.functions_in(file):
            old = function.__code__
            new = codes.get((old.co_qualname, old.co_firstlineno))
            # Two lambdas on one line could not be told apart.
            if new and old.co_name != "<lambda>" and new.co_freevars == old.co_freevars:
                patches.set(function, "__code__", new.replace(co_filename=old.co_filename))

    def _shorten(self, patches: Patches, edit: ShorterList) -> None:
        modules = (vars(each) for each in list(sys.modules.values()) if type(each) is ModuleType)
        for held in [x[edit.name] for x in modules if x.get("__file__") == edit.file]:
            patches.on_undo(functools.partial(held.__setitem__, slice(None), [*held]))
            held[:] = [each for each in held if each != edit.entry]


def edited_functions(old: bytes, new: bytes) -> set[str] | None:
    """Return the outermost functions whose bodies differ, or None if anything else does."""
    (old_rest, old_bodies), (new_rest, new_bodies) = _split(old), _split(new)
    if old_rest != new_rest:
        return None
    return {name for name, bodies in new_bodies.items() if bodies != old_bodies[name]}


def _split(source: bytes) -> tuple[str, dict[str, list[str]]]:
    """Return a dump of the file without its functions' bodies, and a dump of each body."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    bodies: dict[str, list[str]] = {}

    def take_bodies(node: Any, prefix: str) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
                body = repr([*map(ast.dump, child.body)])
                bodies.setdefault(prefix + child.name, []).append(body)
                # A docstring is an attribute of the function, and no part of its code.
                child.body = child.body[:1] if ast.get_docstring(child) is not None else []
            else:
                inner = f"{child.name}." if isinstance(child, ast.ClassDef) else ""
                take_bodies(child, prefix + inner)

    take_bodies(tree, "")
    return ast.dump(tree), bodies


def _compiled(source: bytes, file: str) -> CodeType:
    # A warning is part of what loading reports.
    with warnings.catch_warnings(action="error"):
        try:
            return compile(source, file, "exec", dont_inherit=True)
        except (SyntaxError, Warning) as error:
            raise MustLoadAgainError(str(error)) from None


def _pairs(old: CodeType, new: CodeType, edited: set[str]) -> Iterator[tuple[CodeType, CodeType]]:
    """Yield each code object with its new version, except those inside an edited function."""
    yield old, new
    if old.co_qualname not in edited:
        before, now = ([x for x in each.co_consts if type(x) is CodeType] for each in (old, new))
        if [x.co_qualname for x in before] != [x.co_qualname for x in now]:
            raise MustLoadAgainError(f"the functions inside {old.co_qualname} cannot be matched")
        for pair in zip(before, now, strict=True):
            yield from _pairs(*pair, edited)
