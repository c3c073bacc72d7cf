"""Find the shortest chain of references from a root to each object that should have died.

The search runs forward from the roots, because `gc.get_referrers` cannot see frozen objects and
scans the whole heap on every call.
"""

import gc
import re
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from types import FrameType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

import pytest

MAX_OBJECTS = 8_000_000
MAX_SECONDS = 90.0


@dataclass(frozen=True)
class Chain:
    text: str
    pattern: str
    """The same without its indexes and keys, so that like chains can be grouped."""
    holder: str


@dataclass(frozen=True)
class _Root:
    label: str
    holder: Callable[[str], str]
    """Who is responsible, given the first step from the root."""


def find_chains(
    targets: Sequence[object],
    session: pytest.Session,
    items: Sequence[pytest.Item] = (),
    searched_last: tuple[type, ...] = (),
    max_objects: int = MAX_OBJECTS,
) -> list[Chain | None]:
    """Return the chain of references to each target, or None if another target holds it."""
    roots: dict[int, _Root] = {}
    starts = []
    for start, root in _roots(session, items):
        if roots.setdefault(id(start), root) is root:
            starts.append(start)
    wanted = set(map(id, targets))
    parents, is_exhausted = _search(starts, wanted, searched_last, max_objects)
    chains: list[Chain | None] = []
    for target in targets:
        kind = type(target).__name__
        if id(target) not in parents:
            why = (
                "C code or a running frame" if is_exhausted else "something beyond the search limit"
            )
            chains.append(Chain(f"? -> {kind}", f"? -> {kind}", why))
            continue
        path = [target]
        while id(path[-1]) not in roots:
            path.append(parents[id(path[-1])])
        if any(id(step) in wanted for step in path[1:]):
            chains.append(None)
            continue
        steps = list(_steps(path[::-1]))
        root = roots[id(path[-1])]
        general = ["[*]" if step.startswith("[") else step for step in steps]
        text, pattern = (f"{root.label}{''.join(each)} -> {kind}" for each in (steps, general))
        chains.append(Chain(text, pattern, root.holder(steps[0] if steps else "")))
    return chains


def _search(
    starts: list[Any], wanted: set[int], searched_last: tuple[type, ...], max_objects: int
) -> tuple[dict[int, Any], bool]:
    parents: dict[int, Any] = dict.fromkeys(map(id, starts))
    missing = wanted - parents.keys()
    soon: deque[Any] = deque(starts)
    later: deque[Any] = deque()
    deadline = time.monotonic() + MAX_SECONDS
    while missing and (soon or later):
        if len(parents) > max_objects or time.monotonic() > deadline:
            return parents, False
        holder = (soon or later).popleft()
        for held in gc.get_referents(holder):
            if id(held) not in parents and gc.is_tracked(held):
                parents[id(held)] = holder
                missing.discard(id(held))
                # Going through a survivor first would blame it for what has another holder.
                is_late = id(held) in wanted or issubclass(type(held), searched_last)
                (later if is_late else soon).append(held)
    return parents, True


def _roots(session: pytest.Session, items: Sequence[pytest.Item]) -> Iterator[tuple[Any, _Root]]:
    manager = session.config.pluginmanager
    plugins = [(name, plugin) for name, plugin in manager.list_name_plugin() if plugin is not None]
    plugin_names = {id(plugin): _short(name) for name, plugin in plugins}
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    for module in [*modules, *(plugin for _, plugin in plugins if type(plugin) is ModuleType)]:
        # The engines prefix a variable file's module name with two numbers.
        name = re.sub(r"^[0-9]+_-?[0-9]+_", "", vars(module).get("__name__", "?"))
        who = f"the plugin {plugin_names[id(module)]}" if id(module) in plugin_names else ""
        yield module, _fixed(name, who or f"the module {name}")
    item_root = _Root("item", lambda step: _who_sets(step.lstrip("."), plugins))
    yield from ((item, item_root) for item in (*session.items, *items))
    yield session, _fixed("session", "pytest's session, or a plugin that stores things on it")
    yield session.config, _fixed("config", "pytest's config, or a plugin that stores things on it")
    for name, plugin in plugins:
        kind = type(plugin)
        who = kind.__module__ if name.isdecimal() else f"{_short(name)} ({kind.__module__})"
        yield plugin, _fixed(f"{kind.__module__}.{kind.__name__}()", f"the plugin {who}")


def _fixed(label: str, holder: str) -> _Root:
    return _Root(label, lambda step: holder)


def _short(plugin_name: str) -> str:
    return "/".join(Path(plugin_name).parts[-2:]) if plugin_name.endswith(".py") else plugin_name


def _who_sets(attribute: str, plugins: list[tuple[str, Any]]) -> str:
    """Find the plugin whose source sets this attribute of an item."""
    if attribute in ("simulation", "tax_benefit_system"):
        return "the engine's pytest item"
    sets_it = re.compile(rf"""\.{re.escape(attribute)} *=[^=]|["']{re.escape(attribute)}["'],""")
    for name, plugin in plugins:
        file = getattr(plugin, "__file__", None) if type(plugin) is ModuleType else None
        is_foreign = file and not plugin.__name__.startswith("_pytest") and file.endswith(".py")
        if is_foreign and sets_it.search(Path(str(file)).read_text(errors="replace")):
            return f"the plugin {_short(name)}"
    return "a pytest item"


def _steps(path: list[Any]) -> Iterator[str]:
    is_namespace = False
    for holder, held in pairwise(path):
        step = _step(holder, held, is_namespace)
        is_namespace = step == ".__dict__"
        if not is_namespace:
            yield step


def _step(holder: Any, held: object, is_namespace: bool) -> str:
    kind = type(holder)
    if issubclass(kind, dict):
        for key, value in dict.items(holder):
            if value is held:
                return f".{key}" if is_namespace else f"[{_key_text(key)}]"
            if key is held:
                return ".<key>"
    elif issubclass(kind, list | tuple | deque):
        for index, value in enumerate(holder):
            if value is held:
                return f"[{index}]"
    elif issubclass(kind, set | frozenset):
        return ".<member>"
    elif issubclass(kind, type) and type(held) is dict:
        return ".__dict__"
    for name, value in _attributes(holder):
        if value is held:
            return f".{name}"
    return f".<{type(held).__name__}>"


def _attributes(holder: Any) -> Iterator[tuple[str, object]]:
    """Return an object's attributes without running a property or `__getattr__`."""
    if type(holder) is FrameType:
        where = holder.f_code.co_name
        yield from ((f"<{name} in {where}>", value) for name, value in holder.f_locals.items())
    for kind in type(holder).__mro__:
        for name, slot in vars(kind).items():
            if isinstance(slot, MemberDescriptorType | GetSetDescriptorType):
                try:
                    value = slot.__get__(holder)
                except Exception:
                    continue
                yield name, value
                if name == "__dict__" and isinstance(value, dict):
                    yield from value.items()


def _key_text(key: object) -> str:
    return repr(key)[:60] if type(key) in (str, int, float, bool) else f"<{type(key).__name__}>"
