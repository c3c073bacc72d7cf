"""A case's inputs: which of them were read, and which the engine could not hold as given."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lowtide.core.config.text import some_of
from lowtide.core.engines import situations
from lowtide.core.engines.adapter import Engine, Item
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.showing import shown
from lowtide.core.engines.situations import InputKey
from lowtide.core.plan.ended_variables import dated_inputs, why_dropped

# float32 rounds most amounts a little, which is not worth a remark.
_NOTABLE_ROUNDING = 0.5
_ETERNITY = "eternity"


class CaseInputs:
    """The inputs of a case. Make it before the case's simulation has calculated anything."""

    def __init__(self, engine: Engine, item: Item) -> None:
        self._engine, self._item = engine, item
        self._system = item.tax_benefit_system
        self.given = situations.situation_of(item.simulation, "").inputs
        self._periods: dict[str, list[str]] = {}
        for name, period in self.given:
            self._periods.setdefault(name, []).append(period)
        self._read: set[str] = set()
        self._asked: dict[str, dict[str, None]] = {}

    def watch(self, on_read: Callable[[InputKey], None] = lambda key: None) -> Patches:
        """Follow the engine's own look-ups, which include those for uprating an input."""
        kind = self._engine.find("holders", "Holder")
        get_array = kind.get_array

        def noting(holder: Any, period: Any, *arguments: Any, **named: Any) -> Any:
            array, name = get_array(holder, period, *arguments, **named), holder.variable.name
            if periods := self._periods.get(name):
                is_eternal = periods[0].lower() == _ETERNITY
                key = name, periods[0] if is_eternal else str(period)
                if array is not None and key in self.given:
                    self._read.add(name)
                    on_read(key)
                else:
                    self._asked.setdefault(name, {})[str(period)] = None
            return array

        return Patches().set(kind, "get_array", noting)

    def unread(self) -> list[str]:
        """Describe the inputs that nothing read. Those given for the wrong period come first."""
        names = [name for name in self._periods if name not in self._read]
        remarks = [
            f"the input {name} is not read: it is given for {some_of(self._periods[name], 2)}, "
            f"and asked for in {some_of(list(self._asked[name]), 2)}"
            for name in names
            if name in self._asked
        ]
        if unused := [name for name in names if name not in self._asked]:
            remarks.append(f"no output reads the input {some_of(unused, 5)}")
        return remarks

    def altered(self) -> list[str]:
        """Describe the inputs that the engine drops, or that their variable's type cannot hold."""
        remarks = []
        given, period = (
            situations.input_of(self._item),
            situations.fields_of(self._item).get("period"),
        )
        for name, when in dated_inputs(given, period, self._system.variables.__contains__):
            if text := why_dropped(name, when, str(self._system.variables[name].end or "")):
                remarks.append(text)
        for name, value in self._written(situations.input_of(self._item), None):
            stored = [x for period in self._periods[name] for x in self.given[name, period]]
            held = _as_held(value, self._system.variables[name].dtype)
            if held is not None and held in stored and _differs(value, held):
                remarks.append(f"the input {name} is {shown(value)}, and is held as {shown(held)}")
        return list(dict.fromkeys(remarks))

    def _written(self, node: Any, name: str | None) -> Iterator[tuple[str, Any]]:
        if isinstance(node, dict):
            for key, value in node.items():
                yield from self._written(value, key if key in self._periods else name)
        elif isinstance(node, list):
            for value in node:
                yield from self._written(value, name)
        elif name and isinstance(node, int | float | str):
            yield name, node


def _as_held(value: Any, dtype: Any) -> Any:
    kind = np.dtype(dtype).kind
    if kind not in ("SU" if isinstance(value, str) else "biuf"):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return situations.plain_values(np.array([value]).astype(dtype))[0]
    except (ValueError, OverflowError):
        return None


def _differs(given: Any, held: Any) -> bool:
    return abs(held - given) >= _NOTABLE_ROUNDING if type(held) is float else bool(held != given)
