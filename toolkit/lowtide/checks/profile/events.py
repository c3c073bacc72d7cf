"""What a profile writes to the journal."""

from msgspec import Struct

from lowtide.core.results.events import Event


class Variable(Struct):
    name: str
    path: str = ""
    line: int = 1
    calls: int = 0
    self_seconds: float = 0.0
    total_seconds: float = 0.0
    added_bytes: int = 0
    """The most that it added in one case, which was `heaviest_case`."""
    heaviest_case: str = ""
    slowest_seconds: float = 0.0
    slowest_case: str = ""
    habits: list[str] = []


class Profile(Event):
    """The profile of some of a run's cases.

    Each stack has its parent's position, a name, and a time in microseconds.
    """

    variables: list[Variable]
    stacks: list[tuple[int, str, int]]
