"""What `explain` writes to the journal."""

from lowtide.core.results.calculations import Calculated
from lowtide.core.results.events import Event


class Explained(Event):
    """What `lowtide explain` was asked to show."""

    open: str | None = None
    depth: int | None = None
    revision: str | None = None
    before: Calculated | None = None
    """The same case on that revision."""
    note: str = ""
    borrowed: list[str] = []
    """The files that git ignores and that the revision needed, so both sides had today's."""
