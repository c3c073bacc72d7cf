"""What one run is asked to do, and what its processes are started with."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from lowtide.core.config.setup import Setup
from lowtide.core.plan.batch import YAML_SUFFIXES, line_of
from lowtide.core.plan.planner import Plan, PlannedCase
from lowtide.core.plan.shards import Shard, split
from lowtide.core.plan.sources import Sources, find_sources, package_homes
from lowtide.core.protocol.messages import Checkout, Job, Ready
from lowtide.core.results.earlier_results import Cost
from lowtide.core.results.events import Event, Machine, Selection
from lowtide.core.results.folder import OutFolder
from lowtide.core.results.model import Run


@dataclass(frozen=True)
class PreviousRecord:
    """An earlier run's record. It is read before this run, which may replace its folder."""

    folder: str
    content: bytes | None
    is_audit: bool
    """Whether every case runs all the same, to check what would have been selected."""
    why_everything: str = ""
    """Why no case may be skipped, whatever has changed."""


class RunSelector(Protocol):
    def select(self, ready: Ready) -> Selection | None:
        """Choose the cases once the country has loaded, if there is a record to choose with."""

    def select_with(self, ready: Ready, previous: PreviousRecord) -> Selection: ...

    def finish(self, out: OutFolder, journal: Path, *, is_part: bool) -> list[Event]:
        """Store the run's record, and return what the journal should say of it."""


class Recording(Protocol):
    """How a run records what its cases depend on. The package `selection` provides it."""

    @property
    def selects(self) -> bool:
        """Check whether the run skips the cases that an earlier record shows to be unaffected."""

    def start(self, spec: "RunSpec", machine: Machine, scratch: str) -> RunSelector: ...


@dataclass(frozen=True)
class RunSpec:
    """One batch, or one shard of it, under one setup."""

    plan: Plan
    shard: Shard
    setup: Setup
    sources: Sources
    costs: Mapping[str, Cost] = field(default_factory=dict)
    shares_costs: bool = False
    """Whether every shard was given these costs."""
    replayed: Sequence[Sequence[str]] | None = None
    """The cases that each worker ran, in order, in the run that is being replayed."""
    first: Sequence[str] = ()
    """The cases to run before any other."""
    verifies: bool = False
    is_narrowed: bool = False
    """Whether no test runs but the shard's entries, even if pytest finds one."""
    python_tests: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For the Python files of which only some tests run, those tests."""
    resumed: Run | None = None
    """What this run's own journal holds already."""
    argv: Sequence[str] | None = None
    recording: Recording | None = None
    checkout: Checkout | None = None

    @property
    def part(self) -> str | None:
        """Return why this is not the whole batch, if it is not."""
        batch, reasons = self.plan.batch, []
        if self.setup.only_selects:
            reasons.append("no case was run")
        if self.is_narrowed:
            reasons.append("--last-failed")
        if self.setup.keyword:
            reasons.append(f"-k {self.setup.keyword}")
        if batch.options.name_filter is not None:
            reasons.append(f"-n {batch.options.name_filter}")
        if batch.narrowed or any(target.selector for target in self.plan.targets):
            reasons.append(f"only {', '.join(self.plan.target_names)}")
        return ", ".join(reasons) or None

    @property
    def is_repeatable(self) -> bool:
        """Check whether another run can hold the same cases, as under one name filter."""
        return not (self.setup.only_selects or self.setup.keyword or self.is_narrowed)

    @property
    def selects(self) -> bool:
        return bool(self.recording and self.recording.selects)

    def only(self, entries: Sequence[PlannedCase]) -> "RunSpec":
        """Narrow the run to these entries."""
        plan = replace(self.plan, entries=entries)
        return replace(self, plan=plan, shard=split(entries, 1, {})[0], is_narrowed=True)

    @classmethod
    def of_whole(cls, plan: Plan, setup: Setup) -> "RunSpec":
        return cls(plan, split(plan.entries, 1, {})[0], setup, find_sources(plan))


def job_for(spec: RunSpec, scratch: str) -> Job:
    plan = spec.plan
    arguments = dict.fromkeys(
        f"{target.path}{target.suffix}"
        if target.selector
        and target.path.suffix not in YAML_SUFFIXES
        and line_of(target.selector) is None
        else str(target.path)
        for target in plan.targets
    )
    cases = (entry for entry in spec.shard.entries if entry.is_case and not entry.error)
    return Job(
        spec.setup,
        plan.batch,
        plan.engine,
        plan.layout,
        list(arguments),
        unreadable=[entry.path for entry in plan.entries if entry.error],
        has_plain_cases=any(not (entry.key or entry.uncached) for entry in cases),
        scratch=scratch,
        packages=list(map(str, package_homes(plan))),
        checkout=spec.checkout,
        load_cache=_cache_folder()
        if spec.setup.load_cache and spec.setup.takes_shortcuts
        else None,
    )


def _cache_folder() -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = os.environ.get("LOWTIDE_CACHE_DIR") or os.path.join(caches, "lowtide")
    return os.path.abspath(os.path.expanduser(folder))


def environment_for(spec: RunSpec) -> dict[str, str]:
    # Native thread pools do not survive a fork, and several workers would only fight over cores.
    threads = ("OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS", "OMP_NUM_THREADS")
    return {
        **({} if spec.setup.is_a_measurement else dict.fromkeys(threads, "1")),
        **os.environ,
        "PYTHONHASHSEED": str(spec.setup.hash_seed),
        # The engines open test files in the locale's encoding.
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",
        **spec.plan.batch.env,
    }
