"""Work out an expected value that is written as an expression, as both engines do."""

import importlib
import math
import re
import warnings

# A tower of powers could take for ever.
_IS_ARITHMETIC = re.compile(r"(?=.*(\d|True|False))(?!.*\*\*.*\*\*)", re.DOTALL)


def evaluate(text: str) -> float | bool | None:
    """Return the expression's value, or None if the text is not one, as a name or a date is not."""
    if not _IS_ARITHMETIC.match(text):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Both engines depend on numexpr. Without one of them, expressions are not judged.
            value = importlib.import_module("numexpr").evaluate(text, {}, {}).item()
    except Exception:
        return None
    return value if isinstance(value, int | float) and not math.isnan(value) else None
