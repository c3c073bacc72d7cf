"""Know which simulations and systems are alive, and which case made each."""

import functools
import gc
import weakref
from typing import Any

from lowtide.engines.adapter import Engine

UNKNOWN = "(unknown case)"


class Tracker:
    def __init__(self, engine: Engine) -> None:
        self.case = UNKNOWN
        self._kinds = (engine.simulation_type, engine.system_type)
        self._makers: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._older = weakref.WeakSet(self._scan())
        for kind in self._kinds:
            kind.__init__ = self._noting(kind.__init__, makes_result=False)
            kind.clone = self._noting(kind.clone, makes_result=True)

    def alive(self, kind: type) -> list[Any]:
        """Those that the run made. The scan finds what was copied without a constructor."""
        gc.collect()
        found = {id(each): each for each in (*self._makers, *self._scan())}
        return [x for x in found.values() if isinstance(x, kind) and x not in self._older]

    def maker(self, made: object) -> str:
        return self._makers.get(made, UNKNOWN)

    def _scan(self) -> list[Any]:
        return [each for each in gc.get_objects() if issubclass(type(each), self._kinds)]

    def _noting(self, method: Any, *, makes_result: bool) -> Any:
        @functools.wraps(method)
        def noting(owner: Any, *arguments: Any, **named: Any) -> Any:
            if not makes_result:
                # First, because a constructor that fails can already have been stored somewhere.
                self._makers[owner] = self.case
            result = method(owner, *arguments, **named)
            if makes_result:
                self._makers[result] = self.case
            return result

        return noting
