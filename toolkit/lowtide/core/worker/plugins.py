"""What the loaded pytest plugins need of a run, if it is to end as one ordinary session would.

The rules go by what a plugin is able to do, so they hold for a plugin that nobody has heard of.
Only plugins that are known to treat each test alone are let off.
"""

import sys
import threading
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from lowtide.core.plan.keys import ENGINES
from lowtide.core.protocol.messages import Job
from lowtide.core.worker import internals
from lowtide.core.worker.hook_source import can_fail, checks_in_teardown
from lowtide.core.worker.outline import MODULE, Outline

_KNOWN = {
    *("_pytest", "lowtide", *ENGINES),
    *("_hypothesis_pytestplugin", "anyio", "flaky", "pytest_rerunfailures", "xdist"),
    "huggingface_hub",
}
_AROUND_THE_SESSION = ("pytest_runtestloop", "pytest_cmdline_main")
_AFTER_THE_TESTS = ("pytest_sessionfinish", "pytest_terminal_summary", "pytest_unconfigure")
# The hooks that pytest calls for the whole collection, or that can count its files and items.
_OF_THE_COLLECTION = (
    *("pytest_collection", "pytest_collection_modifyitems", "pytest_collection_finish"),
    *("pytest_collectstart", "pytest_make_collect_report", "pytest_collectreport"),
    *("pytest_itemcollected", "pytest_deselected"),
)


class Plugins:
    """Says what the session's plugins can do. It looks each time, as one can be added later."""

    def __init__(self, config: pytest.Config, job: Job) -> None:
        self._config = config
        self._layout = job.layout
        self._independent = job.setup.independent_plugins

    def session_wide(self) -> list[str]:
        """Return the plugins that could fail the session for what they saw of all its tests."""
        found = [name for name, _ in self._foreign(*_AROUND_THE_SESSION)]
        ending = [*self._foreign(*_AFTER_THE_TESTS), *self._named(internals.cleanups(self._config))]
        found += [name for name, function in ending if can_fail(function, set())]
        fixtures = self._named(internals.fixtures_that_span_files(self._config))
        found += [name for name, fixture in fixtures if checks_in_teardown(fixture)]
        if getattr(self._config.option, "fail_on_flaky", False):
            found.append("pytest_rerunfailures")
        return sorted(set(found))

    def have_run_code(self) -> bool:
        """Check whether a conftest or an unknown plugin may have changed the loaded country."""
        for plugin in self._config.pluginmanager.get_plugins():
            is_a_module = isinstance(plugin, ModuleType)
            top = (plugin.__name__ if is_a_module else type(plugin).__module__).partition(".")[0]
            if plugin is None or top in _KNOWN or top in sys.stdlib_module_names:
                continue
            file = getattr(plugin, "__file__", None) if is_a_module else None
            top_level = Outline(file).pieces.get(MODULE) if file else None
            if top_level is None or top_level.tokens:
                return True
        return False

    @cached_property
    def reads_reports(self) -> bool:
        return any(self._foreign(*_AROUND_THE_SESSION, *_AFTER_THE_TESTS[:2]))

    def why_whole(self) -> str | None:
        """Return why the batch must be collected at once, if it must."""
        if session_wide := self.session_wide():
            return f"{session_wide[0]} must see every test"
        for hook in _OF_THE_COLLECTION:
            for name, _ in self._foreign(hook):
                return f"{name} defines {hook}, which may look at all the tests together"
        return None

    def why_fresh(self) -> str | None:
        """Return why forked workers might give another verdict than fresh ones, if they might."""
        if session_wide := self.session_wide():
            return f"{session_wide[0]} must see the tests that ran"
        for name, _ in self._foreign("pytest_sessionfinish"):
            return f"{name} defines pytest_sessionfinish, which may undo what other workers need"
        return why_a_thread_forbids_forks()

    def _foreign(self, *hooks: str) -> Iterator[tuple[str, Any]]:
        callers = (getattr(self._config.hook, hook) for hook in hooks)
        return self._named([each.function for caller in callers for each in caller.get_hookimpls()])

    def _named(self, functions: list[Any]) -> Iterator[tuple[str, Any]]:
        for function in functions:
            module = getattr(function, "__module__", None) or "a plugin"
            top = module.partition(".")[0]
            if top in _KNOWN or top in sys.stdlib_module_names:
                continue
            file = Path(getattr(function, "__globals__", {}).get("__file__") or "")
            name = self._layout.name(file) if file.name == "conftest.py" else module
            if not any(
                name.endswith(f"/{exempt}") or exempt in (name, top) for exempt in self._independent
            ):
                yield name, function


def why_a_thread_forbids_forks() -> str | None:
    for thread in threading.enumerate():
        target = getattr(getattr(thread, "_target", None), "__module__", "")
        # That plugin's thread only waits for xdist workers, of which there are none.
        if thread is not threading.main_thread() and target != "pytest_rerunfailures":
            return f"the thread {thread.name!r} is running, and a fork would not have it"
    return None
