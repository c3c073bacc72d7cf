"""Have the engine check each output of a case. By itself it stops at the first that is wrong."""

import copy
import functools
import inspect
import itertools
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowtide.core.engines.adapter import Engine, Item
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.showing import shown
from lowtide.core.engines.situations import fields_of
from lowtide.core.plan.casefile import evaluate, key_of
from lowtide.core.plan.keys import DEFAULT_MARGINS
from lowtide.core.results.calculations import AN_ERROR, OutputValue, OutputValues
from lowtide.core.results.events import WrongOutput


@dataclass
class OutputCheck:
    keys: tuple[object, ...]
    """The keys that lead to the expected value from the case's `output`."""
    actual: Any
    expected: Any
    options: dict[str, Any]
    """The other arguments of the engine's comparison: its margins, and the start of its message."""
    compare: Callable[..., None]

    def __post_init__(self) -> None:
        # A later formula may change the array in place.
        self.actual = copy.copy(self.actual)
        self.error = self.error_of(self.actual, self.expected)

    @property
    def variable(self) -> str:
        return str(self.options["message"]).rpartition("@")[0]

    @property
    def period(self) -> str:
        return str(self.options["message"]).rpartition("@")[2].removesuffix(": ")

    @property
    def member(self) -> str:
        """Return the id of the one member that is checked, or nothing if it is the whole entity."""
        is_of_a_member = not getattr(self.actual, "ndim", 0) and len(self.keys) > 2
        return str(self.keys[1]) if is_of_a_member else ""

    def error_of(self, actual: Any, expected: Any) -> Exception | None:
        """Compare two values as the engine does, with this output's margins."""
        try:
            self.compare(actual, expected, **self.options)
        except Exception as error:
            return error
        return None


def check_each_output(
    engine: Engine,
    item: Item,
    own_check: Callable[[], None],
    on_error: Callable[[tuple[object, ...]], None] | None = None,
) -> Iterator[OutputCheck]:
    """Check each of a case's expected values.

    An error from anything but a comparison is raised, unless `on_error` is there to be given the
    keys of that value.
    """
    assert_near = engine.runner.assert_near
    compared: list[tuple[Any, Any, dict[str, Any]]] = []

    def compare(*arguments: Any, **named: Any) -> None:
        given = inspect.signature(engine.assert_near).bind(*arguments, **named).arguments
        compared.append((given.pop("value"), given.pop("target_value"), given))

    for keys, part in _parts(fields_of(item)["output"]):
        try:
            with Patches() as patches:
                patches.set(engine.runner, "assert_near", compare)
                patches.set(item, "test", _with_output(item.test, part))
                own_check()
        except Exception:
            if on_error is None:
                raise
            on_error(keys)
        yield from (OutputCheck(keys, *each, assert_near) for each in compared)
        compared.clear()


def output_values(engine: Engine, item: Item, simulation: Any) -> OutputValues:
    """Return what a simulation gives for each of a case's outputs."""
    values: OutputValues = {}

    def raised(keys: tuple[object, ...]) -> None:
        values[key_of(keys)] = OutputValue(key_of(keys), key_of(keys), "", AN_ERROR)

    own_check = functools.partial(type(item).check_output, item)
    with Patches().set(item, "simulation", simulation):
        for check in check_each_output(engine, item, own_check, on_error=raised):
            title, text = f"{check.variable}@{check.period}", shown(check.actual)
            values[key_of(check.keys)] = OutputValue(check.variable, title, check.member, text)
    return values


def passes(engine: Engine, item: Item, case: dict[str, Any], simulation: Any) -> bool:
    """Check whether the engine accepts another case's outputs from this simulation."""
    with Patches() as patches:
        patches.set(engine.runner, "assert_near", engine.assert_near)
        patches.set(item, "simulation", simulation).set(item, "test", engine.read_case(case))
        try:
            type(item).check_output(item)
        except Exception:
            return False
    return True


def wrong_outputs(engine: Engine, item: Item, failure: BaseException) -> tuple[WrongOutput, ...]:
    """Describe the output at which the engine stopped, and every wrong one after it."""
    if not (isinstance(failure, AssertionError) and _is_from_a_comparison(engine, failure)):
        return ()
    own_check = functools.partial(type(item).check_output, item)
    checks = check_each_output(engine, item, own_check, on_error=lambda keys: None)
    # Those before it passed. They could only differ now if a formula has edited them in place.
    rest = itertools.dropwhile(lambda check: str(check.error) != str(failure), checks)
    return tuple(_described(engine, check) for check in rest if check.error)


def _is_from_a_comparison(engine: Engine, failure: BaseException) -> bool:
    frames = traceback.walk_tb(failure.__traceback__)
    return any(frame.f_code is engine.assert_near.__code__ for frame, _ in frames)


def _described(engine: Engine, check: OutputCheck) -> WrongOutput:
    expected, actual = shown(check.expected), check.actual
    is_a_number = np.asarray(actual).dtype.kind in "fiu" and not hasattr(actual, "decode_to_str")
    value = evaluate(check.expected) if is_a_number and isinstance(check.expected, str) else None
    if value is not None and shown(value) != expected:
        expected += f" = {shown(round(value, 6))}"
    absolute, relative = (check.options.get(f"{x}_error_margin") for x in ("absolute", "relative"))
    if absolute is None and relative is None:
        absolute = DEFAULT_MARGINS[engine.package]
    margins = [] if absolute is None else [shown(absolute)]
    if relative is not None:
        margins.append(f"{shown(relative)} relative")
    margin = " and ".join(margins) if is_a_number else ""
    return WrongOutput(check.variable, check.period, check.member, expected, shown(actual), margin)


def _parts(output: Any) -> Iterator[tuple[tuple[object, ...], Any]]:
    """Yield the keys of each expected value, and an `output` that has only that value."""
    if not (isinstance(output, dict) and output):
        yield (), output
        return
    for key, value in output.items():
        for keys, part in _parts(value):
            yield (key, *keys), {key: part}


def _with_output(test: Any, output: Any) -> Any:
    twin = copy.copy(test)
    (twin if isinstance(twin, dict) else vars(twin))["output"] = output
    return twin
