"""What the user asked for: a command's arguments, with the settings behind them."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from msgspec.structs import replace as replace_fields

from lowtide.config.errors import InputError
from lowtide.config.quantities import DEFAULT_CACHE_SIZE, CacheSize
from lowtide.config.runners import DEFAULT_RUNNER, HOST
from lowtide.config.settings import Settings
from lowtide.config.setup import DEFAULT_CASE_TIMEOUT, Setup
from lowtide.process.machine import available_memory, default_reserve
from lowtide.results import folder, gate
from lowtide.results.events import Gate
from lowtide.results.folder import OutFolder
from lowtide.results.previous import holds_a_run, read_previous
from lowtide.run.provenance import choose_hash_seed

_DEFAULT_BUDGET_PART = 0.9


@dataclass
class Request:
    """Each field is the option of that name. One that a command lacks keeps its default."""

    settings: Settings
    argv: Sequence[str] = ()
    """The options that chose the cases and how they are judged, written out again."""

    resources: ExitStack = field(default_factory=ExitStack, compare=False)
    """Closed when the command ends."""

    paths: list[str] = field(default_factory=list)
    country_package: str | None = None
    batch: list[str] | None = None
    config: Path | None = None
    rootdir: Path | None = None
    extensions: list[str] | None = None
    reforms: list[str] | None = None
    only_variables: list[str] | None = None
    ignore_variables: list[str] | None = None
    name_filter: str | None = None
    keyword: str | None = None
    shard: tuple[int, int] | None = None
    durations: Path | None = None

    details: bool = False
    verbose: bool = False
    aggregate: bool = False
    max_depth: int | None = None
    ignore_default: bool = False
    performance_graph: bool = False
    performance_tables: bool = False
    visualize: bool = False
    in_parallel: bool = False
    num_workers: int | None = None
    pdb: bool = False

    out: Path | None = None
    is_out_temporary: bool = False
    memory: int | None = None
    reserve: int | None = None
    runner: str | None = None
    case_timeout: float | None = None
    reform_cache_size: tuple[CacheSize, ...] | None = None
    workers: int | None = None
    order: str | None = None
    exact: bool = False
    no_fork: bool = False
    coverage: list[str] | None = None
    resume: bool = False
    last_failed: bool = False
    record: bool = False
    affected_since: Path | None = None
    maxfail: int | None = None

    baseline: Path | None = None
    optional_baseline: bool = False
    max_peak_growth: float | None = None
    max_cpu_growth: float | None = None
    min_headroom: int | None = None

    matrix: int | None = None
    allow_plugins: list[str] | None = None
    leak_threshold: int | None = None
    leak_cases: int | None = None
    control: bool = False
    no_audit: bool = False
    verify: bool = False
    replay: Path | None = None
    command: list[str] | None = None
    engine: list[str] | None = None
    install: list[str] | None = None
    only: str | None = None
    repeat: int = 1
    bisect: list[str] | None = None
    peak: int | None = None
    folders: list[Path] = field(default_factory=list)
    source: str | None = None
    case: str = ""
    against: str | None = None
    open: str | None = None
    depth: int | None = None
    write: bool = False
    records: Path | None = None

    @property
    def out_folder(self) -> Path:
        return self.out or Path(folder.DEFAULT)

    def open_out_folder(self) -> OutFolder:
        """Call it before any slow step, or a kill would leave older results as the latest."""
        out = self.resources.enter_context(OutFolder(self.out_folder))
        if not self.resume:
            out.begin()
        return out

    def open_out_folder_for_check(self, command: str) -> OutFolder:
        """A check leaves the last run's results alone, because `--last-failed` relies on them."""
        if not self.out and holds_a_run(self.out_folder):
            self.out = self.out_folder / command
        return self.open_out_folder()

    def chosen(self, name: str, default: Any = None) -> Any:
        """The option of that name, or else the setting, or else the default."""
        given = getattr(self, name.replace("-", "_"), None)
        return self.settings.values.get(name, default) if given is None else given

    def refuse(self, reason: str, *names: str) -> None:
        """No option is ever ignored in silence."""
        blank = Request(self.settings)
        for name in (name for name in names if getattr(self, name) != getattr(blank, name)):
            flag = {"paths": "a path", "replay": "--from", "keyword": "-k"}.get(name)
            raise InputError(f"{flag or '--' + name.replace('_', '-')} has no effect {reason}")

    def cache_size(self) -> CacheSize:
        sizes: Sequence[CacheSize] = self.chosen("reform-cache-size", (DEFAULT_CACHE_SIZE,))
        return sizes[0]

    def cache_sizes(self) -> Sequence[CacheSize]:
        default = (0, DEFAULT_CACHE_SIZE, None)
        return tuple(self.reform_cache_size or self.chosen("reform-cache-sizes", default))

    def default_budget(self) -> int:
        reserve = default_reserve() if self.reserve is None else self.reserve
        if (available := available_memory()) <= reserve:
            raise InputError("--reserve leaves none of this machine's memory for the run")
        return int((available - reserve) * _DEFAULT_BUDGET_PART)

    def measuring(self, mode: str) -> Setup:
        """One fresh process, in the engine's order and with its copies, that stops at --memory."""
        on_actions = os.environ.get("GITHUB_ACTIONS") == "true"
        return Setup(
            mode,
            memory=self.memory,
            reserve=self.reserve,
            runner=self.chosen("runner", HOST if on_actions else DEFAULT_RUNNER),
            case_timeout=self.chosen("case-timeout", DEFAULT_CASE_TIMEOUT),
            hash_seed=choose_hash_seed(),
            independent_plugins=self.chosen("independent-plugins", ()),
        )

    def unaided(self) -> Setup:
        runner = self.chosen("runner", DEFAULT_RUNNER)
        return replace(
            self.measuring("unaided"), release=False, reform_cache_size=None, runner=runner
        )

    def budgeted(self, memory: int | None = None) -> Setup:
        return replace(
            self.measuring("run"),
            memory=memory or self.chosen("memory") or self.default_budget(),
            reform_cache_size=self.cache_size(),
            exact=self.exact,
            probes=["shared"],
        ).with_run(
            elastic=True,
            order=self.chosen("order", "reform"),
            workers=self.workers or self.num_workers or self.chosen("workers"),
            keyword=self.keyword or None,
            fork=sys.platform == "linux" and not self.no_fork,
            fail_on_changed_shared=self.chosen("fail-on-changed-shared"),
        )

    def gate_of_options(self) -> Gate:
        """Without its baseline."""
        return Gate(None, self.max_peak_growth, self.max_cpu_growth, self.min_headroom)

    def gate_of_settings(self) -> Gate:
        names = ("max-peak-growth", "max-cpu-growth", "min-headroom")
        return Gate(None, *(self.settings.values.get(name) for name in names))

    def with_baseline(self, limits: Gate, runs: Sequence[gate.Comparable]) -> Gate:
        """With --baseline if there is one. It may be in the folder that is about to be replaced."""
        if self.optional_baseline and not self.baseline:
            raise InputError("--optional-baseline has no effect without --baseline")
        try:
            limits = (
                replace_fields(limits, baseline=read_previous(self.baseline))
                if self.baseline
                else limits
            )
            gate.require_comparable(limits, runs, strictly=self.optional_baseline)
        except InputError as error:
            if not self.optional_baseline:
                raise
            return replace_fields(limits, baseline=None, why_no_baseline=str(error))
        # A shard leaves these limits to the command that merges the shards.
        has_limit = (self.max_peak_growth, self.max_cpu_growth) != (None, None)
        if limits.baseline is None and has_limit and not self.shard:
            raise InputError("a limit on growth needs --baseline, the results to grow from")
        return limits
