"""The journal: JSON Lines, flushed line by line, and the only source of a verdict."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from lowtide.core.config.errors import Exit, InputError, writing_to
from lowtide.core.results import events
from lowtide.core.results.events import Event
from lowtide.core.results.older_formats import JournalUpgrade

Listener = Callable[[Event], None]


class Journal:
    """Appends whole lines, each stamped with a time that never goes back."""

    def __init__(self, path: Path, *listeners: Listener, elapsed: float = 0.0) -> None:
        self._path = path
        self._file = path.open("ab", buffering=0)
        self._listeners = listeners
        self._started = time.monotonic() - elapsed

    def write(self, event: Event) -> None:
        event.at = round(time.monotonic() - self._started, 3)
        data = events.encode(event).encode()
        with writing_to(self._path):
            while data:
                data = data[self._file.write(data) :]
        for listener in self._listeners:
            listener(event)

    def close(self) -> None:
        self._file.close()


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
