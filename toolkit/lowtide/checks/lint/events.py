"""What `lint` writes to the journal."""

from lowtide.core.plan.findings import Finding
from lowtide.core.results.events import Event


class Lint(Event):
    findings: list[Finding]
    files: int
    cases: int
