"""How one run is made. The supervisor, its workers and the journal all share this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lowtide.config.quantities import DEFAULT_CACHE_SIZE, CacheSize
from lowtide.config.runners import DEFAULT_RUNNER

DEFAULT_CASE_TIMEOUT = 1800.0
DEFAULT_LEAK_THRESHOLD = 2 * 10**6
DEFAULT_LEAK_CASES = 300


@dataclass(frozen=True)
class RunOptions:
    """Those of `lowtide run` and the commands built on it. The defaults are a measurement's."""

    elastic: bool = False
    """Whether it works around its memory limit. A measurement just stops there."""
    order: str = "file"
    workers: int | None = 1
    """The most that may run at once. None leaves it to the cores and the budget."""
    fork: bool = False
    keyword: str | None = None
    coverage: Sequence[str] | None = None
    fail_on_changed_shared: bool | None = False
    """None, the setting's default, fails for a changed value. True also fails for a new name."""
    vectors_ignore: Sequence[str] = ()
    only_selects: bool = False
    """Whether it stops once it knows which cases are affected."""

    def keeps_python_apart(self, *, is_one_session: bool) -> bool:
        """Whether a process that has run a Python test is given no more YAML cases."""
        return self.order == "reform" and not is_one_session


@dataclass(frozen=True)
class LeakOptions:
    """Those of `lowtide leaks`."""

    isolated: bool = False
    """Whether installed pytest plugins are off, except for `allow_plugins`."""
    allow_plugins: Sequence[str] = ()
    leak_threshold: int = DEFAULT_LEAK_THRESHOLD
    leak_cases: int = DEFAULT_LEAK_CASES


@dataclass(frozen=True)
class Setup:
    mode: str
    """A label for the results. What a run does is decided by the other fields alone."""
    reform_cache_size: CacheSize = DEFAULT_CACHE_SIZE
    memory: int | None = None
    reserve: int | None = None
    """How much of this machine's memory must stay free."""
    runner: str = DEFAULT_RUNNER
    case_timeout: float = DEFAULT_CASE_TIMEOUT
    exact: bool = True
    """No shortcut: a baseline of its own, the engine's copies, and one whole collection."""
    release: bool = True
    pdb: bool = False
    hash_seed: int = 0
    probes: Sequence[str] = ()
    """The modules of `worker.probes` that watch its cases."""
    independent_plugins: Sequence[str] = ()
    run: RunOptions = RunOptions()
    leaks: LeakOptions = LeakOptions()

    def with_run(self, **changes: Any) -> "Setup":
        return replace(self, run=replace(self.run, **changes))

    @property
    def is_unaided(self) -> bool:
        """Whether it is the engine's own command, in one process that lowtide only watches."""
        return not (self.release or self.leaks.isolated)

    @property
    def measures_cache(self) -> bool:
        return self.release and not (self.run.elastic or self.leaks.isolated)
