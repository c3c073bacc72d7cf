"""Which root folder and settings file a batch's pytest session gets."""

import os
from collections.abc import Sequence
from pathlib import Path

from lowtide.core.plan.batch import installed_package

# In pytest's order of preference, each with the text that shows it holds pytest settings.
_SETTINGS_FILES = {
    **dict.fromkeys(("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"), b""),
    "pyproject.toml": b"[tool.pytest",
    "tox.ini": b"[pytest]",
    "setup.cfg": b"[tool:pytest]",
}


def root_arguments(arguments: Sequence[str], rootdir: str | None) -> list[str]:
    """Return the arguments that set pytest's root, or none if its own search is right.

    That search goes upward without limit, so from an installed suite it would find the settings
    of whichever project the environment happens to lie in. There it stops at the package.
    """
    if rootdir:
        return _rooted_at([Path(rootdir)])
    paths = [Path(argument.partition("::")[0]) for argument in arguments]
    packages = [package for path in paths if (package := installed_package(path))]
    if not paths or len(packages) < len(paths):
        return []
    common, top = Path(os.path.commonpath(paths)), Path(os.path.commonpath(packages))
    return _rooted_at([up for up in (common, *common.parents) if up.is_relative_to(top)])


def _rooted_at(folders: Sequence[Path]) -> list[str]:
    found = (
        folder / name
        for folder in folders
        for name, sign in _SETTINGS_FILES.items()
        if (folder / name).is_file() and sign in (folder / name).read_bytes()
    )
    file = next(found, None)
    root = file.parent if file else folders[-1]
    return ["-c", str(file or os.devnull), f"--rootdir={root}", f"--confcutdir={root}"]
