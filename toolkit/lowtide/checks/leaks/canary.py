"""A test that fails on purpose, and the hook that looks for its local variable afterwards.

The audit loads this module as a plugin, and calls `fail` from a test.
"""

import gc
import json
import weakref
from pathlib import Path

import pytest

from lowtide.checks.leaks.holders import find_chains
from lowtide.core.worker.release import forget_last_exception


class Payload:
    pass


made: list[weakref.ref[Payload]] = []


def fail() -> None:
    payload = Payload()
    made.append(weakref.ref(payload))
    raise AssertionError("the audit's probe fails on purpose")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    # pytest itself keeps the last failure, which is no plugin's doing.
    forget_last_exception()
    gc.collect()
    alive = [payload for reference in made if (payload := reference())]
    chains = [chain.text for chain in find_chains(alive, session) if chain]
    found = {"ran": bool(made), "chains": chains}
    Path(session.config.rootpath, "found.json").write_text(json.dumps(found))
