"""The `nested_session` fixture. Enable it with `pytest_plugins = ["lowtide.testing"]`."""

import os
from collections.abc import Callable, Sequence

import pytest

from lowtide.cli.commands import Commands
from lowtide.core.config.settings import load_settings
from lowtide.core.run.nested import NestedResult, NestedSessionError, run_nested

__all__ = ["NestedResult", "NestedSessionError", "nested_session"]


@pytest.fixture
def nested_session() -> Callable[..., NestedResult]:
    """Run pytest in its own process, with no installed plugin but those that are allowed.

    The function takes pytest's arguments. `allow` defaults to `allow-plugins` in [tool.lowtide].
    With `country`, the engine's plugin is loaded too, so that YAML cases are collected.
    """

    def run(
        *arguments: str | os.PathLike[str],
        allow: Sequence[str] | None = None,
        country: str | None = None,
        timeout: float = 1800.0,
    ) -> NestedResult:
        if allow is None:
            allow = load_settings(None, Commands().settings).values.get("allow-plugins", ())
        return run_nested(*arguments, allow=allow, country=country, timeout=timeout)

    return run
