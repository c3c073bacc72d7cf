"""Decode an array of enums with a table, where the engine compares it with every member."""

import enum
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shortcuts.shortcut import Shortcut
from lowtide.core.plan.keys import POLICYENGINE


class EnumDecoding(Shortcut):
    """The engine itself makes each table, by decoding every member once."""

    subject = "decoding enums"

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._array_type = engine.find("enums", "EnumArray")
        self._decode = self._array_type.decode_to_str
        self._tables: WeakKeyDictionary[type, Any] = WeakKeyDictionary()

    @classmethod
    def suits(cls, engine: Engine) -> bool:
        return engine.package == POLICYENGINE

    def relies_on(self) -> list[Any]:
        return [self._decode, self._array_type.__eq__]

    def apply(self, patches: Patches) -> None:
        array_type, decode = self._array_type, self._decode

        @functools.wraps(decode)
        def decode_to_str(array: Any) -> Any:
            members, codes = getattr(array, "possible_values", None), array.view(np.ndarray)
            is_plain = type(array) is array_type and codes.ndim == 1 and codes.dtype.kind in "iu"
            if not (is_plain and isinstance(members, enum.EnumMeta) and len(codes)):
                return decode(array)
            if codes.min() < 0 or codes.max() >= len(members):
                return decode(array)
            if members not in self._tables:
                self._tables[members] = decode(array_type(np.arange(len(members)), members))
            return self._tables[members][codes]

        patches.set(array_type, "decode_to_str", decode_to_str)

    def trials(self) -> Iterator[Callable[[], object]]:
        members = self.engine.find("enums", "Enum")("Tenure", {"owner": "a", "social_rent": "b"})
        for codes in ([0], [1, 0, 1], [2], [-1], []):
            array = self._array_type(np.array(codes, dtype=np.int16), members)
            yield functools.partial(operator.methodcaller("decode_to_str"), array)
