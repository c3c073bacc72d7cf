"""How one run is to be made. The supervisor, its workers and the journal all share this."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from lowtide.plan.batch import Batch, EngineOptions, Layout
from lowtide.quantities import DEFAULT_CACHE_SIZE, CacheSize
from lowtide.runners import DEFAULT_RUNNER

Mode = Literal["run", "sweep", "leaks", "unaided"]

DEFAULT_CASE_TIMEOUT = 1800.0
DEFAULT_LEAK_THRESHOLD = 2 * 10**6
DEFAULT_LEAK_CASES = 300


@dataclass(frozen=True)
class Setup:
    mode: Mode
    reform_cache_size: CacheSize = DEFAULT_CACHE_SIZE
    order: str = "file"
    workers: int | None = 1
    """The most that may run at once. None leaves it to the cores and the budget."""
    memory: int | None = None
    reserve: int | None = None
    """How much of this machine's memory must stay free."""
    runner: str = DEFAULT_RUNNER
    case_timeout: float = DEFAULT_CASE_TIMEOUT
    exact: bool = True
    fork: bool = False
    release: bool = True
    pdb: bool = False
    coverage: Sequence[str] | None = None
    hash_seed: int = 0
    allow_plugins: Sequence[str] = ()
    leak_threshold: int = DEFAULT_LEAK_THRESHOLD
    leak_cases: int = DEFAULT_LEAK_CASES

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Setup":
        return cls(**{f.name: values[f.name] for f in fields(cls) if f.name in values})


def batch_from_json(values: Mapping[str, Any]) -> Batch:
    return Batch(**{**values, "options": EngineOptions(**values["options"])})


@dataclass(frozen=True)
class Job:
    """All that a process needs to load the country and collect the batch."""

    setup: Setup
    batch: Batch
    engine: str
    layout: Layout
    arguments: Sequence[str]
    """pytest's paths. Always the whole batch, so that its root and settings never vary."""
    passed_over: Sequence[str]
    """Files not to collect: broken ones, and those with nothing left for this process."""
    scratch: str

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Job":
        parts = {
            "setup": Setup.from_json(values["setup"]),
            "batch": batch_from_json(values["batch"]),
            "layout": Layout(**values["layout"]),
        }
        return cls(**{**values, **parts})
