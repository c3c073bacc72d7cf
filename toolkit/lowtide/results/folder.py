"""The `--out` folder, where lowtide replaces only what it wrote itself."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lowtide.config.errors import InputError
from lowtide.plan.sources import LEDGER

DEFAULT = "lowtide-results"
REPORTS = ("results.json", "summary.md", "junit.xml", "report.html", "benchmark.json")

_INCOMING = "incoming/"
_LEDGER_TITLE = json.dumps({"lowtide": "the files that lowtide wrote here, and may replace"})


def record_name(batch: str) -> str:
    mark = hashlib.sha256(batch.encode(errors="replace")).hexdigest()[:8]
    return f"records/{OutFolder.stem(0, batch).partition('-')[2]}-{mark}.npz"


class OutFolder:
    """A ledger lists our files. One that has changed since we finished it is no longer ours.

    Earlier results stay whole until `commit`. Until then, new files wait in a folder beside them.
    """

    def __init__(self, path: Path) -> None:
        self.path = Path(os.path.abspath(path))
        ledger = self.path / LEDGER
        try:
            if not self.path.exists():
                self.path.mkdir(parents=True, exist_ok=True)
                (self.path / ".gitignore").write_text("*\n")
            if ledger.is_symlink():
                raise self._foreign(LEDGER)
            self._ledger = ledger.open("a+", encoding="ascii", errors="replace", buffering=1)
            fcntl.flock(self._ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"another lowtide is writing to {path}: choose another --out"
            ) from None
        except OSError as error:
            raise InputError(f"cannot write to {path}: {error.strerror}") from None
        self._ledger.seek(0)
        title, *lines = self._ledger.read().splitlines() or [_LEDGER_TITLE]
        if title != _LEDGER_TITLE:
            raise self._foreign(LEDGER)
        listed = dict(entry for line in lines if (entry := _parse(line)))
        self._ours = {name: digest for name, digest in listed.items() if self._is(name, digest)}
        self._is_staging = False
        self._rewrite_ledger()

    def require(self, names: Iterable[str]) -> None:
        """Refuse now, rather than after a long run, if someone else's file is in the way."""
        for name in names:
            if os.path.lexists(self.path / name) and name not in self._ours:
                raise self._foreign(name)
        for name in ("journals", "logs", _INCOMING.rstrip("/")):
            if os.path.lexists(self.path / name) and not (self.path / name).is_dir():
                raise self._foreign(name)

    def begin(self) -> None:
        """From here on, the files that are written belong to a new set of results."""
        journals = [f"journals/{file.name}" for file in self.path.glob("journals/*.jsonl")]
        self.require([*REPORTS, *journals])
        self._remove([name for name in self._ours if name.startswith(_INCOMING)])
        self._is_staging = True
        if not journals and "results.json" not in self._ours:
            self.commit()

    @property
    def holds_earlier_results(self) -> bool:
        return self._is_staging

    @property
    def has_reports(self) -> bool:
        return "results.json" in self._ours

    def commit(self) -> None:
        """Put the new files in place of the old, so that none of those can pass for this run's."""
        if not self._is_staging:
            return
        self._is_staging = False
        staged = [name for name in self._ours if name.startswith(_INCOMING)]
        self._remove([name for name in self._ours if name not in staged])
        for name in staged:
            (self.path / name).replace(self.claim(name.removeprefix(_INCOMING)))
        self._remove(staged)

    def place(self, name: str) -> Path:
        return self.path / self._current(name)

    def claim(self, name: str, *, keep: bool = False) -> Path:
        """An empty file of ours or, with `keep`, one that will be added to."""
        self.require([name, self._current(name)])
        self._ours[self._current(name)] = None
        self._ledger.write(json.dumps([self._current(name), None]) + "\n")
        path = self.place(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not keep:
            path.write_bytes(b"")
        return path

    def discard(self, names: Iterable[str]) -> None:
        self._remove([name for name in names if name in self._ours])

    def write(self, name: str, text: str) -> None:
        self.claim(name).write_text(text, encoding="utf-8", errors="backslashreplace")

    def close(self) -> None:
        self._ours = {
            name: digest or _digest(self.path / name)
            for name, digest in self._ours.items()
            if (self.path / name).is_file()
        }
        self._rewrite_ledger()
        self._ledger.close()

    @staticmethod
    def stem(position: int, *parts: object) -> str:
        words = (re.sub(r"[^A-Za-z0-9_.]+", "-", str(part))[-60:].strip("-.") for part in parts)
        return "-".join([f"{position:03}", *filter(None, words)])

    def _current(self, name: str) -> str:
        return _INCOMING + name if self._is_staging else name

    def _remove(self, names: list[str]) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)
            del self._ours[name]
        for folder in ("journals", "logs", "records", ""):
            with contextlib.suppress(OSError):
                (self.path / _INCOMING / folder).rmdir()
        self._rewrite_ledger()

    def _is(self, name: str, digest: str | None) -> bool:
        path = self.path / name
        inside = not os.path.isabs(name) and ".." not in Path(name).parts
        if not inside or path.is_symlink() or not path.is_file():
            return False
        return digest is None or digest == _digest(path)

    def _rewrite_ledger(self) -> None:
        self._ledger.truncate(0)
        lines = [_LEDGER_TITLE, *map(json.dumps, self._ours.items())]
        self._ledger.write("\n".join(lines) + "\n")

    def _foreign(self, name: str) -> InputError:
        return InputError(
            f"{self.path / name} was not written by lowtide, or has changed since: "
            "move it, or choose another --out"
        )


def _parse(line: str) -> Any:
    try:
        name, digest = json.loads(line)
    except (ValueError, TypeError):
        return None
    return str(name), digest


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
