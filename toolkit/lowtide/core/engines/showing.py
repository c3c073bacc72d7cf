"""Write the engines' values as text for people."""

import datetime
import hashlib
from typing import Any

import numpy as np

from lowtide.core.config.secrets import scrub
from lowtide.core.engines.calculations import brackets_of
from lowtide.core.engines.situations import plain_values

_LONGEST_VALUE = 1000


def shown(value: Any) -> str:
    """Return the value as text. A long one is cut, and gets a digest to compare it by."""
    text = _text(value)
    if len(text) < _LONGEST_VALUE:
        return text
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
    return f"{scrub(text)[:_LONGEST_VALUE]}... {digest}"


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        values = plain_values(value if np.ndim(value) == 1 else np.ravel(value))
        return _text(values[0] if len(values) == 1 else values)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value + 0.0).removesuffix(".0")
    if value is None or isinstance(value, str | int | datetime.date):
        return str(value) or "''"
    if brackets := brackets_of(value):
        return "{" + ", ".join(f"{_text(start)}: {_text(rate)}" for start, rate in brackets) + "}"
    return f"a {type(value).__name__}"
