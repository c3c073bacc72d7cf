"""Reforms that change nothing, so that a batch without reforms can still be tested with them.

The attribute named after an engine is that engine's reform. It is made on first use, because
only one of the engines may be installed.
"""

import functools
import importlib

from lowtide.core.plan.keys import ENGINES


@functools.cache
def __getattr__(engine: str) -> type:
    if engine not in ENGINES:
        raise AttributeError(engine)
    base = importlib.import_module(f"{engine}.reforms").Reform
    return type("IdleReform", (base,), {"apply": lambda self: None})
