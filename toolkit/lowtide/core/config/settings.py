"""Read `[tool.lowtide]` from a pyproject.toml."""

import difflib
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lowtide.core.config import quantities
from lowtide.core.config.errors import InputError
from lowtide.core.config.quantities import parse_runner

# What ordinary pull requests touch besides the model, and what editors leave behind.
DEFAULT_AFFECTED_IGNORE = (
    *("*.md", "*.MD", "*.rst", "*.ipynb", "docs/*", "doc/*", "README*", "LICENSE*", "CITATION*"),
    *("changelog*", "CHANGELOG*", ".github/*", ".gitlab-ci.yml", ".gitignore", "*.lock"),
    *("*~", "*.bak", "*.orig", "*.rej", ".*.sw?", "#*#", ".#*", ".DS_Store"),
)


@dataclass(frozen=True)
class Settings:
    """Checked values, under the names that they have in the file."""

    folder: Path
    values: Mapping[str, Any] = field(default_factory=dict)
    batches: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise InputError(f"expected some text, not {value!r}")
    return value


def parse_texts(value: object) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise InputError(f'expected a list such as ["a", "b"], not {value!r}')
    return tuple(_text(entry) for entry in value)


def _table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"expected a table, not {value!r}")
    return value


def _variables(value: object) -> dict[str, str]:
    for name, text in _table(value).items():
        if not name or "=" in name or not isinstance(text, str) or "\0" in name + text:
            raise InputError(f"the variable {name!r} needs a plain name and a value in quotes")
    return _table(value)


def _order(value: object) -> str:
    if value not in ("reform", "file"):
        raise InputError(f"expected 'reform' or 'file', not {value!r}")
    return str(value)


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"expected true or false, not {value!r}")
    return value


_Parsers = Mapping[str, Callable[[object], Any]]
_LOADING_KEYS: _Parsers = {"country": _text, "extensions": parse_texts, "reforms": parse_texts}
_BATCH_KEYS: _Parsers = {
    "paths": parse_texts,
    "exclude": parse_texts,
    "env": _variables,
    **_LOADING_KEYS,
}
_KEYS: _Parsers = {
    **_LOADING_KEYS,
    "affected-ignore": parse_texts,
    "allow-plugins": parse_texts,
    "batches": _table,
    "case-timeout": quantities.parse_seconds,
    "fail-on-changed-shared": _flag,
    "independent-plugins": parse_texts,
    "max-cpu-growth": quantities.parse_percent,
    "max-peak-growth": quantities.parse_percent,
    "memory": quantities.parse_size,
    "min-headroom": quantities.parse_size,
    "order": _order,
    "reform-cache-size": lambda value: (quantities.parse_cache_size(value),),
    "reform-cache-sizes": quantities.parse_cache_sizes,
    "runner": parse_runner,
    "workers": quantities.parse_count,
}


def load_settings(file: Path | None, own_keys: Callable[[], Mapping[str, Any]]) -> Settings:
    """Read `file`, or else the nearest pyproject.toml at or above the working folder.

    `own_keys` gives the commands' own keys, each with the function that checks its value.
    """
    here = Path.cwd()
    if file is None:
        candidates = (folder / "pyproject.toml" for folder in (here, *here.parents))
        file = next((candidate for candidate in candidates if candidate.is_file()), None)
    tools = read_toml(file).get("tool") if file else None
    if file is None or not isinstance(tools, dict) or "lowtide" not in tools:
        return Settings(here)
    keys = dict(_KEYS)
    # Importing every command takes time, so it is done only for a key that the core lacks.
    if isinstance(tools["lowtide"], dict) and tools["lowtide"].keys() - keys.keys():
        keys |= own_keys()
    values = _check(tools["lowtide"], dict(sorted(keys.items())), f"{file}: [tool.lowtide]")
    batches = {}
    for name, table in values.pop("batches", {}).items():
        where = f"{file}: [tool.lowtide.batches.{name}]"
        batches[name] = _check(table, _BATCH_KEYS, where)
        if not batches[name].get("paths"):
            raise InputError(f"{where} needs 'paths'")
    return Settings(file.resolve().parent, values, batches)


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {file}: {error}") from None


def _check(table: object, parsers: _Parsers, where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table")
    values = {}
    for key, value in table.items():
        if key not in parsers:
            near = difflib.get_close_matches(key, parsers, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(parsers)}"
            raise InputError(f"{where} has an unknown key {key!r}: {hint}")
        try:
            values[key] = parsers[key](value)
        except InputError as error:
            raise InputError(f"{where} {key}: {error}") from None
    return values
