"""One pytest session: find the batch's files, then serve cases or fork the workers that do."""

import contextlib
import gc
import os
import sys
import traceback
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from lowtide.core.config.errors import InputError
from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.observer import Observer
from lowtide.core.plan.batch import YAML_SUFFIXES
from lowtide.core.protocol import messages
from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Finished, Job, Log
from lowtide.core.results import events
from lowtide.core.worker import embedded, forking, internals
from lowtide.core.worker.case_runner import CaseRunner
from lowtide.core.worker.causes import cause_of
from lowtide.core.worker.collection import (
    Collection,
    import_roots,
    root_arguments,
    why_imports_interfere,
)
from lowtide.core.worker.country import Country
from lowtide.core.worker.heap import on_roomy_stack, own_usage, tune_collector
from lowtide.core.worker.isolation import Isolation
from lowtide.core.worker.live_code import Editor
from lowtide.core.worker.plugins import Plugins
from lowtide.core.worker.probe import Probe, ProbeContext
from lowtide.core.worker.release import Release
from lowtide.core.worker.serving import Server, dump_stacks_to, flush_output
from lowtide.core.worker.unaided import Unaided

_OWN_FRAMES = 12


class Session:
    """The plugin that takes pytest's loop over. Every process that runs a case ends its session."""

    def __init__(
        self,
        job: Job,
        engine: Engine,
        probes: Sequence[Probe],
        channel: Channel,
        log: int,
        country: Country | None = None,
    ) -> None:
        self._job = job
        self._setup = setup = job.setup
        self._engine = engine
        self._probes = probes
        self._channel = channel
        self._log = log
        self._collection = Collection(job, engine)
        self._observer = Observer(engine)
        for probe in probes:
            probe.starting(self._observer)
        self._country = country or Country(engine, job)
        self._observer.baseline = self._country.baseline
        self._runner = CaseRunner(channel, job, engine)
        self._isolation = Isolation(setup.allow_plugins) if setup.isolated else None
        self._systems: Release | Unaided
        if setup.release:
            self._systems = self._country.new_release(setup.reform_cache_size, self._runner.watch)
        else:
            self._systems = Unaided(engine, self._runner)
        self._why_whole: str | None = None
        self._junit_path: str | None = None
        self._is_settled = False
        self._session_wide: list[str] = []
        self._refusal: InputError | None = None

    def run(self) -> Finished:
        for text in self._country.check_variable_names():
            self._channel.send(Log.of(events.Note(text)))
        self._channel.send(Log.of(events.Phase("collecting")))
        options = {**self._job.batch.options.for_the_engine(), "pdb": self._setup.pdb}
        arguments = [
            *self._engine.pytest_arguments(options),
            *root_arguments(self._job.arguments, self._job.batch.rootdir),
            "--color=no",
            # An empty cache, so that --last-failed and --stepwise cannot hide a case.
            f"--override-ini=cache_dir={self._job.scratch}/pytest-cache-{os.getpid()}",
            *self._job.arguments,
        ]
        plugins = [self._engine.pytest_plugin(self._country.as_loaded, options), self]
        main = self._isolation.main if self._isolation else pytest.main
        try:
            status = main(arguments, [*plugins, self._collection, self._runner])
        except Exception as error:
            if self._is_settled:
                raise
            traceback.print_exc()
            raise InputError(f"pytest could not start: {cause_of(error, self._job).text}") from None
        if self._refusal:
            raise self._refusal
        return self._finished(int(status))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        option = config.option
        if option.maxfail and not self._setup.is_a_measurement:
            text = "pytest's own --exitfirst or --maxfail is ignored: give lowtide -x or --maxfail."
            self._channel.send(Log.of(events.Note(text, is_detail=True)))
        option.maxfail, option.verbose, option.usepdb = 0, 0, self._setup.pdb
        option.stepwise = option.stepwise_skip = option.stepwise_reset = False
        if hasattr(option, "numprocesses"):
            # xdist's workers never get the engine's plugin, and would run no YAML case.
            option.numprocesses, option.dist, option.tx, option.distload = 0, "no", [], False
        if not self._setup.pdb:
            option.trace, option.showcapture = False, "no"
        if not self._setup.is_unaided:
            self._keep_reports_whole(config)
        # Under the opt-in plugin's name, which makes that plugin stand down if it is loaded too.
        config.pluginmanager.register(_Quiet(), embedded.NAME)
        self._plugins = Plugins(config, self._job)
        return (yield)

    def _keep_reports_whole(self, config: pytest.Config) -> None:
        """Keep each process from writing its own part of pytest's reports over the others'."""
        option = config.option
        if path := getattr(option, "xmlpath", None):
            self._junit_path = os.path.abspath(os.path.expanduser(os.path.expandvars(path)))
            option.xmlpath = None
            text = "pytest's --junitxml would miss tests, so `run` writes its own junit.xml there."
            self._channel.send(Log.of(events.Note(text)))
        if not config.pluginmanager.has_plugin("logging"):
            return
        mode = option.log_file_mode or config.getini("log_file_mode")
        if (path := option.log_file or config.getini("log_file")) and mode == "w":
            option.log_file_mode = "a"
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                Path(self._job.scratch, "log-file-was-emptied").touch(exist_ok=False)
                os.truncate(path, 0)

    def pytest_collection(self, session: pytest.Session) -> None:
        # To find FILE::NAME pytest must open the file.
        names_a_test = any("::" in argument for argument in self._job.arguments)
        may_defer = self._setup.takes_shortcuts and not names_a_test
        if may_defer and not self._needs_whole(self._plugins.why_whole()):
            self._collection.defer(session)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, object, object]:
        if not self._is_settled:
            self._is_settled = True
            try:
                self._settle(session, items)
            except InputError as error:
                self._refusal = error
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        is_folder = isinstance(collector, pytest.Directory | pytest.Session)
        with contextlib.ExitStack() as watched:
            if not (is_folder or collector.path.suffix in YAML_SUFFIXES):
                for probe in self._probes:
                    watched.enter_context(probe.collecting(self._job.layout.name(collector.path)))
            return (yield)

    def _needs_whole(self, reason: str | None) -> bool:
        self._why_whole = reason
        if reason and not self._plugins.session_wide():
            # At once, because this may be what the budget cannot hold.
            text = f"collected every file before the first case: {reason}."
            self._channel.send(Log.of(events.Note(text, is_detail=True)))
        return bool(reason)

    def _settle(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        """Choose how to collect and load, before any plugin sees an item."""
        collection, config = self._collection, session.config
        collection.stop_deferring()
        modules = collection.python_files
        if not collection.is_whole:
            if self._needs_whole(self._plugins.why_whole() or why_imports_interfere(modules)):
                items += collection.catch_up(session)
            elif config.getoption("importmode") != "importlib":
                # A reform, or another test, may count on what importing them would have done.
                roots = [str(root) for root in import_roots(modules) if str(root) not in sys.path]
                at = 0 if config.getoption("importmode") == "prepend" else len(sys.path)
                sys.path[at:at] = reversed(roots)
        # A Python test can reach the country's own system. Only in reform order is it certain
        # that no YAML case follows such a test in the same process.
        keeps_order = self._setup.order != "reform" or bool(self._plugins.session_wide())
        has_python = any(not self._engine.is_case(item) for item in items)
        has_python = has_python or (bool(modules) and not collection.is_whole)
        is_touched = (bool(modules) and collection.is_whole) or self._plugins.have_run_code()
        self._country.settle(python_comes_first=keeps_order and has_python, is_touched=is_touched)
        collection.use_baseline(self._country.baseline, items)

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        try:
            if not self._refusal:
                self._begin(session)
        except InputError as error:
            self._refusal = error
        # pytest ends with several full collections, which take minutes on a large heap.
        session.config.add_cleanup(gc.freeze)
        return True

    def _begin(self, session: pytest.Session) -> None:
        config, country = session.config, self._country
        # Registered last, so that it wraps every other plugin's hooks.
        config.pluginmanager.register(self._systems)
        if reporter := internals.reporter(config):
            reporter.showfspath = False
        if self._plugins.why_whole() and country.has_been_reached():
            country.start_again()
            self._collection.use_baseline(country.baseline, session.items)
        release = self._systems if isinstance(self._systems, Release) else None
        country.finish()
        for text in country.notes_on_shortcuts:
            self._channel.send(Log.of(events.Note(text)))
        observer = self._observer
        observer.trees_by_date = country.in_cases.trees_by_date
        observer.baseline = country.baseline
        observer.trees = country.copies.trees if country.copies else None
        editor = Editor(self._engine)
        if release:
            release.listeners.append(editor)
        self._context = ProbeContext(
            self._job, self._engine, observer, country, session, self._runner, release, editor
        )
        ready = self._prepare(session)
        self._channel.send(ready)
        order = self._channel.receive()
        if isinstance(order, messages.Fork):
            forking.serve_forks(config, self._channel, order, self._work_as_a_fork)
        elif isinstance(order, messages.Serve):
            self._work(self._channel, self._log)

    def _prepare(self, session: pytest.Session) -> messages.Ready:
        config, country, collection = session.config, self._country, self._collection
        collected, order = collection.describe_all(session) if collection.is_whole else ([], None)
        loaded = own_usage()
        for probe in self._probes:
            probe.loaded(self._context)
        if isinstance(self._systems, Release):
            self._systems.prepare(
                country.baseline if self._job.has_plain_cases else None, country.exposed
            )
        for probe in self._probes:
            probe.prepared()
        country.save_the_cache(self._channel)
        self._session_wide = self._plugins.session_wide()
        why_fresh = None
        if self._setup.fork:
            self._country.open_files.look(internals.own_descriptors(config))
            why_fresh = self._plugins.why_fresh() or self._country.open_files.why_fresh
        return messages.Ready(
            files=collection.files,
            ignored=collection.ignored,
            problems=collection.problems,
            collected=collected,
            order=order,
            why_whole=self._why_whole,
            session_wide=self._session_wide,
            can_fork=self._setup.fork and not why_fresh,
            why_fresh=why_fresh,
            copies="lazy" if country.copies else "exact",
            why_exact=country.why_exact,
            loaded_once=country.is_shared,
            loaded_bytes=loaded.resident,
            peak_bytes=own_usage().peak,
            rootdir=self._job.layout.name(config.rootpath),
            plugins=self._isolation.verified(config) if self._isolation else None,
            max_warnings=internals.max_warnings(config),
            warnings=self._runner.take_warnings(),
            load_warnings=dict(country.warnings),
            why_built_twice=country.why_built_twice,
            junit_path=self._junit_path,
        )

    def _work(self, channel: Channel, log: int) -> None:
        dump_stacks_to(log)
        # Our frames lie under every case, and must not bring a deep one to Python's limit.
        sys.setrecursionlimit(sys.getrecursionlimit() + _OWN_FRAMES)
        self._runner.channel, self._runner.log = channel, log
        server = Server(self._context, self._collection, self._probes, self._systems.counts)
        if self._setup.is_unaided:
            server.serve()
        else:
            gc.enable()
            tune_collector()
            on_roomy_stack(server.serve)
        self._session_wide = self._plugins.session_wide()

    def _work_as_a_fork(self, channel: Channel, log: int) -> None:
        self._country.open_files.reopen()
        self._work(channel, log)
        try:
            status = internals.finish_forked_session(self._context.session)
        except Exception:
            traceback.print_exc()
            status = pytest.ExitCode.INTERNAL_ERROR
        for probe in self._probes:
            probe.close()
        flush_output()
        channel.send(self._finished(status))

    def _finished(self, status: int) -> Finished:
        runner = self._runner
        return Finished(
            int(status), runner.has_seen_failure, self._session_wide, runner.take_warnings()
        )

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self) -> None:
        # pytest's list of every report is only weight, unless a plugin will read it at the end.
        is_light = self._setup.isolated or not (
            self._setup.is_a_measurement or self._plugins.reads_reports
        )
        if is_light and (reporter := internals.reporter(self._context.session.config)):
            reporter.stats.clear()


class _Quiet:
    """Keeps pytest's progress marks out of the log, where a case's own output is looked for."""

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: Any) -> Generator[None, Any, Any]:
        status = yield
        return (status[0], "", "") if status and report.when != "collect" else status
