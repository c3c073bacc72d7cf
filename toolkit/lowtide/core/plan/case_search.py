"""Find the files that look as if they hold cases, whatever they are called."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from lowtide.core.plan.batch import YAML_SUFFIXES
from lowtide.core.plan.files import files_under

IGNORE_COMMENT = re.compile(r"#\s*lowtide:\s*ignore\b(?:\[([^\]]*)\])?")
_HAS_CASES = re.compile(rb"(?m)^(\xef\xbb\xbf)?[ -]{0,4}output *:")
_HAS_INPUT = re.compile(rb"(?m)^(\xef\xbb\xbf)?[ -]{0,4}(input|period) *:")
_NOT_CASES = (".py", ".pyc", ".md", ".rst", ".ipynb", ".html", ".json", ".jsonl", ".log")
_MOST_BYTES_READ = 2**18


def files_with_cases(folder: Path, but: Collection[str], *, everywhere: bool) -> Iterator[Path]:
    """Yield the files of cases. `everywhere` adds other names, and hidden and build folders."""
    if folder.is_dir():
        for place in files_under(str(folder)):
            *folders, name = Path(place).relative_to(folder).parts
            is_hidden = any(each in ("build", "dist") or each.startswith(".") for each in folders)
            is_likely = name.lower().endswith(YAML_SUFFIXES) and not is_hidden
            if everywhere:
                is_likely = not name.endswith(_NOT_CASES)
            if not is_likely or place in but or not holds_cases(place):
                continue
            if not IGNORE_COMMENT.search(_start_of(place).decode(errors="replace")):
                yield Path(place)


def holds_cases(place: str) -> bool:
    start = _start_of(place) if os.path.isfile(place) else b""
    return b"output" in start and bool(_HAS_CASES.search(start) and _HAS_INPUT.search(start))


def _start_of(place: str) -> bytes:
    with open(place, "rb") as file:
        return file.read(_MOST_BYTES_READ)
