"""Run an isolated pytest session in a process of its own."""

import json
import os
import select
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lowtide.core.process.process_tree import Tree


class NestedSessionError(RuntimeError):
    """The nested session did not run to its end, so it has no result."""


@dataclass(frozen=True)
class NestedResult:
    exit_code: int
    outcomes: tuple[str, ...]
    """Each test's outcome, in order: passed, failed, error or skipped."""
    plugins: tuple[str, ...]
    """The installed plugins that really loaded."""
    output: str

    def assert_passed(self) -> None:
        """Fail, with the nested session's output, unless it passed and ran at least one test."""
        __tracebackhide__ = True
        if self.exit_code != 0 or "passed" not in self.outcomes:
            raise AssertionError(f"the nested session did not pass:\n{self.output}")


def run_nested(
    *arguments: str | os.PathLike[str],
    allow: Sequence[str] = (),
    country: str | None = None,
    timeout: float = 1800.0,
) -> NestedResult:
    with tempfile.TemporaryDirectory(prefix="lowtide-") as scratch:
        request, answer, log = (Path(scratch, n) for n in ("request.json", "answer.json", "log"))
        words = [f"--override-ini=cache_dir={scratch}/cache", *map(str, arguments)]
        request.write_text(json.dumps({"arguments": words, "allow": [*allow], "country": country}))
        command = [sys.executable, "-P", "-m", "lowtide.core.worker.nested", str(request)]
        with log.open("ab") as file:
            tree = Tree.start(command, os.environ, file.fileno())
        try:
            has_ended = select.select([tree.to_reaper.socket], [], [], timeout)[0]
        finally:
            ending = tree.kill()
        output = log.read_text(errors="replace")
        if not answer.exists():
            how = f"died with status {ending.code}" if has_ended else f"took over {timeout:g} s"
            raise NestedSessionError(f"the nested session {how}\n{output}")
        found = json.loads(answer.read_text())
    if "refused" in found:
        raise NestedSessionError(found["refused"])
    return NestedResult(found["exit_code"], (*found["outcomes"],), (*found["plugins"],), output)
