"""One adapter per engine. No other code touches an engine's private names."""

import importlib
from typing import TYPE_CHECKING

from lowtide.core.config.errors import InputError
from lowtide.core.plan.keys import ENGINES, OPENFISCA, POLICYENGINE

if TYPE_CHECKING:
    from lowtide.core.engines.adapter import Engine


def load_engine(package: str) -> "Engine":
    try:
        importlib.import_module(package)
    except ImportError as error:
        raise InputError(f"cannot import the engine {package}: {error}") from None
    from lowtide.core.engines.openfisca import OpenFisca
    from lowtide.core.engines.policyengine import PolicyEngine

    return {POLICYENGINE: PolicyEngine, OPENFISCA: OpenFisca}[package]()


def engine_behind(value: object) -> str | None:
    """Return the engine that defines the class of `value`, or one of its bases."""
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((package for package in packages if package in ENGINES), None)
