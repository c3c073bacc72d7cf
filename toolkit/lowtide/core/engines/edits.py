"""Notice when a case edits a parameter or a variable of a system that other cases use.

Comparing whole systems after each case would cost more than most cases do. So assignments are
noted as they happen, and only what was assigned to is looked at afterwards.
"""

import copy
import gc
import operator
import re
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from lowtide.core.engines.adapter import Engine, System
from lowtide.core.engines.observer import SCALE_LISTS, Subscriber
from lowtide.core.engines.patching import ABSENT
from lowtide.core.engines.trees import find, joined, leaves_of

_DATE_AT_THE_END = re.compile(r"\[[^\[\]]*-[^\[\]]*\]$")


class Edit(NamedTuple):
    name: str
    before: Any
    after: Any


class EditWatch(Subscriber):
    """Notes the edits between `begin` and `end`. At other times it keeps no system alive."""

    def __init__(self, engine: Engine, lists: Sequence[tuple[str, list[Any]]]) -> None:
        """Start watching. `lists` are the baseline's, which every clone shares."""
        self._engine = engine
        self._touched: dict[tuple[int, str], tuple[Any, Any]] | None = None
        self._variables: dict[str, Any] = {}
        self.aliases: set[str] = set()
        """The last case's edits that only gave a new name to a value at an instant. Such a name
        hides no parameter, and a loop over its node does not meet it."""
        self._list_names = [name for name, _ in lists]
        self._lists = [held for _, held in lists]
        self._lists_before = copy.deepcopy(self._lists)
        self._scale_names: dict[int, str] = {}
        """The name of each scale at one date, by its id. An entry may safely outlast its scale."""
        self._scales: dict[int, tuple[Any, dict[str, list[Any]]]] = {}
        self._leaf, self._entry = engine.leaf_type, engine.entry_type
        self._at_instant, self._variable = engine.at_instant_type, engine.variable_type

    def adding_child(self, node: Any, name: str, child: Any) -> None:
        self._note(node, name, ABSENT)

    def assigning(self, owner: Any, name: str, value: Any) -> None:
        if self._touched is None or name[0] == "_" or isinstance(owner, self._engine.node_type):
            return
        if isinstance(owner, self._at_instant):
            # What a formula gets from `parameters(period)` is cached, and so is shared too.
            self._note(owner, name, vars(owner).get(name, ABSENT))
        elif name in ("value", "values_list") or isinstance(owner, self._variable):
            is_a_variable = isinstance(owner, self._variable)
            old = getattr(owner, name, ABSENT) if is_a_variable else vars(owner).get(name, ABSENT)
            if old is not ABSENT and not _is_the_same(old, value):
                self._note(owner, name, old)

    def scale_built(self, scale: Any, name: str) -> None:
        self._scale_names[id(scale)] = name
        self._scales.pop(id(scale), None)

    def using_scale(self, scale: Any) -> None:
        key = id(scale)
        if key not in self._scales and key in self._scale_names and self._touched is not None:
            self._scales[key] = scale, _lists_of(scale)

    def begin(self, system: System) -> None:
        self._touched, self._variables, self.aliases = {}, system.variables.copy(), set()

    def end(self, system: System) -> list[Edit]:
        found = self.take(system)
        self._touched, self._variables, self._scales = None, {}, {}
        return found

    def take(self, system: System, scales: Container[str] | None = None) -> list[Edit]:
        """Return the edits since `begin` or the last call, and go on watching.

        Scales take longest to compare, so a frequent caller names those that it wants.
        """
        touched, self._touched = self._touched or {}, None
        found = [self._edit_of(system, name, *each) for (_, name), each in touched.items()]
        if (before := self._variables) != system.variables:
            now = self._variables = system.variables.copy()
            names = sorted(n for n in {*before, *now} if before.get(n) is not now.get(n))
            found += [Edit(name, before.get(name, ABSENT), now.get(name, ABSENT)) for name in names]
        if self._lists != self._lists_before:
            triples = zip(self._list_names, self._lists_before, self._lists, strict=True)
            found += [Edit(name, then, now) for name, then, now in triples if now != then]
            self._lists_before = copy.deepcopy(self._lists)
        for key, (scale, lists) in self._scales.items():
            is_wanted = scales is None or self._scale_names[key] in scales
            if is_wanted and (lists_now := _lists_of(scale)) != lists:
                self._scales[key] = scale, lists_now
                if _is_cached(system, name := self._scale_names[key], scale):
                    found.append(Edit(name, lists, lists_now))
        self._touched = {}
        return list({each.name: each for each in found if each}.values())

    def _note(self, owner: Any, name: str, old: Any) -> None:
        if self._touched is not None:
            self._touched.setdefault((id(owner), name), (owner, old))

    def _edit_of(self, system: System, name: str, owner: Any, old: Any) -> Edit | None:
        if isinstance(owner, self._variable):
            # Past the table's own `get`, which would note a read by the case.
            is_shared, now = dict.get(system.variables, owner.name) is owner, getattr(owner, name)
            if is_shared and not _is_the_same(old, now):
                return Edit(owner.name, {name: old}, {name: now})
            return None
        if isinstance(owner, self._at_instant):
            now = vars(owner).get(name)
            is_shared = _is_cached(system, owner._name, owner)
            # The engine itself sets a child that has the name of one of the node's methods.
            is_edit = not (hasattr(type(owner), name) or _is_the_same(old, now))
            if not (is_shared and is_edit):
                return None
            path = joined(owner._name, name)
            if old is ABSENT and find(system.parameters, path) is None:
                self.aliases.add(path)
            return Edit(path, old, now)
        if isinstance(owner, self._entry):
            leaf = find(system.parameters, _DATE_AT_THE_END.sub("", owner.name))
            is_shared = any(entry is owner for entry in getattr(leaf, "values_list", ()))
            is_edit = is_shared and not _is_the_same(old, owner.value)
            return Edit(leaf.name, old, owner.value) if is_edit else None
        if find(system.parameters, owner.name) is not owner:
            return None
        if isinstance(owner, self._leaf):
            return _edit_of_history(owner.name, old, owner.values_list)
        child = owner.children.get(name)
        return None if child is None else Edit(joined(owner.name, name), ABSENT, child)


