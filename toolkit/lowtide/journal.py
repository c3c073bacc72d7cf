"""The journal: JSON Lines, flushed line by line, and the only source of a verdict."""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lowtide.errors import InputError

FORMAT = 1

Event = dict[str, Any]


class Journal:
    def __init__(self, path: Path, header: Event, *listeners: Callable[[Event], None]) -> None:
        self._file = path.open("a", encoding="ascii", buffering=1)
        self._listeners = listeners
        self._started = time.monotonic()
        self.write("run", format=FORMAT, **header)

    def write(self, kind: str, /, **fields: Any) -> None:
        event = {"event": kind, "at": round(time.monotonic() - self._started, 3), **fields}
        self._file.write(json.dumps(event) + "\n")
        for listener in self._listeners:
            listener(event)

    def close(self) -> None:
        self._file.close()


def read_events(path: Path) -> Iterator[Event]:
    """The events of a journal. A line that cannot be read becomes a `damage` event."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                event = json.loads(line)
                kind = event["event"]
            except (ValueError, KeyError, TypeError):
                yield {"event": "damage", "line": number}
                continue
            if kind == "run" and event.get("format") != FORMAT:
                raise InputError(
                    f"{path} has format {event.get('format')!r}, and this lowtide reads "
                    f"format {FORMAT}: upgrade lowtide"
                )
            yield event
