"""One thing that a check has found, and its place."""

from msgspec import Struct


class Finding(Struct, frozen=True, omit_defaults=True):
    rule: str
    path: str
    line: int
    message: str
    name: str | None = None
    """The variable or the parameter that it concerns."""
    example: str = ""
    """The text of a file with a case that shows it."""
    case: str = ""
    """The name of the case that it is in."""
    since: str = ""
    """The date from which its formula applies."""
