"""Run git, and turn its failures into messages that keep git's own explanation."""

import os
import subprocess
from pathlib import Path

from lowtide.core.config.errors import InputError
from lowtide.core.config.secrets import scrub
from lowtide.core.config.text import one_line

# git sets these for its hooks. They would override the folder that a command is run in.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


class GitError(InputError):
    """git is missing or has failed. The message is git's own."""


def git(folder: Path | str, *arguments: str, **variables: str) -> str:
    """Run git in the folder and return what it prints."""
    env = {name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=env | variables, capture_output=True
        )
    except OSError as error:
        raise GitError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise GitError(one_line(scrub(os.fsdecode(done.stderr)), 1000))
    return os.fsdecode(done.stdout).rstrip("\n")


def ask_git(folder: Path | str, *arguments: str) -> str | None:
    """Return git's answer, or None if it has none, as outside a repository."""
    try:
        return git(folder, *arguments)
    except GitError:
        return None


def paths_in(listing: str | None, folder: Path | str) -> list[str]:
    """Return the whole paths in what `git ls-files -z` has printed in a folder."""
    return [f"{folder}/{name}".rstrip("/") for name in (listing or "").split("\0") if name]
