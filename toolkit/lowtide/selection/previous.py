"""Find the record that a run selects against. Reading it needs numpy, and finding it does not."""

from dataclasses import dataclass
from pathlib import Path

from lowtide.results.folder import record_name


@dataclass(frozen=True)
class PreviousRecord:
    """It is read before the run, which may replace its folder."""

    folder: str
    content: bytes | None
    is_audit: bool
    """Whether every case runs all the same, to check what would have been selected."""


def find_record(folder: Path, batch: str, *, is_audit: bool) -> PreviousRecord:
    file, others = folder / record_name(batch), list(folder.glob("records/*.npz"))
    # Paths name a batch, and other paths may well hold some of the same cases.
    file = others[0] if not file.exists() and len(others) == 1 else file
    return PreviousRecord(str(folder), file.read_bytes() if file.is_file() else None, is_audit)
