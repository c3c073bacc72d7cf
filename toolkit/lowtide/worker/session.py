"""One pytest session: collect the batch, then serve cases or fork the workers that do."""

import functools
import gc
import os
from collections.abc import Generator
from typing import Any

import pytest

from lowtide.channel import Channel
from lowtide.engines.adapter import Engine
from lowtide.engines.cheap_copies import CheapCopies, UnrecognisedError
from lowtide.errors import InputError
from lowtide.job import Job
from lowtide.leaks.checks import LeakChecks
from lowtide.leaks.isolation import Isolation
from lowtide.worker import coverage_data, embedded, forking
from lowtide.worker.collection import Collection
from lowtide.worker.country import Country
from lowtide.worker.heap import on_roomy_stack, own_usage, tune_collector
from lowtide.worker.pytest_root import root_arguments
from lowtide.worker.recorder import Recorder
from lowtide.worker.release import Release
from lowtide.worker.serving import dump_stacks_to, serve_cases
from lowtide.worker.unaided import Observer


class Session:
    def __init__(self, job: Job, engine: Engine, country: Country, channel: Channel, log: str):
        self._job = job
        self._setup = job.setup
        self._engine = engine
        self._country = country
        self._channel = channel
        self._log = log
        self._collection = Collection(job, engine)
        self._recorder = Recorder(channel, verbose=job.batch.options.verbose)
        self._isolation = Isolation(job.setup.allow_plugins) if job.setup.mode == "leaks" else None
        self._keeper: Release | Observer
        if job.setup.release:
            self._keeper = Release(engine, job.setup.reform_cache_size, self._recorder.watch)
        else:
            self._keeper = Observer(engine, self._recorder)
        self._is_fork = False
        self._failures = 0
        self._refusal: InputError | None = None

    def run(self) -> tuple[int, int]:
        """Return pytest's exit status, and how many failures it knew of."""
        options = {**vars(self._job.batch.options), "pdb": self._setup.pdb}
        arguments = [
            *self._engine.pytest_arguments(options),
            *root_arguments(self._job.arguments, self._job.batch.rootdir),
            "--maxfail=0",
            "--color=no",
            # An empty cache, so that --last-failed and --stepwise cannot hide a case.
            f"--override-ini=cache_dir={self._job.scratch}/pytest-cache-{os.getpid()}",
            *self._job.arguments,
        ]
        plugins = [self._engine.pytest_plugin(self._country.baseline, options), self]
        main = self._isolation.main if self._isolation else pytest.main
        status = main(arguments, [*plugins, self._collection])
        if self._refusal:
            raise self._refusal
        return int(status), self._failures

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        option = config.option
        option.usepdb = self._setup.pdb
        if hasattr(option, "numprocesses"):
            # xdist's workers never get the engine's plugin, and would run no YAML case.
            option.numprocesses, option.dist, option.tx, option.distload = 0, "no", [], False
        if not self._setup.pdb:
            option.trace = False
        # Under the opt-in plugin's name, which makes that plugin stand down if it is loaded too.
        config.pluginmanager.register(_Quiet(), embedded.NAME)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, object, object]:
        cases = [item for item in items if self._engine.is_case(item)]
        # A Python test can reach the country's own system. Only in reform order is it certain
        # that no YAML case follows such a test in the same process.
        exposed = len(cases) < len(items) and self._setup.order != "reform"
        if cases and self._country.is_shared and (exposed or self._country.has_changed()):
            self._country.build_own()
            for case in cases:
                self._engine.set_baseline(case, self._country.baseline)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        try:
            self._serve(session)
        except InputError as error:
            self._refusal = error
        self._failures = session.testsfailed
        # pytest ends with several full collections, which take minutes on a large heap.
        session.config.add_cleanup(gc.freeze)
        return True

    def _serve(self, session: pytest.Session) -> None:
        config = session.config
        # Registered last, so that they wrap every other plugin's hooks.
        config.pluginmanager.register(self._keeper)
        config.pluginmanager.register(self._recorder)
        if reporter := config.pluginmanager.get_plugin("terminalreporter"):
            reporter.showfspath = False
        copies, why_exact = self._choose_copies()
        items = {self._collection.id_of(item): item for item in session.items}
        manifest = self._collection.manifest(session)
        loaded = own_usage()
        if isinstance(self._keeper, Release):
            self._keeper.prepare(session.items, self._country.exposed)
        why_fresh = forking.obstacle(config) if self._setup.fork else None
        forks = self._setup.fork and not why_fresh
        self._channel.send(
            "ready",
            manifest=manifest,
            forks=forks,
            facts={
                "copies": copies,
                "why_exact": why_exact,
                "why_fresh": why_fresh,
                "loaded_once": self._country.is_shared,
                "loaded_bytes": loaded.resident,
                "rootdir": self._job.layout.name(config.rootpath),
                "plugins": self._isolation.verified(config) if self._isolation else None,
            },
            peak_bytes=own_usage().peak,
        )
        if forks:
            self._is_fork = True
            forking.serve_forks(session, self._channel, lambda *to: self._work(session, items, *to))
        else:
            self._work(session, items, self._channel, self._log)

    def _choose_copies(self) -> tuple[str, str | None]:
        if self._setup.exact or not isinstance(self._keeper, Release):
            return "exact", None
        try:
            self._keeper.cheap_copies = CheapCopies(self._engine, self._country.baseline)
        except UnrecognisedError as reason:
            return "exact", str(reason)
        return "lazy", None

    def _work(
        self, session: pytest.Session, items: dict[str, pytest.Item], channel: Channel, log: str
    ) -> None:
        dump_stacks_to(log)
        self._recorder.channel = channel
        checks = None
        if self._isolation:
            release = self._keeper if isinstance(self._keeper, Release) else None
            checks = LeakChecks(self._engine, self._setup, self._recorder, release, items)
            session.config.pluginmanager.register(checks)
        serve = functools.partial(
            serve_cases, session, items, channel, self._recorder, self._counters
        )
        if self._setup.mode == "unaided":
            serve()
        else:
            gc.enable()
            tune_collector()
            on_roomy_stack(serve)
        if checks:
            channel.send("leaks", **checks.finish(session))
        if self._is_fork:
            coverage_data.save()
            channel.send("finished", status=0, failures=0)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self) -> None:
        # Where no summary will be printed, pytest's list of every report is only weight.
        if self._is_fork or self._isolation:
            getattr(self._reporter, "stats", {}).clear()

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._reporter = session.config.pluginmanager.get_plugin("terminalreporter")

    def _counters(self) -> dict[str, int]:
        if isinstance(self._keeper, Observer):
            return {"hits": self._keeper.hits}
        cache = self._keeper.cache
        return {
            "hits": cache.reforms.hits,
            "evictions": cache.reforms.evictions,
            "survivors": cache.survivors,
        }


class _Quiet:
    """Keeps pytest's progress marks out of the log, where a case's own output is looked for."""

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: Any) -> Generator[None, Any, Any]:
        status = yield
        return (status[0], "", "") if status and report.when != "collect" else status
