"""Hear that some file may have been saved. What has changed is then found by comparing."""

import contextlib
import os
import time
from collections.abc import Sequence

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from lowtide.core.config.errors import InputError
from lowtide.core.plan.folders import is_the_projects_own

# Switching branches writes files for a while, and should count as one change.
_QUIET_SECONDS = 0.15
_LONGEST_WAIT_SECONDS = 5.0
_KINDS: list[type[events.FileSystemEvent]] = [
    *(events.FileCreatedEvent, events.FileDeletedEvent, events.FileModifiedEvent),
    *(events.FileMovedEvent, events.DirCreatedEvent, events.DirDeletedEvent, events.DirMovedEvent),
]


class FileEvents(events.FileSystemEventHandler):
    def __init__(self, folder: str, packages: Sequence[str]) -> None:
        self._folder = folder
        self._outside = [home for home in packages if not home.startswith(f"{folder}/")]
        self._first = self._last = 0.0
        self._observer = Observer()
        self._observer.start()
        self._watched: dict[str, tuple[int, ObservedWatch]] = {}
        self._watch(folder, recursive=False)
        self.follow_new_folders()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if "__pycache__" not in os.fsdecode(event.src_path):
            self._last = time.monotonic()
            self._first = self._first or self._last

    def take(self, *, at_once: bool = False) -> bool:
        """Check whether files were touched, and have now been left alone for a moment."""
        now = time.monotonic()
        is_over = now - self._last > _QUIET_SECONDS or now - self._first > _LONGEST_WAIT_SECONDS
        if not (self._first and (is_over or at_once)):
            return False
        self._first = 0.0
        return True

    def follow_new_folders(self) -> None:
        """Watch each of the project's folders by itself, to leave out environments and results."""
        with os.scandir(self._folder) as entries:
            folders = [x.path for x in entries if x.is_dir() and is_the_projects_own(x.path)]
        for folder in (*folders, *self._outside):
            with contextlib.suppress(FileNotFoundError):
                self._watch(os.path.realpath(folder), recursive=True)

    def close(self) -> None:
        self._observer.stop()

    def _watch(self, folder: str, *, recursive: bool) -> None:
        # A folder that a branch removed and brought back is another one.
        identity = os.stat(folder).st_ino
        known, watch = self._watched.get(folder, (None, None))
        if known == identity:
            return
        if watch:
            self._observer.unschedule(watch)
        try:
            watch = self._observer.schedule(self, folder, recursive=recursive, event_filter=_KINDS)
        except OSError as error:
            raise InputError(f"cannot watch {folder}: {error.strerror}") from None
        self._watched[folder] = (identity, watch)
