"""Hear that some file may have been saved, which is a reason to compare the files sooner."""

import contextlib
import os
import time
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer

from lowtide.tools.watch.watched_files import WatchedFiles

# Switching branches writes files for a while, and should count as one change.
_QUIET_SECONDS = 0.15
_LONGEST_WAIT_SECONDS = 5.0
_LIMIT_ON_WATCHES = Path("/proc/sys/fs/inotify/max_user_watches")
# A load opens and closes thousands of files. Any other event may tell of a save.
_KINDS = [
    kind
    for name, kind in vars(events).items()
    if name.endswith(("CreatedEvent", "DeletedEvent", "ModifiedEvent", "MovedEvent", "AttribEvent"))
]


class FileEvents(events.FileSystemEventHandler):
    def __init__(self) -> None:
        self._first = self._last = 0.0
        self._observer = Observer()
        self._observer.start()
        self.why_none = ""
        """Why no events can be had, if that is so."""

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if "__pycache__" not in os.fsdecode(event.src_path):
            self._last = time.monotonic()
            self._first = self._first or self._last

    def take(self) -> bool:
        """Check whether files were touched, and have now been left alone for a moment."""
        now = time.monotonic()
        is_over = now - self._last > _QUIET_SECONDS or now - self._first > _LONGEST_WAIT_SECONDS
        if is_due := bool(self._first and is_over):
            self._first = 0.0
        return is_due

    def follow(self, files: WatchedFiles) -> None:
        """Watch each of the project's folders by itself, to leave out environments and results."""
        # A failed attempt would keep every watch that the user may have, and so starve the editor.
        if _LIMIT_ON_WATCHES.exists() and files.index.folders > int(_LIMIT_ON_WATCHES.read_text()):
            self.why_none = f"there are more folders than {_LIMIT_ON_WATCHES} allows"
        for emitter in [each for each in self._observer.emitters if not each.is_alive()]:
            # Its folder was deleted, and may be back.
            self._observer.unschedule(emitter.watch)
        for folder in () if self.why_none else (files.folder, *files.tops()):
            try:
                with contextlib.suppress(FileNotFoundError):
                    is_deep, real = folder != files.folder, os.path.realpath(folder)
                    self._observer.schedule(self, real, recursive=is_deep, event_filter=_KINDS)
            except OSError as error:
                self.why_none = str(error.strerror)
                return

    def close(self) -> None:
        self._observer.stop()
