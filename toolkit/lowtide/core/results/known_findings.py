"""Tell which findings a baseline lacks. A key holds no line number, because lines move."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from lowtide.core.plan.findings import Finding
from lowtide.core.results.earlier_results import read_previous_findings
from lowtide.core.results.events import KnownFindings

Key = tuple[str, ...]


def read_known(baseline: Path | None, key: Callable[[Finding], Key]) -> KnownFindings | None:
    """Read `--baseline`. Call this before the results folder is opened, which may replace it."""
    return KnownFindings(list(map(key, read_previous_findings(baseline)))) if baseline else None


def new_among(
    findings: Sequence[Finding], known: KnownFindings | None, key: Callable[[Finding], Key]
) -> list[Finding]:
    """Return the new findings. Two can share a key, so each known key excuses only one."""
    left, new = Counter(known.keys if known else ()), []
    for finding in findings:
        left[key(finding)] -= 1
        if left[key(finding)] < 0:
            new.append(finding)
    return new
