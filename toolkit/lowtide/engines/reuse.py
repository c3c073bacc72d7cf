"""Use the system that a PolicyEngine country builds on import, rather than build a second."""

import functools
import importlib
import operator
from typing import Any

from lowtide.engines.adapter import Engine, System
from lowtide.engines.keys import POLICYENGINE

_value = operator.attrgetter("value")
_CLASS_NAME = "CountryTaxBenefitSystem"


class ImportedSystem:
    """Imports a country, and notes a system that it constructs with no arguments.

    That system equals the one that the engine's command would build, for as long as nothing has
    changed it since its constructor returned.
    """

    def __init__(self, engine: Engine, country: str) -> None:
        self.system: System | None = None
        self._fingerprint = 0
        self._wrapped: list[tuple[Any, Any]] = []
        if engine.package != POLICYENGINE or "__init_subclass__" in vars(engine.system_type):
            return
        engine.system_type.__init_subclass__ = classmethod(lambda kind: self._watch(kind))
        try:
            package = importlib.import_module(country)
        finally:
            del engine.system_type.__init_subclass__
            for kind, own_init in self._wrapped:
                setattr(kind, "__init__", own_init) if own_init else delattr(kind, "__init__")
        if type(self.system) is not getattr(package, _CLASS_NAME, None):
            self.system = None

    def is_unchanged(self) -> bool:
        return self.system is not None and _fingerprint(self.system) == self._fingerprint

    def _watch(self, kind: Any) -> None:
        if kind.__name__ != _CLASS_NAME:
            return
        construct = kind.__init__

        @functools.wraps(construct)
        def watched(system: System, *arguments: Any, **named: Any) -> None:
            construct(system, *arguments, **named)
            if self.system is None and type(system) is kind and not arguments and not named:
                self.system, self._fingerprint = system, _fingerprint(system)

        self._wrapped.append((kind, vars(kind).get("__init__")))
        kind.__init__ = watched


def _fingerprint(system: System) -> int:
    """Changes when an attribute, a variable, a node or a dated value is added or replaced."""
    marks = [_mark(vars(system))]
    for variable in system.variables.values():
        marks += [_mark(vars(variable)), _mark(variable.formulas)]
    pending = [system.parameters] if system.parameters is not None else []
    while pending:
        state = vars(pending.pop())
        marks.append(_mark(state))
        entries = () if "children" in state else state.get("values_list", ())
        marks.append(hash((*map(id, entries), *map(id, map(_value, entries)))))
        # A node may have a child that is named "brackets".
        pending += state["children"].values() if "children" in state else state.get("brackets", ())
    return hash(tuple(marks))


def _mark(mapping: Any) -> int:
    return hash((*mapping, *map(id, mapping.values())))
