"""Release and the bounded cache under the engine's own command: `-p lowtide.plugin`.

This is deliberately not an entry point, so installing lowtide changes nobody's pytest run.
"""

import pytest

from lowtide.core.config.errors import InputError
from lowtide.core.config.quantities import DEFAULT_CACHE_SIZE, parse_cache_size
from lowtide.core.worker import embedded

__all__: list[str] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    text = "how many reform systems stay in memory: a whole number or 'unbounded'"
    parser.getgroup("lowtide").addoption("--reform-cache-size", metavar="N", help=text)
    parser.addini("reform_cache_size", text, default=str(DEFAULT_CACHE_SIZE))


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    # lowtide's own commands and `run_tests` take this name first, and their choice stands.
    if config.pluginmanager.has_plugin(embedded.NAME):
        return
    try:
        size = parse_cache_size(
            config.getoption("reform_cache_size") or config.getini("reform_cache_size")
        )
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(embedded.Embedded(size), embedded.NAME)
