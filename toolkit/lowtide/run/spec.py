"""What one run is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lowtide.config.setup import Setup
from lowtide.plan.planner import Plan
from lowtide.plan.shards import Shard
from lowtide.plan.sources import Sources
from lowtide.protocol.messages import Checkout
from lowtide.results.model import Run
from lowtide.results.previous import Cost
from lowtide.selection.previous import PreviousRecord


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
    verifies: bool = False
    failed_before: Mapping[str, Sequence[str]] | None = None
    """Set if only earlier failures are run: those among the Python tests, by file."""
    resumed: Run | None = None
    """What this run's own journal holds already."""
    argv: Sequence[str] | None = None
    previous: PreviousRecord | None = None
    affected_ignore: Sequence[str] = ()
    checkout: Checkout | None = None

    @property
    def part(self) -> str | None:
        """Why this is not the whole batch, if it is not."""
        batch, reasons = self.plan.batch, []
        if self.setup.run.only_selects:
            reasons.append("no case was run")
        if self.failed_before is not None:
            reasons.append("--last-failed")
        if self.setup.run.keyword:
            reasons.append(f"-k {self.setup.run.keyword}")
        if batch.options.name_filter is not None:
            reasons.append(f"-n {batch.options.name_filter}")
        if batch.narrowed or any(target.selector for target in self.plan.targets):
            reasons.append(f"only {', '.join(self.plan.target_names)}")
        return ", ".join(reasons) or None
