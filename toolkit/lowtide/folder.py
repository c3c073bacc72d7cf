"""The `--out` folder, where lowtide replaces only what it wrote itself."""

import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lowtide.errors import InputError

DEFAULT = "lowtide-results"
REPORTS = ("results.json", "summary.md", "junit.xml", "report.html", "benchmark.json")

_LEDGER = "lowtide-files.jsonl"
_LEDGER_TITLE = json.dumps({"lowtide": "the files that lowtide wrote here, and may replace"})


class OutFolder:
    """A ledger lists our files. One that has changed since we finished it is no longer ours."""

    def __init__(self, path: Path) -> None:
        self.path = Path(os.path.abspath(path))
        ledger = self.path / _LEDGER
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if ledger.is_symlink():
                raise self._foreign(_LEDGER)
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
            raise self._foreign(_LEDGER)
        listed = dict(entry for line in lines if (entry := _parse(line)))
        self._ours = {name: digest for name, digest in listed.items() if self._is(name, digest)}
        self._rewrite_ledger()

    def require(self, names: Iterable[str]) -> None:
        """Refuse now, rather than after a long run, if someone else's file is in the way."""
        for name in names:
            if os.path.lexists(self.path / name) and name not in self._ours:
                raise self._foreign(name)
        for name in ("journals", "logs"):
            if os.path.lexists(self.path / name) and not (self.path / name).is_dir():
                raise self._foreign(name)

    def clear(self) -> None:
        """Remove the last run's files, so that none can pass for this run's."""
        foreign = [f"journals/{file.name}" for file in self.path.glob("journals/*.jsonl")]
        self.require([*REPORTS, *foreign])
        for name in self._ours:
            (self.path / name).unlink(missing_ok=True)
        self._ours = {}
        self._rewrite_ledger()

    def claim(self, name: str) -> Path:
        """An empty file of ours."""
        self.require([name])
        self._ours[name] = None
        self._ledger.write(json.dumps([name, None]) + "\n")
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        return path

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
