"""List a project's own files, without those of environments, tools and results."""

import os
from collections.abc import Collection, Iterator

# Each result folder has this file, and such a folder may lie anywhere.
LEDGER = "lowtide-files.jsonl"
WRITTEN_BY_TOOLS = ("__pycache__", ".git", ".hypothesis", ".nox", ".tox", "node_modules")
_MARKS_A_FOREIGN_FOLDER = (LEDGER, "pyvenv.cfg", "CACHEDIR.TAG")


def _is_written_by_a_tool(folder: str) -> bool:
    return folder in WRITTEN_BY_TOOLS or folder.endswith((".egg-info", ".dist-info"))


def is_the_projects_own(folder: str) -> bool:
    """Check that a folder is not an environment's, a tool's or a folder of results."""
    marks = (os.path.join(folder, name) for name in _MARKS_A_FOREIGN_FOLDER)
    return not (_is_written_by_a_tool(os.path.basename(folder)) or any(map(os.path.exists, marks)))


def files_under(top: str, ignored: Collection[str] = ()) -> Iterator[str]:
    """Yield every file under the folder, including dotfiles."""
    if os.path.isfile(top):
        yield top
    seen = set()
    for folder, folders, files in os.walk(top, followlinks=True):
        try:
            status = os.stat(folder)
        except OSError:
            continue  # It has just been deleted.
        real = status.st_dev, status.st_ino
        is_foreign = folder != top and any(name in files for name in _MARKS_A_FOREIGN_FOLDER)
        if real in seen or is_foreign or folder in ignored:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _is_written_by_a_tool(name))
        paths = (f"{folder}/{name}" for name in sorted(files) if name != ".git")
        yield from (path for path in paths if path not in ignored)
