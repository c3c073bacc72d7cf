"""What planning knows about each engine. Nothing here imports an engine or a country."""

import importlib.util
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lowtide.core.config.errors import InputError

POLICYENGINE = "policyengine_core"
OPENFISCA = "openfisca_core"
ENGINES = (POLICYENGINE, OPENFISCA)
DEFAULT_MARGINS = {POLICYENGINE: 0.001, OPENFISCA: 0}
"""The absolute margin of a case that gives none."""

# PolicyEngine fails a case with any other key before it asks for a system.
_POLICYENGINE_KEYS = frozenset(
    {"name", "description", "keywords", "period", "input", "output", "reforms", "extensions"}
    | {"absolute_error_margin", "relative_error_margin", "only_variables", "ignore_variables"}
)


@dataclass(frozen=True)
class CaseOutline:
    """The parts of a case that decide whether it runs, and on which system."""

    keys: frozenset[str]
    filled: frozenset[str]
    values: Mapping[str, Any]
    dotted: Mapping[str, Any]

    @property
    def name(self) -> str:
        name = self.values.get("name")
        return "" if name is None else str(name)

    def matches(self, name_filter: str | None, file_stem: str) -> bool:
        if name_filter is None or name_filter in file_stem or name_filter in self.name:
            return True
        keywords = self.values.get("keywords")
        return isinstance(keywords, list | str | dict) and name_filter in keywords


def reform_key(reforms: Any, inline: str, extensions: Any) -> str:
    """Make a key that is equal where the engines' own are. It is empty if there is no reform."""
    names = [name for name in _listed(reforms) if isinstance(name, str)]
    extras = sorted(set(map(str, _listed(extensions))))
    return json.dumps([names, inline, extras]) if _listed(reforms) or inline or extras else ""


def names_in_key(key: str) -> tuple[list[str], list[str]]:
    """Return the reforms and the extensions in a reform key."""
    reforms, _, extensions = json.loads(key) if key else ([], "", [])
    return reforms, extensions


def systems_needed(engine: str, case: CaseOutline) -> tuple[str, bool]:
    """Return the case's reform key, and whether it builds an uncached reform on top."""
    reforms, extensions = case.values.get("reforms", []), case.values.get("extensions", [])
    if "output" not in case.filled or reforms is None:
        return "", False
    if engine == OPENFISCA:
        return reform_key(reforms, "", extensions), "parameters" in case.filled
    if not case.keys <= _POLICYENGINE_KEYS:
        return "", False
    inline = "=".join(f"{name}:{value}" for name, value in case.dotted.items())
    return reform_key(reforms, inline, extensions), False


def engine_of_country(country: str) -> str:
    """Return the installed engine or, if both are, the one that the country's source names."""
    installed = [engine for engine in ENGINES if importlib.util.find_spec(engine)]
    if len(installed) == 1:
        return installed[0]
    package = country.partition(".")[0]
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    source = Path(spec.origin).read_bytes() if spec and spec.origin and spec.has_location else b""
    for engine in ENGINES:
        if package.startswith(engine.removesuffix("core")):
            return engine
    for engine in ENGINES:
        if engine.encode() in source:
            return engine
    if installed:
        raise InputError(f"both engines are installed, and {country!r} names neither of them")
    # A plan needs no engine. A run reports the missing one when it loads the country.
    return POLICYENGINE


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
