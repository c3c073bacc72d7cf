"""A parameter's history as text, and the dates at which two of them differ.

The first line has the kind and a digest of the metadata. A leaf then has `DATE=VALUE` for each
entry, a node its keys, and a scale its type. Parts of a tree that share a name share a text.
"""

from collections.abc import Callable, Mapping

from lowtide.core.engines.loaded import TreePart
from lowtide.selection import dependencies
from lowtide.selection.dependencies import EXISTS, PARAMETER, UNDER

_BETWEEN_PARTS = "\f"
_PLAIN = frozenset({int, float, bool, str, type(None)})


def add_history(histories: dict[str, str], part: TreePart, digest: Callable[[object], str]) -> None:
    def shown(value: object) -> str:
        is_a_list = type(value) is list and _PLAIN.issuperset(map(type, value))
        return repr(value) if type(value) in _PLAIN or is_a_list else digest(value)

    lines = (
        (f"{date}={shown(value)}" for date, value in part.content)
        if part.kind == "leaf"
        else map(repr, part.content)
    )
    text = "\n".join([f"{part.kind} {dependencies.digest(repr(part.notes))}", *lines])
    for name in part.names:
        known = histories.setdefault(name, text)
        if known != text and text not in (parts := known.split(_BETWEEN_PARTS)):
            # The part that formulas read comes before a copy that only has the same name.
            is_the_original = len(part.names) == 1
            histories[name] = _BETWEEN_PARTS.join(
                [text, *parts] if is_the_original else [*parts, text]
            )


class ChangedParameters:
    def __init__(self, old: Mapping[str, str], new: Mapping[str, str]) -> None:
        self._old, self._new = old, new
        self.names = sorted(
            name for name in old.keys() | new.keys() if old.get(name) != new.get(name)
        )
        self._affecting: dict[str, list[str]] = {}
        """For a dependency without its dates, the changed names that it covers."""
        for name in self.names:
            wanted = covering(name)
            if _kinds(old.get(name)) != _kinds(new.get(name)):
                wanted.add(EXISTS + name)
            for dependency in wanted:
                self._affecting.setdefault(dependency, []).append(name)

    def is_leaf(self, name: str) -> bool:
        return "leaf" in _kinds(self._new.get(name) or self._old.get(name))

    def is_node(self, name: str) -> bool:
        return "node" in _kinds(self._new.get(name) or self._old.get(name))

    def has_other_values(self, name: str) -> bool:
        """Check whether a leaf differs in more than its metadata."""
        old, new = _parts(self._old.get(name)), _parts(self._new.get(name))
        return self.is_leaf(name) and [x[1:] for x in old] != [x[1:] for x in new]

    def behind(self, dependency: str) -> list[str]:
        """Return the changed parameters that make this dependency differ."""
        undated, dates = dependencies.split_dates(dependency)
        names = self._affecting.get(undated, [])
        if not dates:
            return names
        sees_order = undated.startswith(UNDER)
        return [name for name in names if self._differs(name, dates, sees_order=sees_order)]

    def _differs(self, name: str, dates: list[str], *, sees_order: bool) -> bool:
        old, new = _parts(self._old.get(name)), _parts(self._new.get(name))
        if sees_order and _kinds(self._old.get(name)) == ["node"] == _kinds(self._new.get(name)):
            # A child that came or went is a change of its own, at the dates where it has a value.
            common = set(old[0][1:]) & set(new[0][1:])
            return [key for key in old[0] if key in common] != [k for k in new[0] if k in common]
        return any(_values(old, date) != _values(new, date) for date in dates)


def start_as_loaded(history: str | None, written: str) -> str:
    """Return the date from which a written value is read. Some countries move it earlier."""
    # The engine's copy under `baseline` has the same name, and may have kept the written dates.
    parts = ([line.partition("=")[0] for line in part[1:]] for part in _parts(history))
    starts = (max((x for x in dates if x <= written), default=written) for dates in parts)
    return min(starts, default=written)


def dates_in(history: str | None) -> list[str]:
    return [line.partition("=")[0] for part in _parts(history)[:1] for line in part[1:]]


def value_as_loaded(history: str | None, date: str) -> str:
    """Return the `repr` of a leaf's value at a date, which is "None" if it has no value then."""
    return _values(_parts(history), date)[0]


def _parts(text: str | None) -> list[list[str]]:
    return [part.split("\n") for part in text.split(_BETWEEN_PARTS)] if text else []


def _kinds(text: str | None) -> list[str]:
    return list(dict.fromkeys(part[0].partition(" ")[0] for part in _parts(text)))


def _values(parts: list[list[str]], date: str) -> list[str]:
    """Return the values at a date. To a formula, no value is the same as no parameter."""
    found = []
    for heading, *lines in parts:
        if heading.startswith("leaf"):
            entries = (line.partition("=") for line in lines)
            found.append(next((value for start, _, value in entries if start <= date), "None"))
        elif heading.startswith("scale"):
            found.append(f"scale {lines}")
        else:
            found.append("node" if heading.startswith("node") else "None")
    return list(dict.fromkeys(found)) or ["None"]


def covering(name: str) -> set[str]:
    """Return the dependencies, without their dates, that take in this parameter."""
    above = ["", *(name[:end] for end, sign in enumerate(name) if sign in ".["), name]
    return {PARAMETER + name, PARAMETER + name.partition("[")[0], *(UNDER + each for each in above)}
