"""How one run is made. The supervisor, its workers and the journal all share this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lowtide.core.config.quantities import DEFAULT_CACHE_SIZE, DEFAULT_RUNNER, CacheSize

DEFAULT_CASE_TIMEOUT = 1800.0
SHARED_PROBE = "lowtide.core.worker.shared_probe"
COVERAGE_PROBE = "lowtide.core.worker.coverage_probe"
CALCULATION_PROBE = "lowtide.core.worker.calculation_probe"
RECORDING_PROBE = "lowtide.selection.probe"


@dataclass(frozen=True)
class Setup:
    """The defaults describe a measurement: one process, in the engine's order, with no shortcut."""

    mode: str
    """The command that makes such runs, or "unaided". The other fields decide what a run does."""
    reform_cache_size: CacheSize = DEFAULT_CACHE_SIZE
    memory: int | None = None
    reserve: int | None = None
    """How much of this machine's memory must stay free."""
    runner: str = DEFAULT_RUNNER
    case_timeout: float = DEFAULT_CASE_TIMEOUT
    exact: bool = True
    release: bool = True
    pdb: bool = False
    hash_seed: int = 0
    probes: Sequence[str] = ()
    """The dotted names of the modules that watch the cases from inside each worker."""
    probe_options: Mapping[str, Any] = field(default_factory=dict)
    independent_plugins: Sequence[str] = ()
    is_a_measurement: bool = True
    """Whether the run is made for its costs, which must then be those of the engine's own way."""
    restarts_workers: bool = False
    """Whether the run restarts workers to stay under its memory limit, instead of stopping."""
    may_borrow: bool = False
    """Whether it may use a country that another process keeps loaded."""
    load_cache: bool = False
    order: str = "file"
    workers: int | None = 1
    """The most that may run at once. None leaves it to the cores and the budget."""
    fork: bool = False
    keyword: str | None = None
    coverage: Sequence[str] | None = None
    fail_on_changed_shared: bool | None = False
    """None, the setting's default, fails for a changed value. True also fails for a new name."""
    only_selects: bool = False
    """Whether the run stops once it knows which cases are affected."""
    isolated: bool = False
    """Whether installed pytest plugins are turned off, except for `allow_plugins`."""
    allow_plugins: Sequence[str] = ()

    def changed(self, **changes: Any) -> "Setup":
        return replace(self, **changes)

    def with_probe(self, module: str, **options: Any) -> "Setup":
        probes = list(dict.fromkeys([*self.probes, module]))
        return replace(self, probes=probes, probe_options={**self.probe_options, **options})

    def keeps_python_apart(self, *, is_one_session: bool) -> bool:
        """Check whether a process that has run a Python test gets no more YAML cases."""
        return self.order == "reform" and not is_one_session

    @property
    def takes_shortcuts(self) -> bool:
        return not (self.exact or self.is_a_measurement)

    @property
    def records(self) -> bool:
        return RECORDING_PROBE in self.probes

    @property
    def is_unaided(self) -> bool:
        """Check whether this is the engine's own command, which lowtide only watches."""
        return not (self.release or self.isolated)
