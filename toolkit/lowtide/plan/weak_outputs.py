"""The lint rules for an output that cannot fail, or that a wrong value would pass too."""

import math
import re
import struct
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from lowtide.plan.casefile import Fields, fields_of

MARGINS = ("absolute_error_margin", "relative_error_margin")

_BOOL, _INT, _FLOAT = (f"tag:yaml.org,2002:{name}" for name in ("bool", "int", "float"))
_PERIOD = re.compile(r"(?:[a-z]+:)?\d{4}[-\dW:]*|(?i:eternity)")
_ONE_UNIT = re.compile(r"(?:year:(\d{4})|month:(\d{4}-\d\d))(?::1)?")
_POLICYENGINE_MARGIN = 0.001
# Digits past the cents are nearly always pasted from a calculation, and nobody relies on them.
_FINEST_STEP = 0.01
_LARGEST_FLOAT32 = 3e38


class Fault(NamedTuple):
    rule: str
    node: Node
    message: str
    variable: str | None = None


class Value(NamedTuple):
    """One that a case gives or expects, with the keys that lead to it."""

    keys: tuple[str, ...]
    node: Node

    @property
    def period(self) -> str | None:
        return self.keys[-1] if len(self.keys) > 1 and _PERIOD.fullmatch(self.keys[-1]) else None

    @property
    def variable(self) -> str:
        return self.keys[-2 if self.period else -1]

    @property
    def label(self) -> str:
        return ".".join(self.keys)


class Margins(NamedTuple):
    absolute: float | None
    relative: float | None

    def allowed(self, expected: float) -> float:
        """Where a case gives both margins, the engines want both to hold."""
        relative = math.inf if self.relative is None else abs(self.relative * expected)
        return min(relative, math.inf if self.absolute is None else self.absolute)


