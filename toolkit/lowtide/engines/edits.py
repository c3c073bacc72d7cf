"""Notice when a case edits a parameter or a variable of a system that other cases use.

Comparing whole systems after each case would cost more than most cases do. So assignments are
noted as they happen, and only what was assigned to is looked at afterwards.
"""

import contextlib
import copy
import gc
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

from lowtide.engines.adapter import ABSENT, Engine, System
from lowtide.engines.patching import Patches
from lowtide.engines.trees import leaves_of

_STEP = re.compile(r"\[(\d+)\]|([^.\[\]]+)")
_DATE_AT_THE_END = re.compile(r"\[[^\[\]]*-[^\[\]]*\]$")


class EditWatch:
    """Between `begin` and `end` it holds what was assigned to. Otherwise it holds no system."""

    def __init__(self, engine: Engine, tree: Any) -> None:
        """`tree` is the baseline's, whose lists every clone shares."""
        self._engine = engine
        self._touched: dict[tuple[int, str], tuple[Any, Any]] | None = None
        self._variables: dict[str, Any] = {}
        self.aliases: set[str] = set()
        """Of the last case's edits, the names that it gave to values at an instant and that no
        parameter has. They hide nothing, and a loop over their node does not meet them."""
        lists = {
            id(entry.value): (leaf.name, entry.value)
            for leaf in leaves_of(tree)
            for entry in leaf.values_list
            if type(entry.value) is list
        }
        self._list_names = [name for name, _ in lists.values()]
        self._lists = [held for _, held in lists.values()]
        self._lists_before = copy.deepcopy(self._lists)
        self._leaf, self._entry, self._at_instant = (
            engine.find("parameters", name)
            for name in ("Parameter", "ParameterAtInstant", "ParameterNodeAtInstant")
        )
        self._variable = engine.find("variables", "Variable")
        self._instant_patches = Patches()

    @contextlib.contextmanager
    def on(self) -> Iterator[None]:
        add_child = self._engine.node_type.add_child

        def adding(node: Any, name: str, child: Any) -> Any:
            self._note(node, name, ABSENT)
            return add_child(node, name, child)

        with Patches() as patches, self._instant_patches:
            patches.set(self._engine.node_type, "add_child", adding)
            patches.set(self._leaf, "__setattr__", self._noting("values_list".__eq__))
            patches.set(self._entry, "__setattr__", self._noting("value".__eq__))
            patches.set(self._variable, "__setattr__", self._noting(_is_public))
            self._watch_instants(is_eager=self._engine.copies_whole_instants())
            yield

    def begin(self, system: System) -> None:
        self._touched, self._variables, self.aliases = {}, system.variables.copy(), set()

    def end(self, system: System) -> list[str]:
        touched, self._touched = self._touched or {}, None
        before, self._variables = self._variables, {}
        found = [self._name_if_changed(system, name, *each) for (_, name), each in touched.items()]
        if before != system.variables:
            names = {*before, *system.variables}
            found += sorted(n for n in names if before.get(n) is not system.variables.get(n))
        if self._lists != self._lists_before:
            pairs = zip(self._list_names, self._lists, self._lists_before, strict=True)
            found += [name for name, now, then in pairs if now != then]
            self._lists_before = copy.deepcopy(self._lists)
        return list(dict.fromkeys(filter(None, found)))

    def _note(self, owner: Any, name: str, old: Any) -> None:
        if self._touched is not None:
            self._touched.setdefault((id(owner), name), (owner, old))

    def _noting(self, matters: Callable[[str], bool]) -> Callable[[Any, str, Any], None]:
        def assign(owner: Any, name: str, value: Any) -> None:
            if matters(name) and self._touched is not None:
                old = getattr(owner, name, ABSENT)
                if old is not ABSENT and not _is_the_same(old, value):
                    self._note(owner, name, old)
            object.__setattr__(owner, name, value)

        return assign

    def _watch_instants(self, *, is_eager: bool) -> None:
        """What a formula gets from `parameters(period)` is cached, and so is shared too."""
        construct = self._at_instant.__init__

        def assign(node: Any, name: str, value: Any) -> None:
            if name[0] != "_":
                self._note(node, name, vars(node).get(name, ABSENT))
            object.__setattr__(node, name, value)

        def unwatched(node: Any, *arguments: Any) -> None:
            # This one call builds a whole tree, with an assignment for each of its nodes.
            self._instant_patches.undo()
            try:
                construct(node, *arguments)
            finally:
                self._watch_instants(is_eager=True)

        self._instant_patches.set(self._at_instant, "__setattr__", assign)
        if is_eager:
            self._instant_patches.set(self._at_instant, "__init__", unwatched)

    def _name_if_changed(self, system: System, name: str, owner: Any, old: Any) -> str | None:
        if isinstance(owner, self._variable):
            is_shared = system.variables.get(owner.name) is owner
            return owner.name if is_shared and not _is_the_same(old, getattr(owner, name)) else None
        if isinstance(owner, self._at_instant):
            now = vars(owner).get(name)
            is_shared = any(_find(root, owner._name) is owner for root in _instants_of(system))
            # The engine itself sets a child that has the name of one of the node's methods.
            is_edit = not (hasattr(type(owner), name) or _is_the_same(old, now))
            if not (is_shared and is_edit):
                return None
            path = _joined(owner._name, name)
            if old is ABSENT and _find(system.parameters, path) is None:
                self.aliases.add(path)
            return path
        if isinstance(owner, self._entry):
            leaf = _find(system.parameters, _DATE_AT_THE_END.sub("", owner.name))
            is_shared = any(entry is owner for entry in getattr(leaf, "values_list", ()))
            return leaf.name if is_shared and not _is_the_same(old, owner.value) else None
        if _find(system.parameters, owner.name) is not owner:
            return None
        if isinstance(owner, self._leaf):
            return owner.name if _differ_at_some_date(old, owner.values_list) else None
        return _joined(owner.name, name) if name in owner.children else None


def _is_public(name: str) -> bool:
    return name[0] != "_"


def _is_the_same(old: Any, new: Any) -> bool:
    if type(old) is list is type(new):
        return len(old) == len(new) and all(map(operator.is_, old, new))
    return old is new or (
        type(old) in (int, float, str, bool) and type(new) is type(old) and old == new
    )


def _differ_at_some_date(old: list[Any], new: list[Any]) -> bool:
    def value(entries: list[Any], date: str) -> Any:
        return next((entry.value for entry in entries if entry.instant_str <= date), None)

    return any(
        value(old, each.instant_str) != value(new, each.instant_str) for each in (*old, *new)
    )


def _instants_of(system: System) -> Iterator[Any]:
    """The cached trees that formulas have got from `parameters(period)`."""
    if cache := vars(system.parameters).get("_at_instant_cache"):
        yield from cache.values()
    else:
        # OpenFisca caches by the argument, whatever its type, and offers no way to list them.
        lookup = getattr(type(system).get_parameters_at_instant, "cache_info", None)
        held = gc.get_referents(type(system).get_parameters_at_instant) if lookup else ()
        for key in (key for table in held if type(table) is dict for key in list(table)):
            if isinstance(key, tuple) and key[0] is system:
                yield system.get_parameters_at_instant(*key[1:])


def _find(root: Any, name: str) -> Any:
    found = root
    try:
        for index, child in _STEP.findall(name):
            found = found.brackets[int(index)] if index else getattr(found, child)
    except (AttributeError, IndexError):
        return None
    return found


def _joined(parent: str, name: str) -> str:
    return f"{parent}.{name}" if parent else name
