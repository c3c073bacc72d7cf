"""Find the record that a run selects against. Reading it needs numpy, and finding it does not."""

from dataclasses import dataclass
from pathlib import Path

from lowtide.core.results.folder import record_name


@dataclass(frozen=True)
class PreviousRecord:
    """An earlier run's record. It is read before this run, which may replace its folder."""

    folder: str
    content: bytes | None
    is_audit: bool
    """Whether every case runs all the same, to check what would have been selected."""
    why_everything: str = ""
    """Why no case may be skipped, whatever has changed."""


def find_record(folder: Path, batch: str, *, is_audit: bool) -> PreviousRecord:
    whole, part = (folder / record_name(batch, is_part=each) for each in (False, True))
    # Paths name a batch, and the record of other paths may well hold some of the same cases.
    others = sorted(folder.glob("records/*.npz"), key=lambda file: -file.stat().st_size)
    file = next((each for each in (whole, part, *others) if each.exists()), whole)
    return PreviousRecord(str(folder), file.read_bytes() if file.is_file() else None, is_audit)
