"""What the user asked for: a command's arguments, with the settings behind them."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from lowtide.core.command.parser import Parser
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.quantities import DEFAULT_CACHE_SIZE, DEFAULT_RUNNER, HOST, CacheSize
from lowtide.core.config.settings import Settings
from lowtide.core.config.setup import DEFAULT_CASE_TIMEOUT, SHARED_PROBE, Setup
from lowtide.core.process.machine import available_memory, default_reserve
from lowtide.core.report.answer import Answer
from lowtide.core.report.terminal import Output
from lowtide.core.results import folder
from lowtide.core.results.carried_over import carry_over
from lowtide.core.results.earlier_results import first_header
from lowtide.core.results.events import Header, Standalone
from lowtide.core.results.folder import OutFolder
from lowtide.core.results.model import Results
from lowtide.core.run.provenance import choose_hash_seed

_DEFAULT_BUDGET_PART = 0.9


T = TypeVar("T")
_FLAGS = {"paths": "a path", "replay": "--from", "keyword": "-k"}


@dataclass(frozen=True)
class CaseOptions:
    """The options that choose the cases, and say how the country is loaded."""

    paths: Sequence[str] = ()
    country_package: str | None = None
    batch: Sequence[str] = ()
    config: Path | None = None
    rootdir: Path | None = None
    extensions: Sequence[str] | None = None
    reforms: Sequence[str] | None = None
    only_variables: Sequence[str] | None = None
    ignore_variables: Sequence[str] | None = None
    name_filter: str | None = None
    verbose: bool = False
    shard: tuple[int, int] | None = None
    durations: Path | None = None


@dataclass
class Request:
    command: str
    settings: Settings
    given: dict[str, Any]
    """The options on the command line, by their names with underscores."""
    commands: "CommandTable"
    resources: ExitStack = field(default_factory=ExitStack)
    """What must be closed when the command ends."""
    output: Output = field(default_factory=Output)

    def options(self, kind: type[T]) -> T:
        """Fill a dataclass with the options that have the names of its fields."""
        return kind(**{x: self.given[x] for x in kind.__annotations__ if x in self.given})

    @property
    def cases(self) -> CaseOptions:
        return self.options(CaseOptions)

    @property
    def out_folder(self) -> Path:
        return Path(self.given.get("out", folder.DEFAULT))

    @property
    def definition(self) -> "Command":
        return self.commands.load(self.command)

    @property
    def limits_growth(self) -> bool:
        """Check whether a limit on growth will be applied, now or when shards are merged."""
        limits = (self.chosen(f"max-{cost}-growth") is not None for cost in ("peak", "cpu"))
        return any(limits) and any(self.given.get(name) for name in ("baseline", "shard"))

    def answer_for(self, header: Header | Standalone) -> Callable[[Results], Answer] | None:
        command = self.commands.behind(header)
        return command.answer if command else None

    def open_out_folder(self) -> OutFolder:
        """Open the results folder. Do this before any slow step, so a kill leaves it marked."""
        # People expect the last run's results there, so other commands go beside them.
        is_an_aside = "out" not in self.given and not self.definition.gives_a_verdict
        if is_an_aside and (header := first_header(folder.latest_journals(self.out_folder))):
            earlier = self.commands.behind(header)
            if earlier and earlier.gives_a_verdict:
                self.given["out"] = self.out_folder / self.command
        out = self.resources.enter_context(OutFolder(self.out_folder))
        if "resume" not in self.given:
            carry_over(out)
            out.begin()
        return out

    def chosen(self, name: str, default: Any = None) -> Any:
        """Return the option of that name, or else the setting, or else the default."""
        return self.given.get(name.replace("-", "_"), self.settings.values.get(name, default))

    def refuse(self, reason: str, *names: str) -> None:
        """Raise an error if one of these options was given, so that none is silently ignored."""
        for name in names:
            if name in self.given and (name != "paths" or self.cases.paths):
                flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
                raise InputError(f"{flag} has no effect {reason}")

    def cache_size(self) -> CacheSize:
        sizes: Sequence[CacheSize] = self.chosen("reform-cache-size", (DEFAULT_CACHE_SIZE,))
        return sizes[0]

    def cache_sizes(self) -> Sequence[CacheSize]:
        default = (0, DEFAULT_CACHE_SIZE, None)
        return tuple(
            self.given.get("reform_cache_size") or self.chosen("reform-cache-sizes", default)
        )

    def default_budget(self) -> int:
        reserve = self.given.get("reserve", default_reserve())
        if (available := available_memory()) <= reserve:
            raise InputError("--reserve leaves none of this machine's memory for the run")
        return int((available - reserve) * _DEFAULT_BUDGET_PART)

    def measuring(self) -> Setup:
        """Set up one fresh process that takes no shortcut and stops at --memory."""
        on_actions = os.environ.get("GITHUB_ACTIONS") == "true"
        return Setup(
            self.command,
            memory=self.given.get("memory"),
            reserve=self.given.get("reserve"),
            runner=self.chosen("runner", HOST if on_actions else DEFAULT_RUNNER),
            case_timeout=self.chosen("case-timeout", DEFAULT_CASE_TIMEOUT),
            hash_seed=choose_hash_seed(),
            independent_plugins=self.chosen("independent-plugins", ()),
        )

    def unaided(self) -> Setup:
        runner = self.chosen("runner", DEFAULT_RUNNER)
        return self.measuring().changed(
            mode="unaided", release=False, reform_cache_size=None, runner=runner
        )

    def budgeted(self, memory: int | None = None) -> Setup:
        return self.measuring().changed(
            memory=memory or self.chosen("memory") or self.default_budget(),
            reform_cache_size=self.cache_size(),
            exact="exact" in self.given,
            # What the cache saves differs from run to run, and a limit must not depend on that.
            load_cache=not (self.given.keys() & {"exact", "no_load_cache"} or self.limits_growth),
            probes=[SHARED_PROBE],
            is_a_measurement=False,
            restarts_workers=True,
            may_borrow=self.definition.may_borrow,
            order=self.chosen("order", "reform"),
            workers=self.given.get("workers")
            or self.chosen("num-workers")
            or self.chosen("workers"),
            keyword=self.given.get("keyword") or None,
            fork=sys.platform == "linux" and "no_fork" not in self.given,
            fail_on_changed_shared=self.chosen("fail-on-changed-shared"),
        )


@dataclass(frozen=True)
class Command:
    example: str
    """The arguments of the example in `--help`."""
    add_arguments: Callable[[Parser], None]
    main: Callable[[Request], Exit]
    answer: Callable[[Results], Answer] = lambda results: Answer()
    """Says what the command found. It reads only journals, so `lowtide report` can ask again."""
    settings: Mapping[str, Callable[[object], Any]] = field(default_factory=dict)
    """Its keys in [tool.lowtide], each with the function that checks the value."""
    gives_a_verdict: bool = False
    """Whether its results are the suite's own, which other commands then leave in place."""
    may_borrow: bool = False
    """Whether it may use a country that another process keeps loaded. One that measures may not."""


class CommandTable(Protocol):
    """The package `cli` provides this, so that the core need know no command."""

    def load(self, name: str) -> Command: ...

    def load_all(self) -> list[Command]:
        """Import every command, and so the events that each defines for its journals."""

    def settings(self) -> Mapping[str, Callable[[object], Any]]: ...

    def behind(self, header: Header | Standalone) -> Command | None: ...