def lists_in(tree: Any) -> list[tuple[str, list[Any]]]:
    """Return each value of a parameter that is a list, with the parameter's name."""
    lists = {
        id(entry.value): (leaf.name, entry.value)
        for leaf in leaves_of(tree)
        for entry in leaf.values_list
        if type(entry.value) is list
    }
    return list(lists.values())


def is_part_of(system: System, owner: Any) -> bool:
    """Check whether this variable, node or parameter is the system's own, and no copy."""
    name = str(vars(owner).get("name"))
    return system.variables.get(name) is owner or find(system.parameters, name) is owner


def _lists_of(scale: Any) -> dict[str, list[Any]]:
    return {name: list(vars(scale).get(name, ())) for name in SCALE_LISTS}


def _is_cached(system: System, name: str, value: Any) -> bool:
    """Check whether `parameters(period)` will give later cases this very node or scale."""
    return any(find(root, name) is value for root in _instants_of(system))


def _is_the_same(old: Any, new: Any) -> bool:
    if type(old) is list is type(new):
        return len(old) == len(new) and all(map(operator.is_, old, new))
    return old is new or (
        type(old) in (int, float, str, bool) and type(new) is type(old) and old == new
    )


def _edit_of_history(name: str, old: list[Any], new: list[Any]) -> Edit | None:
    """Describe the first date at which two histories differ, if there is one."""

    def value(entries: list[Any], date: str) -> Any:
        return next((entry.value for entry in entries if entry.instant_str <= date), None)

    for date in sorted({each.instant_str for each in (*old, *new)}):
        if value(old, date) != value(new, date):
            return Edit(name, {date: value(old, date)}, {date: value(new, date)})
    return None


def _instants_of(system: System) -> Iterator[Any]:
    """Return the cached trees that formulas have got from `parameters(period)`."""
    if cache := vars(system.parameters).get("_at_instant_cache"):
        yield from cache.values()
    else:
        # OpenFisca caches by the argument, whatever its type, and offers no way to list them.
        lookup = getattr(type(system).get_parameters_at_instant, "cache_info", None)
        held = gc.get_referents(type(system).get_parameters_at_instant) if lookup else ()
        for key in (key for table in held if type(table) is dict for key in list(table)):
            if isinstance(key, tuple) and key[0] is system:
                yield system.get_parameters_at_instant(*key[1:])
