"""A run's bulky data, such as what each case depended on. It lies beside the journal.

Reports never need it, so it is removed once its run is complete. Until then `--resume` needs it.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def name_of_spool(journal: Path | str) -> str:
    return f"logs/{Path(journal).stem}.spool"


def spool_line(worker: int, topic: str, text: str) -> bytes:
    return f"{topic} {worker} {text}\n".encode()


def read_spool(journal: Path, topic: str) -> Iterator[tuple[int, Any]]:
    """Yield the data on one topic that the journal's run stored, each with its worker."""
    path, start = journal.parents[1] / name_of_spool(journal), f"{topic} ".encode()
    if path.exists():
        with path.open("rb") as file:
            for line in (line for line in file if line.startswith(start)):
                _, worker, text = line.split(b" ", 2)
                yield int(worker), json.loads(text)
