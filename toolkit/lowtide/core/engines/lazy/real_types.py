"""Make `type(node)` give the real class of a lazy node, in the country's own modules.

A lazy node answers `isinstance` and `__class__` as a real one does, but the built-in `type` cannot
be overridden by an object. So the country's modules get a stand-in for that built-in.
"""

import sys
from typing import Any

REAL_CLASS = "_lowtide_real_class"
"""The attribute of a lazy class that holds the class that it stands for."""


class _ActsAsType(type):
    def __call__(cls, *arguments: Any, **named: Any) -> Any:
        if cls is not stand_in_for_type:
            return super().__call__(*arguments, **named)
        if len(arguments) == 3:
            name, bases, members = arguments
            # The built-in takes the new class's module from its caller.
            module = {"__module__": sys._getframe(1).f_globals.get("__name__")}
            return type(name, bases, module | members, **named)
        kind = type(*arguments, **named)
        return cls if kind is type else vars(kind).get(REAL_CLASS, kind)

    def __instancecheck__(cls, value: object) -> bool:
        return type.__instancecheck__(type if cls is stand_in_for_type else cls, value)

    def __subclasscheck__(cls, kind: type) -> bool:
        return type.__subclasscheck__(type if cls is stand_in_for_type else cls, kind)


stand_in_for_type = _ActsAsType("type", (type,), {"__module__": "builtins"})
