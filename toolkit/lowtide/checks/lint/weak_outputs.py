"""The lint rules for an output that cannot fail, or that a wrong value would pass too."""

import math
import re
import struct
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from lowtide.core.plan.casefile import Fields, evaluate, fields_of
from lowtide.core.plan.keys import DEFAULT_MARGINS, POLICYENGINE

MARGINS = ("absolute_error_margin", "relative_error_margin")

_BOOL, _INT, _FLOAT, _TEXT = (f"tag:yaml.org,2002:{x}" for x in ("bool", "int", "float", "str"))
_PERIOD = re.compile(r"(?:[a-z]+:)?\d{4}[-\dW:]*|(?i:eternity)")
_ONE_UNIT = re.compile(r"(?:year:(\d{4})|month:(\d{4}-\d\d))(?::1)?")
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
        """Return the allowed difference. If a case gives both margins, both must hold."""
        relative = math.inf if self.relative is None else abs(self.relative * expected)
        return min(relative, math.inf if self.absolute is None else self.absolute)


class OutputRules:
    def __init__(self, loader: Any, case: Node, *, is_openfisca: bool) -> None:
        self._loader, self._case, self._is_openfisca = loader, case, is_openfisca
        self._fields = fields_of(loader, case)
        self.outputs = self._values_under("output")

    def faults(self) -> list[Fault]:
        """Return the case's faults, with one for a variable that is checked in several periods."""
        found: dict[object, Fault] = {}
        for fault in (*self._given_as_inputs(), *self._of_margins()):
            found.setdefault((fault.rule, id(fault.node), fault.variable), fault)
        return list(found.values())

    def _of_margins(self) -> Iterator[Fault]:
        given = [self._fields[name][1] if name in self._fields else None for name in MARGINS]
        tables = [fields_of(self._loader, x) if x and self._is_openfisca else {} for x in given]
        checked = {output.variable for output in self.outputs}
        for name, (key, _) in (each for table in tables for each in table.items()):
            if name != "default" and name not in checked:
                text = f"this case has no output {name!r} to use this margin"
                yield Fault("ignored-key", key, text)
        for node, table in zip(given, tables, strict=True):
            if node and table and "default" not in table and (lacking := checked - table.keys()):
                text = f"this table of margins has no 'default', and none for {min(lacking)}"
                yield Fault("refused", node, text)
        for output in self.outputs:
            lists = [
                self._margins(x, table, output) for x, table in zip(given, tables, strict=True)
            ]
            nodes = _scalars(output.node)
            # A list of margins is matched with the members, and a single value stands for them all.
            for position in range(max(len(nodes), *map(len, lists)) if nodes else 0):
                margins = Margins(*(each[position % len(each)] for each in lists))
                if margins == (None, None):
                    margins = Margins(
                        0 if self._is_openfisca else DEFAULT_MARGINS[POLICYENGINE], None
                    )
                if fault := self._too_wide(output, nodes[position % len(nodes)], margins):
                    yield fault
                    break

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
        """Find the outputs that are also inputs.

        An input for one member hides the formula for all.
        """
        names = {output.variable for output in self.outputs}
        inputs = [
            each for each in self._values_under("input") if not each.node.tag.endswith("null")
        ]
        given: dict[tuple[str, str], list[Node]] = {}
        for each in (each for each in inputs if each.variable in names):
            given.setdefault((each.variable, self._period_of(each)), []).append(each.node)
        has_reform = "reforms" in self._fields or any("." in each.keys[0] for each in inputs)
        if given:
            for output in self.outputs:
                key = output.variable, self._period_of(output)
                # A reform can turn a variable off, and a case shows that with another value.
                if key not in given or (has_reform and _texts([output.node]) != _texts(given[key])):
                    continue
                del given[key]
                text = f"{output.variable} is both an input and an output"
                text += ", so no formula gives its value"
                yield Fault("output-is-input", self._case, text, output.variable)

    def _margins(self, node: Node | None, table: Fields, output: Value) -> list[float | None]:
        """Return the output's margin, or one for each member if it is written as a list."""
        node = next((table[key][1] for key in (output.variable, "default") if key in table), node)
        return [self._margin(each) for each in _scalars(node)] or [None] if node else [None]

    def _margin(self, node: Node) -> float | None:
        try:
            is_plain = node.tag in (_INT, _FLOAT, _BOOL)
            return float(self._loader.construct_object(node) if is_plain else node.value)
        except (ValueError, TypeError, OverflowError):
            return None

    def _expected(self, node: Node, *, stands_alone: bool) -> float | bool | None:
        """Return the number or the truth that the engine compares with, if it is one."""
        if node.tag == _BOOL:
            return bool(self._loader.construct_object(node))
        if node.tag != _TEXT:
            return self._margin(node)
        # In a list there are no expressions, and OpenFisca takes even a quoted number for text.
        if stands_alone:
            return evaluate(node.value)
        return None if self._is_openfisca else self._margin(node)

    def _too_wide(self, output: Value, node: Node, margins: Margins) -> Fault | None:
        """Return the first reason why a wrong value would pass too, if there is one."""
        number, label = self._expected(node, stands_alone=node is output.node), output.label
        if number is None or not abs(number) < _LARGEST_FLOAT32:
            return None
        allowed = margins.allowed(number)
        if allowed == math.inf:
            text = f"with an infinite margin, {label} passes with any value"
            return Fault("margin-too-wide", self._case, text, output.variable)
        if isinstance(number, bool):
            written = margins.relative if margins.absolute is None else margins.absolute
            text = f"with a margin of {written:g}, {label} passes as true and as false"
            fault = Fault("either-answer", output.node, text, output.variable)
            return fault if allowed >= 1 else None
        if 0 < abs(number) <= allowed and margins.relative:
            text = f"with a relative margin of {margins.relative:g}, {label} passes as 0"
            return Fault("accepts-zero", output.node, text, output.variable)
        if 0 < abs(number) <= allowed:
            text = f"{label} expects {node.value}, and with a margin of {allowed:g}, 0 passes too"
            return Fault("margin-too-wide", self._case, text, output.variable)
        if twin := _same_in_float32(float(number), allowed):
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
    """Find a value outside the margin that float32 cannot tell from the expected one."""
    if abs(number) * 2**-23 <= max(allowed, _FINEST_STEP) / 2:
        return None
    decimals = min(max(-int(Decimal(repr(number)).normalize().as_tuple().exponent), 0), 2)
    step = 10.0**-decimals
    (held,) = struct.unpack("f", struct.pack("f", number))
    is_lost = abs(held - number) > max(allowed, step / 2)
    return f"{held:.{decimals}f}" if is_lost else None
