"""How one case is named in journals, records and results: `path::index` or `path::test`."""

from typing import NamedTuple


class CaseId(NamedTuple):
    path: str
    within: int | str | None
    """A YAML case's index, a Python test's name, or None for a whole file."""

    def __str__(self) -> str:
        return self.path if self.within is None else f"{self.path}::{self.within}"

    @classmethod
    def parse(cls, text: str) -> "CaseId":
        path, _, within = text.partition("::")
        return cls(path, int(within) if within.isdecimal() else within or None)
