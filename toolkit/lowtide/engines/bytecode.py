"""Look inside compiled functions."""

import dis
from collections.abc import Iterator
from types import CodeType


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """The code itself, and that of every function, class and comprehension nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def steps_in(code: CodeType) -> list[dis.Instruction]:
    return [step for each in codes_in(code) for step in dis.get_instructions(each)]
