"""The `--out` folder, where lowtide replaces only what it wrote itself.

A new command takes the folder through these states. Each change of state is one atomic step on an
empty marker file, so it works on a full disk, and a kill at any moment leaves one of them.

    (no marker)   The journals are the latest command's.
    PLANNING      A command has begun, and has written nothing.
    LOADING       Its files are in `incoming/`. The earlier results are whole, but out of date.
    REPLACING     The earlier results are gone, and its files are being moved into their place.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from lowtide.core.config.errors import InputError, writing_to
from lowtide.core.plan.files import LEDGER

DEFAULT = "lowtide-results"
PART_SUFFIX = ".part.npz"
REPORTS = ("results.json", "summary.md", "junit.xml", "report.html", "benchmark.json")
PLANNING, LOADING, REPLACING = _STATES = tuple(
    f"lowtide-unfinished.{name}" for name in ("planning", "loading", "replacing")
)

_INCOMING, _RECORDS, _PARTIAL = "incoming/", "records/", ".partial"
EARLIER = "earlier/"
"""Holds what later commands need of earlier ones. No command replaces it with its own files."""
_LEDGER_TITLE = json.dumps({"lowtide": "the files that lowtide wrote here, and may replace"})
# How each kind of file starts and ends, to tell one that was cut short from one that was edited.
_FRAMES: dict[str, tuple[bytes, bytes | tuple[bytes, ...]]] = {
    "results.json": (b'{"format"', b"}"),
    "benchmark.json": (b"[", b"]"),
    ".xml": (b"<?xml", (b"</testsuites>", b"</coverage>")),
    ".html": (b"<!doctype html>", b"</html>"),
}


def record_name(batch: str, *, is_part: bool = False) -> str:
    """Name a batch's record. One of only a part has its own name, and never replaces the whole."""
    mark = hashlib.sha256(batch.encode(errors="replace")).hexdigest()[:8]
    stem = OutFolder.stem(0, batch).partition("-")[2]
    return f"{_RECORDS}{stem}-{mark}{PART_SUFFIX if is_part else '.npz'}"


def state_of(folder: Path) -> str | None:
    return next((name for name in _STATES if (folder / name).exists()), None)


def latest_journals(folder: Path) -> list[Path]:
    """Return the journals of the latest command, wherever it had moved them to."""
    homes = {PLANNING: [], LOADING: [_INCOMING], REPLACING: ["", _INCOMING], None: [""]}
    found = (folder.glob(f"{home}journals/*.jsonl") for home in homes[state_of(folder)])
    return sorted((file for files in found for file in files), key=lambda file: file.name)


