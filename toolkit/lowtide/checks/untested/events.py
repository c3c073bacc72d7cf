"""What `untested` writes to the journal."""

from lowtide.core.plan.findings import Finding
from lowtide.core.results.events import Event


class Untested(Event):
    findings: list[Finding]
    defined: dict[str, tuple[int, int]]
    """How many formulas and how many parameters each file has."""
    cases: int
    not_passing: int
    not_run: int
