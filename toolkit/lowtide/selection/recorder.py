"""Gather what each case depends on, from everything that watches a worker."""

import contextlib
import functools
import gc
import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType
from typing import Any

from lowtide.core.engines.adapter import System
from lowtide.core.engines.calculations import formula_in_force, is_default
from lowtide.core.engines.edits import is_part_of
from lowtide.core.engines.observer import Observer, Subscriber, reads
from lowtide.core.engines.observer.reads import Read
from lowtide.core.engines.shortcuts.store import Store
from lowtide.core.engines.trees import History, is_replaced_at
from lowtide.core.plan.files import Use
from lowtide.core.worker.inputs import InputListener, watch_inputs
from lowtide.core.worker.outline import ANY_NAME, Outline, Piece
from lowtide.core.worker.tracing import start_tracing
from lowtide.selection import dependencies as d
from lowtide.selection.caches import watch_imports, watch_lru_caches
from lowtide.selection.files import ProjectFiles
from lowtide.selection.state import State
from lowtide.selection.value_digests import is_project_module, key_of

_PREFIXES = {
    reads.VALUE: d.PARAMETER,
    reads.ENTRIES: d.PARAMETER,
    reads.EXISTS: d.EXISTS,
    reads.UNDER: d.UNDER,
    reads.INDEXED: d.UNDER,
    reads.BRACKET: d.BRACKET,
    reads.VARIABLES: d.EVERY_VARIABLE,
    reads.SYSTEM_TEXT: f"{d.DESCRIPTION}{d.THE_SYSTEM}.",
}
Function = tuple[str, str]
"""The path of its file, and its qualified name."""


@dataclass
class Scope:
    """All that was seen during one case, one import, or one call of a cached function."""

    reads: set[Read] = field(default_factory=set)
    functions: set[Function] = field(default_factory=set)
    others: set[str] = field(default_factory=set)


def _is_part_of_an_import(frame: FrameType, code: CodeType) -> bool:
    """Check whether it is a lambda or a comprehension that its own module runs on import."""
    caller, file = frame.f_back, code.co_filename
    while code.co_qualname[0] == "<" and caller and caller.f_globals is frame.f_globals:
        if (code := caller.f_code).co_name == d.MODULE:
            return code.co_filename == file
        caller = caller.f_back
    return False


def _takes_nothing(code: CodeType) -> bool:
    """Check for a plain function that has no arguments, and no variables of an outer function."""
    unusual = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR
    is_plain = code.co_flags & inspect.CO_OPTIMIZED and not code.co_flags & unusual
    return bool(is_plain) and not (code.co_argcount or code.co_kwonlyargcount or code.co_freevars)


