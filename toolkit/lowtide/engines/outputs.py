"""Have the engine check each output of a case. By itself it stops at the first that is wrong."""

import copy
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from lowtide.engines.adapter import Engine, Item
from lowtide.engines.patching import Patches
from lowtide.engines.situations import fields_of


@dataclass
class OutputCheck:
    keys: tuple[object, ...]
    """Those that lead to the expected value from the case's `output`."""
    actual: Any
    expected: Any
    error_of: Callable[[Any, Any], Exception | None]
    """The engine's comparison of an actual and an expected value, with this output's margins."""

    def __post_init__(self) -> None:
        self.error = self.error_of(self.actual, self.expected)


def check_each_output(
    engine: Engine, item: Item, own_check: Callable[[], None], output: Any = None
) -> Iterator[OutputCheck]:
    """Of `output`, or else the case's own. An error from anything but a comparison is raised."""
    assert_near = engine.runner.assert_near
    compared: list[tuple[Any, Any, Any]] = []

    def compare(actual: Any, expected: Any, *margins: Any, **named: Any) -> None:
        def error_of(actual: Any, expected: Any) -> Exception | None:
            try:
                assert_near(actual, expected, *margins, **named)
            except Exception as error:
                return error
            return None

        compared.append((actual, expected, error_of))

    for keys, part in _parts(output or fields_of(item)["output"]):
        with Patches() as patches:
            patches.set(engine.runner, "assert_near", compare)
            patches.set(item, "test", _with_output(item.test, part))
            own_check()
        yield from (OutputCheck(keys, *each) for each in compared)
        compared.clear()


def output_in(engine: Engine, text: str, index: int) -> Any:
    """The `output` of one case in the text of a test file, as the engine would read it."""
    return _cases_in(engine, text)[index].get("output")


@functools.lru_cache(maxsize=1)
def _cases_in(engine: Engine, text: str) -> list[Any]:
    cases = engine.runner.yaml.load(text, Loader=engine.runner.Loader)
    return cases if isinstance(cases, list) else [cases]


def _parts(output: Any) -> Iterator[tuple[tuple[object, ...], Any]]:
    """For each expected value, its keys and an `output` that has nothing else."""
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
