"""Measure which installed pytest plugins keep a failed test's objects alive."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from lowtide.checks.leaks.events import Audited
from lowtide.core.config.text import one_line
from lowtide.core.run.nested import NestedSessionError, run_nested
from lowtide.core.worker.isolation import installed_plugins

_TEST = "from lowtide.checks.leaks.canary import fail\n\n\ndef test_probe():\n    fail()\n"
_TIMEOUT = 120.0


def audit_plugins() -> list[Audited]:
    plugins = installed_plugins()
    retains, detail = _probe([]) if plugins else (False, "")
    spoiled = None if retains is False else (None, f"the probe misfires with no plugin: {detail}")
    rows = []
    for entry in plugins:
        retains, detail = spoiled or _probe([entry.name])
        version = f"{entry.dist.name} {entry.dist.version}" if entry.dist else ""
        rows.append(Audited(entry.name, version, retains, detail))
    return rows


def _probe(allow: Sequence[str]) -> tuple[bool | None, str]:
    with tempfile.TemporaryDirectory(prefix="lowtide-") as scratch:
        test, answer = Path(scratch, "test_probe.py"), Path(scratch, "found.json")
        test.write_text(_TEST)
        arguments = ["-c", os.devnull, f"--rootdir={scratch}", f"--confcutdir={scratch}"]
        try:
            result = run_nested(
                *arguments, "-p", "lowtide.checks.leaks.canary", test, allow=allow, timeout=_TIMEOUT
            )
        except NestedSessionError as error:
            return None, one_line(str(error).strip().splitlines()[-1])
        found = json.loads(answer.read_text() if answer.exists() else "{}")
    if not found.get("ran") or list(result.plugins) != list(allow):
        return None, f"pytest ended with status {result.exit_code} before the probe ran"
    return (True, found["chains"][0]) if found["chains"] else (False, "")