class OutFolder:
    """A ledger lists our files. One that has been edited since we finished it is no longer ours."""

    def __init__(self, path: Path) -> None:
        self.path = Path(os.path.abspath(path))
        self._is_new = not self.path.exists()
        with self._or_refuse():
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with self._or_refuse():
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._ours = self._read_ledger()
        except BaseException:
            os.close(self._lock)
            raise
        self._state = self._found_in = state_of(self.path)
        self._is_staging = self._has_written = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if isinstance(error, InputError):
                self.withdraw()
            if self._has_written:
                # The first error is the one to tell of, and the ledger is good as it stands.
                with contextlib.suppress(OSError) if error else contextlib.nullcontext():
                    self._seal()
            if isinstance(error, InputError) and self._is_new and not self._ours:
                self._remove_folder()
        finally:
            os.close(self._lock)

    def require(self, names: Iterable[str]) -> None:
        """Refuse now, rather than after a long run, if someone else's file is in the way."""
        for name in names:
            is_a_record = name.removeprefix(_INCOMING).startswith(_RECORDS)
            if os.path.lexists(self.path / name) and name not in self._ours and not is_a_record:
                raise self._foreign(name)
        for name in ("journals", "logs", _INCOMING.rstrip("/")):
            if os.path.lexists(self.path / name) and not (self.path / name).is_dir():
                raise self._foreign(name)

    def begin(self) -> None:
        """Mark the earlier results as out of date, whatever becomes of this command."""
        journals = [f"journals/{file.name}" for file in self.path.glob("journals/*.jsonl")]
        self.require([*REPORTS, *journals])
        with self._or_refuse():
            self._enter(PLANNING)
        self._is_staging = True
        self._remove(self._staged())
        self._enter(LOADING)
        if not journals and "results.json" not in self._ours:
            self.commit()

    def withdraw(self) -> None:
        """Mark the folder as it was before, because the command was mistyped."""
        if self._is_staging:
            self._enter(self._found_in and PLANNING)

    def take_over(self) -> None:
        """Go on with the latest command, whose files may not yet have been moved into place."""
        self._is_staging = self._state in (LOADING, REPLACING)
        self.commit()
        self.require(REPORTS)
        self._remove([name for name in REPORTS if name in self._ours])

    @property
    def holds_earlier_results(self) -> bool:
        return self._is_staging or self._state is not None

    @property
    def has_reports(self) -> bool:
        return "results.json" in self._ours

    def commit(self) -> None:
        """Put the new files in place of the old. A record stays until a new one replaces it."""
        if not self._is_staging:
            return
        self._is_staging = False
        staged = self._staged()
        if self._state != REPLACING:
            self._remove(
                [n for n in self._ours if not n.startswith((_INCOMING, _RECORDS, EARLIER))]
            )
            self._enter(REPLACING)
        for name in (name for name in staged if not name.endswith(_PARTIAL)):
            (self.path / name).replace(self._list(name.removeprefix(_INCOMING)))
        self._remove(staged)
        self._enter(None)

    def place(self, name: str) -> Path:
        return self.path / self._current(name)

    def claim(self, name: str, *, keep: bool = False) -> Path:
        """Return an empty file of ours or, with `keep`, one that will be added to."""
        self.require([name])
        path = self._list(self._current(name))
        if not keep:
            with writing_to(path):
                path.write_bytes(b"")
        return path

    def write(self, name: str, content: str | bytes) -> None:
        """Replace the file in one step, so that it is either whole or as it was."""
        self.require([name])
        data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        path, partial = (self._list(self._current(name) + end) for end in ("", _PARTIAL))
        with writing_to(path):
            partial.write_bytes(data)
            partial.replace(path)

    def names_under(self, start: str) -> list[str]:
        return [name for name in self._ours if name.startswith(start)]

    def remove(self, names: Iterable[str]) -> None:
        self._remove([name for name in names if name in self._ours])

    @staticmethod
    def stem(position: int, *parts: object) -> str:
        words = (re.sub(r"[^A-Za-z0-9_.]+", "-", str(part))[-60:].strip("-.") for part in parts)
        return "-".join([f"{position:03}", *filter(None, words)])

    def _enter(self, state: str | None) -> None:
        if state and self._state:
            (self.path / self._state).replace(self.path / state)
        elif state:
            (self.path / state).touch()
        elif self._state:
            (self.path / self._state).unlink()
        self._state = state

    def _current(self, name: str) -> str:
        return _INCOMING + name if self._is_staging and not name.startswith(EARLIER) else name

    def _staged(self) -> list[str]:
        return self.names_under(_INCOMING)

    def _list(self, name: str) -> Path:
        """Add a file to the ledger.

        This comes before the file exists, so none is ever missing there.
        """
        self.require([name])
        self._ours[name] = None
        if not self._has_written:
            self._write_ledger()
        with writing_to(self.path / LEDGER), (self.path / LEDGER).open("a") as ledger:
            ledger.write(json.dumps([name, None]) + "\n")
        if not (folder := (self.path / name).parent).is_dir():
            folder.mkdir(parents=True)
        return self.path / name

    def _remove(self, names: list[str]) -> None:
        # Reports first: without its journals, one could not be told from a whole result's.
        for name in sorted(names, key=lambda name: name not in REPORTS):
            (self.path / name).unlink(missing_ok=True)
            del self._ours[name]
        if names:
            inner = (
                Path(name).parents[:-1] for name in names if name.startswith((_INCOMING, EARLIER))
            )
            for folder in sorted({each for parents in inner for each in parents}, reverse=True):
                with contextlib.suppress(OSError):
                    (self.path / folder).rmdir()
            self._write_ledger()

    def _remove_folder(self) -> None:
        for name in (LEDGER, ".gitignore"):
            (self.path / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.path.rmdir()

    def _seal(self) -> None:
        self._ours = {
            name: digest or _digest(self.path / name)
            for name, digest in self._ours.items()
            if (self.path / name).is_file()
        }
        self._write_ledger()

    def _read_ledger(self) -> dict[str, str | None]:
        ledger = self.path / LEDGER
        text = ledger.read_text("ascii", "replace") if ledger.exists() else ""
        title, *lines = text.splitlines() or [_LEDGER_TITLE]
        if ledger.is_symlink() or title != _LEDGER_TITLE:
            raise self._foreign(LEDGER)
        listed = dict(entry for line in lines if (entry := _parse(line)))
        return {name: digest for name, digest in listed.items() if self._is_ours(name, digest)}

    def _write_ledger(self) -> None:
        ledger, partial = self.path / LEDGER, self.path / (LEDGER + _PARTIAL)
        lines = [_LEDGER_TITLE, *map(json.dumps, self._ours.items())]
        with writing_to(ledger):
            if {*_STATES, partial.name, ".gitignore"}.issuperset(os.listdir(self.path)):
                with (self.path / ".gitignore").open("a") as ignored:
                    ignored.write("" if ignored.tell() else "*\n")
            partial.write_text("\n".join(lines) + "\n")
            partial.replace(ledger)
        self._has_written = True

    def _is_ours(self, name: str, digest: str | None) -> bool:
        path = self.path / name
        inside = not os.path.isabs(name) and ".." not in Path(name).parts
        if not inside or path.is_symlink() or not path.is_file():
            return False
        return digest is None or digest == _digest(path) or _is_damaged(name, path.read_bytes())

    @contextlib.contextmanager
    def _or_refuse(self) -> Iterator[None]:
        try:
            yield
        except BlockingIOError:
            text = f"another lowtide is writing to {self.path}: choose another --out"
            raise InputError(text) from None
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from None

    def _foreign(self, name: str) -> InputError:
        return InputError(
            f"{self.path / name} was not written by lowtide, or has changed since: "
            "move it, or choose another --out"
        )


def _is_damaged(name: str, content: bytes) -> bool:
    """Check whether a file is what remains of one of ours, and so holds nobody else's data."""
    if not content or name.startswith(_RECORDS):
        return True
    if name.endswith(".jsonl"):
        return b'{"event"'.startswith(content[:8]) and not content.endswith(b"\n")
    start, end = next((_FRAMES[kind] for kind in _FRAMES if name.endswith(kind)), (b"", b""))
    if not start or not start.startswith(content.lstrip()[: len(start)]):
        return False
    if name.endswith(".json"):
        with contextlib.suppress(ValueError):
            json.loads(content)
            return False
        return True
    return not content.rstrip().endswith(end)


def _parse(line: str) -> Any:
    try:
        name, digest = json.loads(line)
    except (ValueError, TypeError):
        return None
    return str(name), digest


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
