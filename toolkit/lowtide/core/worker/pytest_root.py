"""Which root folder and settings file a batch's pytest session gets."""

import os
from collections.abc import Sequence
from pathlib import Path

from lowtide.core.plan.files import installed_package
from lowtide.core.plan.pytest_settings import first_settings_file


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
    file = first_settings_file(folders)
    root = file.parent if file else folders[-1]
    return ["-c", str(file or os.devnull), f"--rootdir={root}", f"--confcutdir={root}"]
