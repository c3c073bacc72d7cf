"""Judge from a function's code where it could keep something from one case for the next."""

import dis
import itertools
import re
from collections.abc import Iterable, MutableMapping, MutableSequence, MutableSet
from types import CodeType, FunctionType
from typing import Any

from lowtide.engines.bytecode import codes_in, steps_in

_ADDS_TO_A_CONTAINER = {"append", "add", "update", "extend", "insert", "setdefault", "__setitem__"}
_SETS_AN_ATTRIBUTE = {"setattr", "__setattr__", "__dict__", "vars"}
_A_SIMULATION = re.compile(r"(\w+_)?(simulation|sim|branch)")
_STORE_SUBSCR, _STORE_ATTR, _STORE_GLOBAL, _STORE_DEREF = (
    dis.opmap[name] for name in ("STORE_SUBSCR", "STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")
)


class Caches:
    """A cache is known by a name, which stays the same from one release to the next."""

    def __init__(self) -> None:
        self._aliases: dict[int, set[str]] = {}

    def of(self, function: FunctionType, used: dict[str, Any], file: str) -> set[str]:
        """`used` has the values from outside the function that it mentions."""
        codes = list(codes_in(function.__code__))
        names = {name for code in codes for name in code.co_names}
        operations = {operation for code in codes for operation in code.co_code[::2]}
        mutable = {
            name: value
            for name, value in used.items()
            if isinstance(value, MutableMapping | MutableSequence | MutableSet)
        }
        for name, value in mutable.items():
            self._aliases.setdefault(id(value), set()).add(name)
        stores = _STORE_SUBSCR in operations or (mutable and _adds(function.__code__))
        # A cache starts empty, and one function may fill it for another to read.
        found = {name for name, value in mutable.items() if stores or not value}
        found |= {name for name, value in used.items() if value is None and name in names}
        rebinds = _STORE_GLOBAL in operations or (
            _STORE_DEREF in operations and function.__closure__
        )
        sets = _STORE_ATTR in operations and any(map(_sets_for_long, codes))
        if rebinds or sets or names & _SETS_AN_ATTRIBUTE:
            found.add(f"{file}:{function.__qualname__}")
        return found

    def with_aliases(self, caches: Iterable[str]) -> list[str]:
        """One table can be imported under several names, and is one cache under all of them."""
        names = set(caches)
        return sorted(names.union(*(each for each in self._aliases.values() if each & names)))


def _adds(code: CodeType) -> bool:
    # As a function and not a method, `add` is PolicyEngine's sum of variables.
    return any(
        step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _ADDS_TO_A_CONTAINER
        for step in steps_in(code)
    )


def _sets_for_long(code: CodeType) -> bool:
    """Whether it sets an attribute of anything but a simulation, which ends with its case."""
    for owner, step in itertools.pairwise(dis.get_instructions(code)):
        if step.opcode == _STORE_ATTR:
            name = owner.argval[-1] if isinstance(owner.argval, tuple) else owner.argval
            if not (owner.opname.startswith("LOAD_FAST") and _A_SIMULATION.fullmatch(name)):
                return True
    return False
