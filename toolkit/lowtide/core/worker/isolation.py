"""Start a pytest session with no installed plugin but those on an allow-list."""

import importlib.metadata
import os
from collections.abc import Generator, Sequence
from types import ModuleType
from typing import Any

import pytest

from lowtide.core.config.errors import InputError
from lowtide.core.worker import internals

# Under --strict-markers, tests that carry these must still be collected once their plugin is off.
_MARKERS = ("flaky", "timeout", "xdist_group", "repeat", "order")


def installed_plugins() -> list[importlib.metadata.EntryPoint]:
    found = importlib.metadata.entry_points(group="pytest11")
    return sorted({entry.name: entry for entry in found}.values(), key=lambda entry: entry.name)


def _names(entry: importlib.metadata.EntryPoint) -> set[str]:
    return {entry.name, entry.module, *([entry.dist.name] if entry.dist else [])}


def resolve_plugins(allow: Sequence[str]) -> list[importlib.metadata.EntryPoint]:
    """Find the plugins, each named by its own name, its module's or its distribution's."""
    installed = installed_plugins()
    for name in allow:
        if not any(name in _names(entry) for entry in installed):
            known = ", ".join(entry.name for entry in installed) or "none"
            raise InputError(f"no pytest plugin named {name!r} is installed (installed: {known})")
    return [entry for entry in installed if not _names(entry).isdisjoint(allow)]


class Isolation:
    """Keeps every installed plugin that is not allowed out of one session, however it is named."""

    def __init__(self, allow: Sequence[str]) -> None:
        self._allowed = resolve_plugins(allow)
        self._banned = [entry for entry in installed_plugins() if entry not in self._allowed]
        self._own_arguments = 0

    def main(self, arguments: list[str], plugins: list[object]) -> int:
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        wanted = [word for entry in self._allowed for word in ("-p", entry.name)]
        arguments = [*wanted, "--override-ini=required_plugins=", *arguments]
        self._own_arguments = len(arguments)
        return pytest.main(arguments, [*plugins, self])

    def verified(self, config: pytest.Config) -> list[str]:
        """Return the installed plugins that really loaded, and raise if one should not have."""
        loaded = {_module_of(plugin) for plugin in config.pluginmanager.get_plugins()}
        if intruders := [entry.name for entry in self._banned if entry.module in loaded]:
            raise InputError(
                f"the nested session loaded {', '.join(intruders)} although it was switched off: "
                "stop registering it by hand, or allow it"
            )
        return [entry.name for entry in self._allowed if entry.module in loaded]

    def pytest_addoption(self, pluginmanager: pytest.PytestPluginManager) -> None:
        # The earliest hook. Blocking also stops PYTEST_PLUGINS and a conftest's pytest_plugins.
        for entry in self._banned:
            if not pluginmanager.has_plugin(entry.name):
                pluginmanager.set_blocked(entry.name)
            pluginmanager.set_blocked(entry.module)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, parser: pytest.Parser, args: list[str]
    ) -> Generator[None, object, object]:
        # `-p` in addopts lifts a block, so those plugins have to be removed again.
        manager, banned = early_config.pluginmanager, {entry.module for entry in self._banned}
        for plugin in manager.get_plugins():
            if isinstance(plugin, ModuleType) and plugin.__name__ in banned:
                manager.unregister(plugin)
        # pytest 8 takes the 2 of an unknown `--reruns 2` for the only path, and finds no conftest.
        if paths := parser.parse_known_args(args[-self._own_arguments :]).file_or_dir:
            early_config.known_args_namespace.file_or_dir = paths
        result = yield
        # Only now, with the conftests' own options known, is it clear what belongs to nobody.
        inherited = slice(0, len(args) - self._own_arguments)
        args[inherited] = _without_unknown_options(args[inherited], parser)
        for key in internals.unknown_ini_keys(early_config):
            parser.addini(key, "belongs to a plugin that is switched off")
        os.environ.pop("PYTEST_ADDOPTS", None)
        return result

    def pytest_configure(self, config: pytest.Config) -> None:
        for marker in _MARKERS:
            config.addinivalue_line("markers", f"{marker}: inert unless its plugin is allowed")


def _without_unknown_options(words: list[str], parser: pytest.Parser) -> list[str]:
    unknown = set(parser.parse_known_and_unknown_args(words)[1])
    kept, dropping = [], False
    for word in words:
        # The words that follow an unknown option can only be its values.
        if word.startswith("-"):
            dropping = word in unknown
        if not dropping:
            kept.append(word)
    return kept


def _module_of(plugin: Any) -> str:
    return plugin.__name__ if isinstance(plugin, ModuleType) else type(plugin).__module__
