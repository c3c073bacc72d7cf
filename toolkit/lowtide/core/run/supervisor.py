"""The loop between a pool and a scheduler: messages become updates, and decisions become acts."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from lowtide.core.config.errors import Exit
from lowtide.core.config.quantities import MIB, show_size
from lowtide.core.config.setup import SHARED_PROBE
from lowtide.core.process.machine import usable_cores
from lowtide.core.process.process_tree import Interrupts, describe_death
from lowtide.core.process.watchdog import POLL_INTERVAL, Watchdog
from lowtide.core.protocol import messages as m
from lowtide.core.results import events
from lowtide.core.results.journal import Listener, spool_line
from lowtide.core.results.model import FINE, RED, UNFINISHED
from lowtide.core.run import scheduler_messages as s
from lowtide.core.run.budget import Budget
from lowtide.core.run.collection_check import CollectionCheck
from lowtide.core.run.pool import Pool, Process
from lowtide.core.run.queues import CaseQueue, QueuedCase, queues_in_order
from lowtide.core.run.scheduler import Scheduler
from lowtide.core.run.shared_changes import SharedChanges
from lowtide.core.run.trials import Trial, Tried

_NOTABLE_JUMP = 4 * MIB
_DETAIL = 4000
# pytest's statuses for no tests and for too many warnings. Only the whole suite can settle either.
_NOT_FOR_ONE_WORKER = (5, 6)


class Supervisor:
    """Passes the workers' messages to the scheduler, and carries out its decisions.

    Journals each outcome before it tells the scheduler, so no case starts on a lost result.
    """

    def __init__(self, pool: Pool, check: CollectionCheck, interrupts: Interrupts) -> None:
        self._pool = pool
        self._setup = setup = pool.job.setup
        self._check = check
        self._interrupts = interrupts
        self.write: Listener = lambda event: None
        """Takes each event: for the run's journal, for as long as there is one."""
        self.make_room: Callable[[int], bool] = lambda room: False
        """Is told how much of the budget is free, and returns whether it then freed more."""
        self._budget = Budget(setup.memory or 0, setup.workers or usable_cores())
        self.watchdog = Watchdog(
            lambda event: self.write(event), setup.reserve, count_self=not setup.is_a_measurement
        )
        self.is_going_well = True
        """False once the run has been halted, interrupted or given up."""
        self.ready: m.Ready | None = None
        """What the first process said once it had loaded the country."""
        self.sequences: dict[int, list[QueuedCase]] = {}
        """What each worker ran for a verdict, with the time that each case took."""
        self.failures: list[tuple[int, int]] = []
        """The worker and the position in its sequence of each case that failed there."""
        self.polluters: list[QueuedCase] = []
        self.shared_changes = SharedChanges()
        self._must_halt: Callable[[], str | None] = lambda: None
        self._spool: Callable[[bytes], object] = lambda line: None
        self._assigned: dict[int, tuple[s.AssignCase, float]] = {}
        self._last_case: dict[int, str] = {}
        self._said: dict[int, list[m.Message]] = {}
        """What each worker's probes have said of its running case."""
        self._trials: Sequence[Trial] | None = None
        self._is_halted = False
        self._known: set[int] = set()
        """The processes that the scheduler is in charge of."""
        self._ready_workers: set[int] = set()
        self._parked: set[int] = set()

    def run_the_batch(
        self,
        must_halt: Callable[[], str | None],
        spool: Callable[[bytes], object],
        *,
        keeps_country: bool,
    ) -> None:
        self._must_halt, self._spool = must_halt, spool
        self._loop(None, keeps_country=keeps_country)

    def run_trials(
        self, trials: Sequence[Trial], tried: Callable[[int, Tried], None], deadline: float
    ) -> None:
        """Load the country if need be, and tell `tried` of each case that ends, with its trial."""
        self._trials, self._tried, self._deadline = trials, tried, deadline
        queues = [x for number, each in enumerate(trials) for x in self._queues_of(each, number)]
        if any(queue.own_worker for queue in queues):
            self._stop_the_parked()
        self._parked.intersection_update(self._pool.alive)
        if self.is_going_well and (queues or not self.ready):
            work, self._parked = s.Work(queues, parked=self._parked), set()
            self._known.update(work.parked)
            self._loop(work if self.ready else None, keeps_country=True)
        self._trials = None

    def close(self) -> None:
        """Let the parent process end its session."""
        self._stop_the_parked()
        if self._pool.parent and (self.is_going_well or self._is_halted):
            parent, self._pool.parent = self._pool.parent.number, None
            self._known.add(parent)
            self._loop(s.CloseParent(parent))

    def _queues_of(self, trial: Trial, number: int) -> list[CaseQueue]:
        tasks = [replace(case, trial=number) for case in trial.cases]
        if trial.in_order:
            queues = [CaseQueue(deque(tasks), "rerun", own_worker=True)]
        elif trial.stops_at_first_failure or trial.edits:
            has_a_fork = bool(trial.edits and self.ready and self.ready.can_fork)
            queues = [CaseQueue(deque(tasks), own_worker=has_a_fork)]
        else:
            queues = queues_in_order(tasks, "reform", self._budget.workers)
        for queue in queues:
            queue.stops_at_a_failure = trial.stops_at_first_failure
            queue.time_limit = trial.time_limit
        return [queue for queue in queues if queue.tasks]

    def _stop_the_parked(self) -> None:
        # Ending their sessions would let a plugin write its report over that of the run.
        for number in self._parked.intersection(self._pool.alive):
            self._pool.retire(process := self._pool.alive[number])
            process.log.close()
        self._parked = set()

    def _loop(self, first: s.Update | None, *, keeps_country: bool = False) -> None:
        pool, now = self._pool, time.monotonic()
        self._scheduler = Scheduler(
            self._setup,
            self._budget,
            pool.numbers,
            now,
            warm=bool(pool.parent),
            keeps_country=keeps_country,
            parks=self._trials is not None,
        )
        self._is_over = False
        self._tell(first or s.Tick(now))
        watch_due = 0.0
        while not (self._scheduler.is_done or self._is_over or self._interrupts.received):
            for process, message in pool.messages(POLL_INTERVAL):
                if not self._is_over:
                    self._receive(process, message)
            if (now := time.monotonic()) >= watch_due and not self._is_over:
                watch_due = now + POLL_INTERVAL
                self._tell(s.Tick(now))
                self._meter(self._scheduler.cap)
                if self._trials is not None and now > self._deadline:
                    self._tell(s.Halt())
        self.is_going_well &= not self._interrupts.received

    def _meter(self, cap: int | None, *, exact: bool = False) -> None:
        breach = self.watchdog.check(self._pool.trees, cap, exact=exact)
        if self.make_room(0 if breach else int(self._budget.usable) - self.watchdog.total):
            breach = breach if breach and breach.limit == "cap" else None
        sizes = {n: self.watchdog.private(process.pid) for n, process in self._pool.alive.items()}
        self._tell(s.MemoryReading(self.watchdog.total, sizes, breach))

    def _tell(self, update: s.Update) -> None:
        if not self._is_halted and (reason := self._must_halt()):
            self._halt(reason)
        for decision in self._scheduler.tell(update):
            self._act(decision)

    def _halt(self, reason: str) -> None:
        self._is_halted, self.is_going_well = True, False
        self.write(events.Halted(reason))
        self._tell(s.Halt())

    def _problem(self, status: Exit, text: str, detail: str = "", *, fatal: bool = False) -> None:
        self.write(events.Problem(status, text, detail[-_DETAIL:], ends_run=fatal))
        if fatal:
            self._give_up()

    def _refuse(self, reason: str, process: Process) -> None:
        text = f"{reason} (details: {process.log.path})"
        self.write(events.Problem(Exit.USAGE, text, ends_run=True, reason=reason))
        self._give_up()

    def _give_up(self) -> None:
        self._is_over, self.is_going_well, self._is_halted = True, False, False

    # What the workers say.

    def _receive(self, process: Process, message: m.Message) -> None:
        worker = process.number
        match message:
            case m.Result():
                self._result(worker, message)
            case m.FileCollected():
                if worker in self._assigned:
                    del self._assigned[worker]
                    self._tell(s.CasesFound(worker, message.path, *self._check.open(message)))
            case m.Started():
                self.watchdog.expect(process.pid)
            case m.Ready():
                self._ready(worker, message)
            case m.Idle():
                self.watchdog.expect(process.pid)
                self._note_change(worker, "started")
                self._tell(s.WorkerReady(worker))
            case m.SharedCompared(covers_running_case=False):
                if self._trials is None:
                    self.shared_changes.compared(worker, message)
            case m.Abandoned():
                self._abandoned(worker, message)
            case m.TeardownFailed():
                if case := self._last_case.get(worker):
                    self.write(events.Teardown(case, message.text))
            case m.StillWorking():
                self.watchdog.note_peak(message.peak_bytes)
                self._tell(s.Heartbeat(worker))
            case m.Refused():
                self._refuse(message.text, process)
            case m.Finished():
                self._finished(process, message)
            case m.Ending():
                self._dying = process
                if worker in self._parked:
                    self._parked.remove(worker)
                    return
                known, self._known = worker in self._known, self._known - {worker}
                self._tell(
                    s.WorkerDied(worker, describe_death(message.code)) if known else s.ParentLost()
                )
                self._assigned.pop(worker, None)
            case m.Data() if self._trials is None:
                self._spool(spool_line(worker, message.topic, message.text))
            case m.Log() if self._trials is None:
                event = events.decode(message.line.encode())
                assert event is not None
                if hasattr(event, "worker"):
                    event.worker = worker
                self.write(event)
            case _:
                self._said.setdefault(worker, []).append(message)

    def _ready(self, worker: int, ready: m.Ready) -> None:
        self.watchdog.note_peak(ready.peak_bytes)
        self._pool.alive[worker].log.mark()
        self._ready_workers.add(worker)
        if not self.ready:
            self.ready = ready
            self._meter(self._setup.memory, exact=True)
            if self._is_over:
                return
            if self._setup.restarts_workers:
                self._budget.open(self.watchdog.total, forks=ready.can_fork)
                if self._budget.is_too_small:
                    self._warn_of_budget(0)
            is_for_trials = self._trials is not None
            work = s.Work([]) if is_for_trials else self._check.begin(ready, self._budget.workers)
            if ready.warnings:
                self.write(events.Warned("(start)", ready.warnings))
            if ready.load_warnings:
                self.write(events.LoadWarnings(ready.load_warnings))
            self._tell(work)
        self._tell(s.CountryLoaded(worker, ready.can_fork))

    def _result(self, worker: int, result: m.Result, *, quits: bool = False) -> None:
        if worker not in self._assigned:
            return  # It has just been given up as hung.
        self.watchdog.note_peak(result.end.peak_bytes)
        if result.end.added_bytes > _NOTABLE_JUMP and self._setup.restarts_workers:
            # The last poll may be from before this case's allocation.
            self._meter(None)
        if worker in self._assigned:
            self._record(worker, result)
            has_failed = result.end.outcome not in FINE
            self._tell(s.CaseEnded(worker, result.end.added_bytes, quits, has_failed))

    def _record(self, worker: int, result: m.Result) -> None:
        assigned, _ = self._assigned.pop(worker)
        task, queue, end = assigned.task, assigned.queue, result.end
        tried = Tried.of(task, end, self._said.pop(worker, ()))
        if task.trial is not None:
            self._tried(task.trial, tried)
            return
        changed, comparison = tried.last(m.ChangedShared), tried.last(m.SharedCompared)
        names = changed.names if changed and not changed.only_aliases else []
        if queue.purpose not in ("verdict", "retry"):
            return
        self._last_case[worker] = task.id
        if result.warnings:
            self.write(events.Warned(task.id, result.warnings))
        end.case, end.worker = task.id, worker
        if changed:
            end.changed_shared, end.only_aliases = changed.names, changed.only_aliases
        self.write(end)
        if SHARED_PROBE in self._setup.probes and end.outcome not in UNFINISHED:
            self.shared_changes.case_ended(worker, task, names)
            if comparison:
                self.shared_changes.compared(worker, comparison)
        if (
            queue.purpose == "verdict"
            and self._setup.restarts_workers
            and not assigned.only_collect
        ):
            sequence = self.sequences.setdefault(worker, [])
            sequence.append(QueuedCase(task.id, task.path, task.key, task.is_python, end.seconds))
            if end.outcome in RED:
                self.failures.append((worker, len(sequence) - 1))
            if changed:
                self.polluters.append(sequence[-1])

    def _abandoned(self, worker: int, message: m.Abandoned) -> None:
        if self._setup.pdb and message.result and not self._is_halted:
            self._halt("the debugger was quit")
        text = f"pytest stopped during this case:\n{message.text}"
        self._result(worker, message.result or m.Result.of("crashed", text), quits=True)
        if message.result and not self._setup.pdb and self._trials is None:
            self._problem(Exit.INCOMPLETE, "pytest stopped after a failure", message.text)

    def _finished(self, process: Process, message: m.Finished) -> None:
        worker, status = process.number, message.status
        if worker not in self._ready_workers:
            log = process.log.since_the_mark()
            text = f"pytest could not start: {_last_error(log) or f'exit status {status}'}"
            self._refuse(text, process)
            return
        if worker in self._known:
            self._tell(s.SessionEnded(worker))
        if self._trials is not None or (message.session_wide and worker not in self._last_case):
            return
        if message.session_wide:
            self.write(events.SessionWidePlugins(message.session_wide))
        if message.warnings:
            self.write(events.Warned(f"(end of worker {worker})", message.warnings))
        if status not in (0, *_NOT_FOR_ONE_WORKER) and not (status == 1 and message.had_failures):
            text = f"a plugin or conftest ended pytest with status {status} after the last case"
            self._problem(
                Exit.INCOMPLETE if status in (2, 3) else Exit.FAILED,
                text,
                process.log.since_the_mark(),
            )

    # What the scheduler decides.

    def _act(self, decision: s.Decision) -> None:
        pool = self._pool
        match decision:
            case s.AssignCase():
                self._assign(decision)
            case s.StartWorker():
                self._known.add(decision.worker)
                if pool.parent:
                    self._ready_workers.add(decision.worker)
                pool.start(decision.worker)
            case s.KeepAsParent():
                self._known.remove(decision.worker)
                pool.parent = pool.alive[decision.worker]
            case s.Park():
                self._known.remove(decision.worker)
                self._parked.add(decision.worker)
            case s.StartServing():
                pool.alive[decision.worker].channel.send(m.Serve())
            case s.StopWorker():
                if decision.is_retired:
                    self._note_change(decision.worker, "retired")
                # A worker is at its largest just before it goes.
                self.watchdog.check(pool.trees, None, exact=True)
                pool.alive[decision.worker].log.mark()
                pool.alive[decision.worker].channel.send(m.Stop())
            case s.KillWorker():
                pool.kill(pool.alive[decision.worker])
            case s.WorkerLost():
                self._note_change(decision.worker, "killed")
            case s.AssignOutcome():
                self._assign_outcome(decision)
            case s.LimitExceeded():
                self.watchdog.sample()
                breach, task = decision.breach, decision.task
                self.write(events.Breach(breach.limit, breach.bytes, task.id if task else None))
            case s.BudgetTooSmall():
                self._warn_of_budget(decision.growth)
            case s.ReportProblem():
                process = None if decision.worker is None else self._process(decision.worker)
                detail = process and (
                    process.read_stack() if decision.hangs else process.log.since_the_mark()
                )
                self._problem(decision.status, decision.text, detail or "", fatal=decision.is_fatal)

    def _process(self, worker: int) -> Process:
        return self._pool.alive.get(worker) or self._dying

    def _assign(self, assigned: s.AssignCase) -> None:
        task, process = assigned.task, self._pool.alive[assigned.worker]
        self._assigned[assigned.worker] = (assigned, time.monotonic())
        process.log.mark()
        if assigned.only_collect:
            process.channel.send(m.Collect(task.path))
            return
        message = self._check.message_for(task, assigned.following)
        if task.trial is None:
            self.write(events.Start(task.id, assigned.worker, assigned.queue.purpose))
        elif self._trials:
            trial = self._trials[task.trial]
            message.probe, message.edits = trial.probe, list(trial.edits)
            message.options = dict(trial.options)
        self._said.pop(assigned.worker, None)
        process.channel.send(message)

    def _assign_outcome(self, decision: s.AssignOutcome) -> None:
        process, text = self._process(decision.worker), decision.text
        seconds = round(time.monotonic() - self._assigned[decision.worker][1], 4)
        output = "" if decision.outcome == "out_of_memory" else process.log.since_the_mark()
        if decision.outcome == "timed_out":
            text += f"\n{process.read_stack()}"
        result = m.Result.of(
            decision.outcome, text, output=output, seconds=seconds, peak_bytes=decision.peak_bytes
        )
        self._record(decision.worker, result)

    def _note_change(self, worker: int, change: str) -> None:
        if self._trials is None:
            self.write(events.WorkerChange(worker, change, self._budget.workers))

    def _warn_of_budget(self, growth: int) -> None:
        budget, own = self._budget, self.watchdog.own_size()
        adds = f", a worker adds {show_size(growth)} within a case or two" if growth else ""
        text = (
            f"the budget of {show_size(budget.size)} leaves a worker too little room: the loaded "
            f"country holds {show_size(budget.loaded - own)}, lowtide itself {show_size(own)}"
            f"{adds}. Use --memory {budget.recommended_size(growth) // MIB}MiB or more."
        )
        self.write(events.Note(text, urgent=True))


def _last_error(log: str) -> str:
    signs = ("E ", "ERROR", "ImportError while", "Exit:", "INTERNALERROR> ")
    lines = [line for line in log.splitlines() if line.startswith(signs) or ": error: " in line]
    return " ".join(" ".join(line for line in lines[-2:] if "usage:" not in line).split())
