"""Shortcuts that keep an engine from working out the same pure result again and again."""

from collections.abc import Iterable

from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shortcuts.cached import CompiledFiles, ParsedFiles, Uprating
from lowtide.core.engines.shortcuts.cloning import Cloning
from lowtide.core.engines.shortcuts.lookups import EnumDecoding, TableIndexing
from lowtide.core.engines.shortcuts.periods import PeriodArithmetic
from lowtide.core.engines.shortcuts.randomness import RandomnessSearch
from lowtide.core.engines.shortcuts.registering import LateRegistering
from lowtide.core.engines.shortcuts.shortcut import Shortcut
from lowtide.core.engines.shortcuts.store import Store
from lowtide.core.engines.shortcuts.trees_by_date import TreesByDate

FROM_THE_CACHE = (CompiledFiles, ParsedFiles)
"""These stay on, and so also serve reforms and the systems that Python tests build."""
WHILE_LOADING = (RandomnessSearch,)
WHILE_LOADING_FROM_THE_CACHE = (*WHILE_LOADING, Uprating)
IN_CASES = (PeriodArithmetic, TreesByDate, Cloning, EnumDecoding, TableIndexing, LateRegistering)


class Shortcuts:
    """Keeps the shortcuts that suit the installed engine and give the same results as it does."""

    def __init__(
        self, engine: Engine, kinds: Iterable[type[Shortcut]], store: Store | None = None
    ) -> None:
        self.chosen: list[Shortcut] = []
        self.notes: list[str] = []
        for kind in kinds:
            if not kind.suits(engine):
                continue
            if reason := kind(engine, Store()).why_unsafe():
                self.notes.append(f"did not use the shortcut for {kind.subject}: {reason}.")
            else:
                # A new one, whose cache holds nothing from the check.
                self.chosen.append(kind(engine, store or Store()))

    def apply(self, patches: Patches) -> Patches:
        for shortcut in self.chosen:
            shortcut.apply(patches)
        return patches

    @property
    def trees_by_date(self) -> TreesByDate | None:
        return next((each for each in self.chosen if isinstance(each, TreesByDate)), None)