class OutputRules:
    def __init__(self, loader: Any, case: Node, *, is_openfisca: bool) -> None:
        self._loader, self._case, self._is_openfisca = loader, case, is_openfisca
        self._fields = fields_of(loader, case)
        self.outputs = self._values_under("output")

    def faults(self) -> list[Fault]:
        """A variable that is checked in twelve months gets one finding at the case's line."""
        found: dict[object, Fault] = {}
        for fault in (*self._given_as_inputs(), *self._of_margins()):
            found.setdefault((fault.rule, id(fault.node), fault.variable), fault)
        return list(found.values())

    def _of_margins(self) -> Iterator[Fault]:
        given = [self._fields[name][1] if name in self._fields else None for name in MARGINS]
        tables = [fields_of(self._loader, x) if x and self._is_openfisca else {} for x in given]
        checked = {key for output in self.outputs for key in output.keys}
        for name, (key, _) in (each for table in tables for each in table.items()):
            if name != "default" and name not in checked:
                text = f"this case has no output {name!r} to use this margin"
                yield Fault("ignored-key", key, text)
        for output in self.outputs:
            margins = Margins(
                *(self._margin(x, t, output) for x, t in zip(given, tables, strict=True))
            )
            if margins == (None, None):
                margins = Margins(0 if self._is_openfisca else _POLICYENGINE_MARGIN, None)
            if fault := self._too_wide(output, margins):
                yield fault

    def _values_under(self, key: str) -> list[Value]:
        node = self._fields[key][1] if key in self._fields else None
        return list(self._values(node, ())) if isinstance(node, MappingNode) else []

    def _values(self, node: Node, keys: tuple[str, ...]) -> Iterator[Value]:
        if isinstance(node, MappingNode):
            for name, (_, value) in fields_of(self._loader, node).items():
                yield from self._values(value, (*keys, name))
        elif isinstance(node, ScalarNode) or node.value:
            yield Value(keys, node)

    def _period_of(self, value: Value) -> str:
        own = self._fields["period"][1].value if "period" in self._fields else ""
        period = value.period or str(own)
        unit = _ONE_UNIT.fullmatch(period)
        return (unit[1] or unit[2]) if unit else period.lower()

    def _given_as_inputs(self) -> Iterator[Fault]:
        """An input for one member of an entity hides the formula for all of them."""
        names = {output.variable for output in self.outputs}
        inputs = [
            each for each in self._values_under("input") if not each.node.tag.endswith("null")
        ]
        given: dict[tuple[str, str], list[Node]] = {}
        for each in (each for each in inputs if each.variable in names):
            given.setdefault((each.variable, self._period_of(each)), []).append(each.node)
        has_reform = "reforms" in self._fields or any("." in each.keys[0] for each in inputs)
        for output in self.outputs if given else ():
            key = output.variable, self._period_of(output)
            # A reform can switch a variable off, and a case shows that by expecting another value.
            if key not in given or (has_reform and _texts([output.node]) != _texts(given[key])):
                continue
            del given[key]
            text = (
                f"{output.variable} is both an input and an output, so no formula gives its value"
            )
            yield Fault("output-is-input", self._case, text, output.variable)

    def _margin(self, node: Node | None, table: Fields, output: Value) -> float | None:
        node = next((table[k][1] for k in (*reversed(output.keys), "default") if k in table), node)
        return self._number(node) if node else None

    def _number(self, node: Node) -> float | None:
        try:
            is_number = node.tag in (_INT, _FLOAT)
            return float(self._loader.construct_object(node) if is_number else node.value)
        except (ValueError, TypeError, OverflowError):
            return None

    def _too_wide(self, output: Value, margins: Margins) -> Fault | None:
        """The first reason that applies."""
        nodes, label = _scalars(output.node), output.label
        truths = [self._loader.construct_object(node) for node in nodes if node.tag == _BOOL]
        numbers = [(n, node) for node in nodes if (n := self._number(node)) is not None]
        numbers = [(n, node) for n, node in numbers if abs(n) < _LARGEST_FLOAT32]
        written = margins.relative if margins.absolute is None else margins.absolute
        if any(margins.allowed(n) == math.inf for n in (*truths, *(n for n, _ in numbers))):
            text = f"with an infinite margin, {label} passes with any value"
            return Fault("margin-too-wide", self._case, text, output.variable)
        if any(margins.allowed(truth) >= 1 for truth in truths):
            text = f"with a margin of {written:g}, {label} passes as true and as false"
            return Fault("either-answer", output.node, text, output.variable)
        for number, node in numbers:
            allowed = margins.allowed(number)
            if 0 < abs(number) <= allowed and margins.relative:
                text = f"with a relative margin of {margins.relative:g}, {label} passes as 0"
                return Fault("accepts-zero", output.node, text, output.variable)
            if 0 < abs(number) <= allowed:
                text = (
                    f"{label} expects {node.value}, and with a margin of {allowed:g}, 0 passes too"
                )
                return Fault("margin-too-wide", self._case, text, output.variable)
            if twin := _same_in_float32(number, allowed):
                text = (
                    f"{label} expects {node.value}, and {twin} passes too in spite of the margin, "
                    "because they are the same number in float32"
                )
                return Fault("margin-too-wide", self._case, text, output.variable)
        return None


def _scalars(node: Node) -> list[Node]:
    nodes = node.value if isinstance(node, SequenceNode) else [node]
    return [each for each in nodes if isinstance(each, ScalarNode)]


def _texts(nodes: list[Node]) -> list[str]:
    return [each.value for node in nodes for each in _scalars(node)]


def _same_in_float32(number: float, allowed: float) -> str | None:
    """A neighbour in its last digit that is outside the margin, and that float32 takes for it."""
    if abs(number) * 2**-23 <= max(allowed, _FINEST_STEP) / 2:
        return None
    decimals = min(max(-int(Decimal(repr(number)).normalize().as_tuple().exponent), 0), 2)
    step = 10.0**-decimals
    (held,) = struct.unpack("f", struct.pack("f", number))
    is_lost = abs(held - number) > max(allowed, step / 2)
    return f"{held:.{decimals}f}" if is_lost else None