class Recorder(Subscriber, InputListener):
    """Notes what each case depends on.

    Starts before the country is imported. Until `finish_loading`, it notes what loading does.

    What one case leaves for another is kept as a *link*: whoever depends on one of the link's keys
    also depends on all that was seen where it was left.
    """

    in_python_tests = needs_reads = True

    def __init__(
        self,
        files: ProjectFiles,
        known: Collection[str],
        observer: Observer,
        is_stale: Callable[[FrameType], bool],
    ) -> None:
        """Start recording.

        `known` names the files that the snapshot covers, whether they load or not.
        """
        self._files, self._known, self._observer = files, known, observer
        self._is_stale = is_stale
        self._name_of = functools.cache(files.name)
        self._key_of = functools.cache(functools.partial(key_of, name_of=self._name_of))
        self._not_the_projects: dict[str, object] = {}
        self.store = Store()
        """The load cache, once the country has opened it."""
        self._outline = functools.cache(lambda path: Outline.without_code(path, self.store))
        self._state = State(observer.engine, self._name_of)
        self.loading = self._scope = Scope()
        self.opened_by_the_loader: set[str] = set()
        self.namespaces: dict[str, dict[str, Any]] = {}
        """The globals of each file that ran while loading, by its path."""
        self.links: list[tuple[list[str], set[str]]] = []
        self._names: dict[Function, list[str]] = {}
        self._reader: str | None = None
        self._watches_state = False
        self._call_state: State | None = None
        self._checked_for_the_clock: set[Function] = set()
        self._made: set[str] = set()
        self._left_behind: set[str] = set()
        self._assigned: dict[int, tuple[Any, set[str]]] | None = None
        """What the project has set on the engine's objects, while a case has its system."""
        self.written_dates = observer.note_written_dates()
        observer.subscribe(self)
        self._inputs = watch_inputs(self, observer.engine.package, self._name_of)
        watch_imports(self)
        watch_lru_caches(self, self._name_of)
        self._tracer = start_tracing(self._started)

    @property
    def is_loading(self) -> bool:
        return self._scope is self.loading

    def finish_loading(self) -> None:
        self._observer.loading_patches.undo()
        if not self._tracer.renew():
            self.loading.others.add(d.ALWAYS + "a profiler kept lowtide from seeing what ran")
        # Only the supervisor knows what values the environment started with.
        variables = {name for name in self.loading.others if name.startswith(d.ENVIRONMENT)}
        self._switch_to(Scope(others=variables))

    def stop(self) -> None:
        """Take off the hooks that would slow the cases down."""
        self._tracer.pause()
        self._inputs.listener = None
        self._observer.unsubscribe(self)

    def find_functions(self) -> None:
        # A conftest may have frozen them, and then they cannot be listed.
        gc.unfreeze()
        self._state.find_functions()

    @contextlib.contextmanager
    def watching(self, reader: str, found: set[str], *, watches_state: bool) -> Iterator[None]:
        """Watch a case, or the import of a file of Python tests, and fill `found` at the end."""
        outer, self._reader = self._switch_to(Scope()), reader
        self._watches_state = watches_state
        try:
            yield
        finally:
            self._compare_state()
            self._observer.reads.scales.clear()
            scope = self._switch_to(outer)
            scope.reads -= self._observer.reads.take_own_values()
            found |= self._dependencies(scope)
            if not self._tracer.renew():
                found.add(d.ALWAYS + "a profiler kept lowtide from seeing what ran")
            if self._left_behind:
                self.links.append((sorted(self._left_behind), found))
            self._reader, self._left_behind, self._made = None, set(), set()
            self._watches_state = False

    def take_between_cases(self) -> set[str]:
        """Return what hooks ran or read outside any case."""
        return self._dependencies(self._switch_to(Scope()))

    def system_acquired(self, system: System, key: str, *, is_new: bool) -> None:
        if is_new:
            # Later cases get this system from the cache, and will not be seen to build it.
            self.links.append(([d.SYSTEM + key], self._dependencies(self._current())))
        if is_new and key:
            self._state.find_functions()
        self._scope.others.add(d.SYSTEM + key)
        self._observer.reads.check_system(system)
        self._state.watch_system(system)
        self._assigned = {}

    def note_replaced(self, histories: Iterable[tuple[str, History, History]]) -> None:
        """Note the parameters for which the running case has read only its own reform's values."""
        dates = {read[3] for read in self._observer.reads.current if type(read) is tuple} - {""}
        for name, new, old in histories:
            if is_replaced_at(dates, new, old):
                self._scope.others.add(d.REPLACED + name)

    def system_released(self, system: System) -> None:
        """Compare the system now, so that nothing here keeps it from being evicted."""
        assigned, self._assigned = self._assigned or {}, None
        is_shared = self._observer.reads.ignoring(is_part_of)
        for owner, names in assigned.values():
            if is_shared(system, owner):
                for name in names:
                    if path := self._observer.reads.as_a_child(owner, name):
                        # By its name too, because nothing is noted while a system is being cloned.
                        self._left_behind |= {d.EXISTS + path, d.PARAMETER + path, d.NAME + name}
                    else:
                        self._left_behind.update(self._keys(None, name))
        self._compare_state()

    # What the observer tells.

    def formula_ran(self, variable: Any, period: Any, result: Any) -> None:
        if formula := formula_in_force(variable, period):
            key, seen = self._key_of(variable.name, formula), self._scope.others
            if d.GAVE_A_VALUE + key not in seen:
                kind = d.GAVE_THE_DEFAULT if is_default(variable, result) else d.GAVE_A_VALUE
                seen.add(kind + key)

    def using_scale(self, scale: Any) -> None:
        self._observer.reads.note_use_of_scale(scale)

    def adding_child(self, node: Any, name: str, child: Any) -> None:
        self._observer.reads.note_new_child(node, name, child)

    def assigning(self, owner: Any, name: str, value: Any) -> None:
        is_at_instant = issubclass(type(owner), self._observer.engine.at_instant_type)
        if name in ("_name", "_instant_str") if is_at_instant else self._assigned is None:
            return
        frame: Any = sys._getframe(1)
        while frame.f_globals.get("__name__", "").startswith("lowtide."):
            frame = frame.f_back
        if not self._name_of(frame.f_code.co_filename):
            return
        if is_at_instant:
            self._observer.reads.note_own_value(owner, name, self._observer.baseline)
        elif self._assigned is not None:
            self._assigned.setdefault(id(owner), (owner, set()))[1].add(name)

    # What `Inputs` tells.

    def opened(self, path: str, use: Use, *, by_the_loader: bool = False) -> None:
        for name in self._files.names(path):
            if self.is_loading and by_the_loader:
                self.opened_by_the_loader.add(name)
            elif by_the_loader and use is Use.READ and path.endswith(".py"):
                pass  # What runs in it is seen, function by function.
            elif path not in self._made:
                self._scope.others.add(use + name)

    def read_variable(self, name: str) -> None:
        self._scope.others.add(d.ENVIRONMENT + name)

    def wrote(self, path: str, *, from_scratch: bool) -> None:
        if self._reader:
            self._made.update([path] if from_scratch else ())
            self._left_behind.update(d.FILE + name for name in self._files.names(path))

    def escaped(self, how: str, *, by_the_project: bool) -> None:
        if self._reader:
            self._scope.others.add(d.ALWAYS + how)

    # What the imports and the caches tell.

    def importing(self, load: Callable[[], Any]) -> Any:
        """Call `load` to import a module for the first time, and return its result."""
        if self.is_loading:
            return load()
        with self.inner_scope() as scope:
            module = load()
        if keys := self._top_level_of(module):
            self.links.append((keys, self._dependencies(self._to_remember(scope))))
            self._state.find_functions()
        return module

    def imported(self, name: str, attributes: Sequence[str] | None, by: FrameType) -> None:
        """Hear of an import statement. `attributes` is None if it gave the module itself."""
        module: Any = sys.modules.get(name)
        # policyengine-core runs an import statement for each value that a formula asks for.
        if self._not_the_projects.get(name) is module or self.is_loading:
            return
        if not is_project_module(module, self._name_of):
            self._not_the_projects[name] = module
            return
        piece = self._piece((by.f_code.co_filename, by.f_code.co_qualname))
        self._scope.others.update(self._top_level_of(module))
        if "__version__" in piece.attributes and (path := vars(module).get("__file__")):
            # The digest of a top level leaves the version out, because every merge changes it.
            self._scope.others.update(self._names_of((path, d.MODULE)))
        # Whoever gets a module can also get the modules that it holds.
        pending = [vars(module).get(each) for each in attributes] if attributes else [module]
        reached = set()
        while pending:
            if is_project_module(each := pending.pop(), self._name_of) and each not in reached:
                reached.add(each)
                self._scope.others.update(self._top_level_of(each))
                pending += vars(each).values()
        for state in self._states():
            state.watch_globals(vars(module), attributes or piece.attributes, piece)

    @contextlib.contextmanager
    def inner_scope(self) -> Iterator[Scope]:
        outer = self._switch_to(inner := Scope())
        try:
            yield inner
        finally:
            self._return_to(outer)

    def _return_to(self, outer: Scope) -> None:
        inner = self._switch_to(outer)
        outer.functions |= inner.functions
        self.add_to_case(Scope(inner.reads, set(), inner.others))

    def to_cache(self, scope: Scope) -> Scope:
        self.links.append(([d.SOME_CACHE], self._dependencies(scope := self._to_remember(scope))))
        return scope

    def _to_remember(self, scope: Scope) -> Scope:
        """Return what a cached result depends on.

        If it read a variable, that is all that the case did.
        """
        scope = self._current() if any(type(read) is str for read in scope.reads) else scope
        names = {name for function in scope.functions for name in self._names_of(function)}
        whole_tree = [reads.WHOLE_TREE] if self._observer.reads.has_whole_tree else []
        return Scope({*scope.reads, *whole_tree}, set(), scope.others | names)

    def add_to_case(self, scope: Scope) -> None:
        self._observer.reads.current |= scope.reads
        self._scope.others |= scope.others

    def handed_out(self, cache: str, value: object) -> None:
        self._scope.others.add(d.CACHE + cache)
        if self._watches_state:
            self._state.watch_result(d.CACHE + cache, value)

    # The code that runs.

    def _started(self, code: CodeType) -> bool:
        function = (code.co_filename, code.co_qualname)
        if function in self._scope.functions:
            return True
        frame = sys._getframe(2)
        if not self._name_of(code.co_filename):
            return self._inputs.code_started(frame)
        if code.co_name == d.MODULE and self._is_stale(frame):
            file = self._name_of(code.co_filename)
            self._scope.others.add(f"{d.ALWAYS}the bytecode of {file} differs from its source")
        if self.is_loading:
            self._scope.functions.add(function)
            self.namespaces[code.co_filename] = frame.f_globals
        # A module's own comprehensions would seem to change every global that it goes on to define.
        elif not _is_part_of_an_import(frame, code):
            self._started_after_loading(function, frame)
        return True

    def _started_after_loading(self, function: Function, frame: FrameType) -> None:
        code, namespace = frame.f_code, frame.f_globals
        if self._watches_state and not self._call_state and _takes_nothing(code):
            self._follow_call(frame)
        self._scope.functions.add(function)
        if function not in self._checked_for_the_clock:
            self._checked_for_the_clock.add(function)
            # A conftest reads the clock to time the tests, which decides nothing.
            counts_clock = not code.co_filename.endswith("conftest.py")
            if self._piece(function).asks_the_time(namespace, counts_clock=counts_clock):
                self._names_of(function).append(f"{d.ALWAYS}{code.co_qualname} asks for the time")
        if code.co_flags & inspect.CO_OPTIMIZED:
            for state in self._states():
                state.watch_function(function, self._piece(function), namespace)

    def _follow_call(self, frame: FrameType) -> None:
        """Follow a function with no arguments.

        If it fills a global, only its own reads are passed on.
        """
        outer = self._switch_to(inner := Scope())
        self._call_state = state = self._state.for_one_call()

        def ended() -> None:
            self._call_state = None
            self._return_to(outer)
            changes = self._state.take_changes_of(state)
            if keys := {key for change in changes for key in self._keys(*change)}:
                self.links.append((sorted(keys), self._dependencies(self._to_remember(inner))))

        self._tracer.call_at_end(frame, ended)

    def _states(self) -> list[State]:
        return [*filter(None, [self._state, self._call_state])] if self._watches_state else []

    def _piece(self, function: Function) -> Piece:
        if not self._name_of(function[0]):
            return Piece()
        outline = self._outline(function[0])
        return outline.pieces.get(outline.piece_of(function[1]) or "") or Piece()

    def _names_of(self, function: Function) -> list[str]:
        if function not in self._names:
            path, file = function[0], self._name_of(function[0]) or ""
            is_loaded = path in self.namespaces
            piece = self._outline(path).piece_of(function[1])
            if piece is None or not (is_loaded or file in self._known):
                self._names[function] = [d.FILE + name for name in self._files.names(path)]
            else:
                # A file that was imported late has no digests of its constants.
                pieces = dict.fromkeys([piece] if is_loaded else [piece, d.MODULE])
                self._names[function] = [d.function(file, each) for each in pieces]
        return self._names[function]

    def _top_level_of(self, module: object) -> list[str]:
        path = vars(module).get("__file__") if is_project_module(module, self._name_of) else None
        if path in self.namespaces:
            return [f"{d.TOP_LEVEL}{self._name_of(path)}"]
        return self._names_of((path, d.MODULE)) if path else []

    def _current(self) -> Scope:
        self._scope.reads = self._observer.reads.current
        return self._scope

    def _switch_to(self, scope: Scope) -> Scope:
        outer, self._scope = self._current(), scope
        self._observer.reads.current = scope.reads
        return outer

    def _dependencies(self, scope: Scope) -> set[str]:
        found = scope.others.union(*map(self._names_of, scope.functions))
        dates: dict[str, list[str]] = {}
        for read in scope.reads:
            if type(read) is not tuple:
                found.add(f"{d.VARIABLE}{read}")
                continue
            kind, node, key, date = read
            name = (
                f"{_PREFIXES[kind]}{node}.{key}" if node and key else _PREFIXES[kind] + node + key
            )
            if date:
                dates.setdefault(name, []).append(date)
                if kind == reads.UNDER:
                    dates.setdefault(d.READ_WHOLE + node, []).append(date)
            else:
                found.add(name)
        return found.union(d.with_dates(name, sorted(set(each))) for name, each in dates.items())

    # What a case leaves behind.

    def _compare_state(self) -> None:
        for owner, name in self._state.changes():
            self._left_behind.update(self._keys(owner, name))

    def _keys(self, owner: Any, name: str) -> Iterator[str]:
        """Return what another case must depend on, if it is able to use this attribute."""
        if type(owner) is str:
            yield owner
        elif type(owner) is FunctionType:
            # The functions that one function defines share its variables.
            path, outer = (
                owner.__code__.co_filename,
                owner.__code__.co_qualname.split(".<locals>")[0],
            )
            for piece in (
                each for each in self._outline(path).pieces if f"{each}.".startswith(f"{outer}.")
            ):
                yield self._names_of((path, piece))[0]
            yield from self._names_of((path, owner.__code__.co_qualname))
            yield from [d.NAME + name] if name in vars(owner) else ()
        elif type(owner) is dict:
            yield from self._keys_of_a_global(owner, name)
        elif any(name in self._piece(function).words for function in self._scope.functions):
            yield d.NAME + name
            yield d.NAME + ANY_NAME + getattr(owner, "__name__", "tax_benefit_system")
        else:
            # Its name was made up on the spot, so there is no telling who else can use it.
            yield d.EVERY_LATER_CASE

    def _keys_of_a_global(self, namespace: dict[str, Any], name: str) -> Iterator[str]:
        path = namespace.get("__file__") or ""
        if path not in self.namespaces and self._name_of(path):
            yield from self._names_of((path, d.MODULE))
            value = namespace.get(name)
            if isinstance(value, list | dict | set) or hasattr(value, "__dict__"):
                loaded = (pair for each in self.namespaces.values() for pair in each.items())
                yield from (d.NAME + other for other, held in loaded if held is value)
        if self._name_of(path) != self._reader:
            yield d.NAME + name
            yield d.NAME + ANY_NAME + d.module_word(path)
