"""The journal: JSON Lines, flushed line by line, and the only source of a verdict."""

import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lowtide.core.config.errors import Exit, InputError, writing_to
from lowtide.core.config.secrets import Secrets
from lowtide.core.results import events
from lowtide.core.results.events import Event
from lowtide.core.results.older_formats import JournalUpgrade

Listener = Callable[[Event], None]
# The fields, in any event, that may quote what a test printed, raised or calculated. Ids and paths
# are left alone, because the verdict and `--resume` depend on them.
_QUOTING_FIELDS = frozenset(
    {"message", "output", "text", "detail", "counts", "got", "value", "chain", "pattern", "holder"}
    | {
        "before",
        "after",
        "old",
        "new",
        "failure",
        "rows",
        "remarks",
        "doubts",
        "example",
        "witness",
    }
)


class Journal:
    """Appends whole lines, each stamped with a time that never goes back."""

    def __init__(
        self, path: Path, secrets: Secrets, *listeners: Listener, elapsed: float = 0.0
    ) -> None:
        self._secrets = secrets
        self._path = path
        self._file = path.open("ab", buffering=0)
        self._listeners = listeners
        self._started = time.monotonic() - elapsed

    def write(self, event: Event) -> None:
        event.at = round(time.monotonic() - self._started, 3)
        line = events.encode(event)
        if self._secrets.may_be_in_json(line):
            line = json.dumps(_hide(self._secrets, json.loads(line))) + "\n"
            event = events.decode(line.encode()) or event
        data = line.encode()
        with writing_to(self._path):
            while data:
                data = data[self._file.write(data) :]
        for listener in self._listeners:
            listener(event)

    def close(self) -> None:
        self._file.close()


def _hide(secrets: Secrets, value: Any, *, is_quoted: bool = False) -> Any:
    """Hide the secrets in those parts of an event's JSON that quote a test."""
    if isinstance(value, dict):
        # The texts of warnings are the keys of their `counts`.
        keys = _hide(secrets, list(value), is_quoted=is_quoted)
        items = (_hide(secrets, value[key], is_quoted=key in _QUOTING_FIELDS) for key in value)
        return dict(zip(keys, items, strict=True))
    if isinstance(value, list):
        return [_hide(secrets, each, is_quoted=is_quoted) for each in value]
    return secrets.hide(value) if is_quoted and isinstance(value, str) else value


def drop_torn_line(path: Path) -> None:
    """Remove a last line that a kill cut short, so that more can be appended."""
    os.truncate(path, path.read_bytes().rfind(b"\n") + 1)


def read_events(path: Path) -> Iterator[Event]:
    """Yield the events of a journal. A line that cannot be read becomes a problem."""
    upgrade = JournalUpgrade()
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                event = events.decode(line, upgrade)
            except events.NewerFormatError as error:
                raise InputError(
                    f"{path} has format {error.args[0]!r}, and this lowtide reads "
                    f"format {events.FORMAT}: upgrade lowtide"
                ) from None
            except ValueError:
                text = f"line {number} of the journal is cut off or damaged"
                event = events.Problem(Exit.INCOMPLETE, text, ends_run=not line.endswith(b"\n"))
            if event:
                yield event


def name_of_spool(journal: Path | str) -> str:
    """Name the file for a run's bulky data, such as what each case depended on.

    Reports never need it, so it is removed once its run is complete. Until then `--resume` needs
    it.
    """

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
