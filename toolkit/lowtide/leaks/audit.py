"""Measure which installed pytest plugins keep a failed test's objects alive."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lowtide.leaks.isolation import installed_plugins
from lowtide.leaks.nested import NestedSessionError, run_nested
from lowtide.report.document import one_line

_TEST = "from lowtide.leaks.probe import fail\n\n\ndef test_probe():\n    fail()\n"
_TIMEOUT = 120.0


def audit_plugins() -> list[dict[str, Any]]:
    plugins = installed_plugins()
    retains, detail = _probe([]) if plugins else (False, "")
    spoiled = None if retains is False else (None, f"the probe misfires with no plugin: {detail}")
    rows = []
    for entry in plugins:
        retains, detail = spoiled or _probe([entry.name])
        version = f"{entry.dist.name} {entry.dist.version}" if entry.dist else ""
        rows.append(
            {"plugin": entry.name, "version": version, "retains": retains, "detail": detail}
        )
    return rows


def _probe(allow: Sequence[str]) -> tuple[bool | None, str]:
    with tempfile.TemporaryDirectory(prefix="lowtide-") as scratch:
        test, answer = Path(scratch, "test_probe.py"), Path(scratch, "found.json")
        test.write_text(_TEST)
        arguments = ["-c", os.devnull, f"--rootdir={scratch}", f"--confcutdir={scratch}"]
        try:
            result = run_nested(
                *arguments, "-p", "lowtide.leaks.probe", test, allow=allow, timeout=_TIMEOUT
            )
        except NestedSessionError as error:
            return None, one_line(str(error).strip().splitlines()[-1])
        found = json.loads(answer.read_text() if answer.exists() else "{}")
    if not found.get("ran") or list(result.plugins) != list(allow):
        return None, f"pytest ended with status {result.exit_code} before the probe ran"
    return (True, found["chains"][0]) if found["chains"] else (False, "")
