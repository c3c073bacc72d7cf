"""Find and read pytest's settings, without importing pytest."""

import configparser
import glob
import shlex
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lowtide.core.config.errors import InputError

# In pytest's order of preference.
_ONLY_PYTESTS = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
PYTEST_SETTINGS = (*_ONLY_PYTESTS, "pyproject.toml", "tox.ini", "setup.cfg")


def settings_in(file: Path) -> dict[str, Any] | None:
    """Return pytest's part of a file, or None if it has none."""
    if not file.is_file():
        return None
    try:
        if file.suffix == ".toml":
            data = tomllib.loads(file.read_text("utf-8-sig"))
            table = (data.get("tool", {}) if file.name == "pyproject.toml" else data).get("pytest")
        else:
            parser = configparser.ConfigParser(interpolation=None)
            parser.read(file, "utf-8-sig")
            section = "tool:pytest" if file.name == "setup.cfg" else "pytest"
            table = dict(parser[section]) if section in parser else None
    except (OSError, ValueError, AttributeError, configparser.Error) as error:
        raise InputError(f"cannot read {file}: {error}") from None
    return {} if table is None and file.name in _ONLY_PYTESTS else table


def first_settings_file(folders: Iterable[Path]) -> Path | None:
    files = (folder / name for folder in folders for name in PYTEST_SETTINGS)
    return next((file for file in files if settings_in(file) is not None), None)


def configured_test_paths(folder: Path) -> list[Path]:
    """Return what pytest's `testpaths` names, in the settings that apply in this folder."""
    if (file := first_settings_file([folder, *folder.parents])) is None:
        return []
    table = settings_in(file) or {}
    given = table.get("ini_options", table).get("testpaths", ())
    patterns = shlex.split(given) if isinstance(given, str) else given
    found = (sorted(glob.glob(each, root_dir=file.parent, recursive=True)) for each in patterns)
    return [file.parent / name for names in found for name in names]
