"""Notice an edit in place to a list or a mapping inside a parameter's metadata."""

from typing import Any

from lowtide.core.engines.lazy.at_instant import ATOMS


class MetadataWatch:
    """Keeps only a hash of each value, since copies would cost as much as lazy nodes save."""

    def __init__(self) -> None:
        self._watched: dict[int, tuple[str, list[Any], int]] = {}

    def watch(self, name: str, metadata: dict[str, Any] | None) -> None:
        mutable = [value for value in (metadata or {}).values() if type(value) not in ATOMS]
        if mutable and (key := hash(tuple(map(id, mutable)))) not in self._watched:
            self._watched[key] = name, mutable, hash(repr(mutable))

    def edited(self) -> list[str]:
        """Return the names of the nodes whose metadata was edited since the last call."""
        edited = []
        for key, (name, mutable, before) in self._watched.items():
            if (now := hash(repr(mutable))) != before:
                edited.append(name)
                self._watched[key] = name, mutable, now
        return edited
