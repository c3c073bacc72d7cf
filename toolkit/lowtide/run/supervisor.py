"""Drive one run: hand out cases, watch memory and time, and journal every outcome."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lowtide.channel import Message
from lowtide.errors import Exit
from lowtide.job import DEFAULT_CASE_TIMEOUT, Job
from lowtide.journal import Journal
from lowtide.meters.machine import usable_cores
from lowtide.plan.census import Plan
from lowtide.plan.shards import Shard
from lowtide.quantities import show_seconds, show_size
from lowtide.run.budget import Budget
from lowtide.run.crew import Crew, Process
from lowtide.run.interrupts import Interrupts
from lowtide.run.manifest import Task, reconcile
from lowtide.run.schedule import Lane, Schedule, lanes_in_order
from lowtide.run.tree import describe_death
from lowtide.run.watchdog import POLL_INTERVAL, Breach, Watchdog
from lowtide.worker import STACK_SIGNAL

# A failure is rerun alone to find order dependence. These keep a broken suite from taking hours.
_MAX_RECHECKS_FORKED = 200
_MAX_RECHECKS_FRESH = 10
_STACK_WAIT = 0.5
_MAX_FALSE_STARTS = 3


@dataclass(eq=False)
class Worker:
    process: Process
    state: str = "loading"
    """loading, starting (a fork), idle, busy, stopping, or killed."""
    lane: Lane | None = None
    task: Task | None = None
    purpose: str = "verdict"
    since: float = field(default_factory=time.monotonic)
    ran: list[Task] = field(default_factory=list)
    in_engine_order: bool = True
    size_at_start: int | None = None
    finished: bool = False
    on_death: Callable[[], None] | None = None
    """Set when we kill it: what to do once it has gone."""

    def enter(self, state: str) -> None:
        self.state, self.since = state, time.monotonic()


class Supervisor:
    def __init__(
        self,
        job: Job,
        plan: Plan,
        shard: Shard,
        journal: Journal,
        crew: Crew,
        replayed: Sequence[Sequence[str]] = (),
    ) -> None:
        self._job = job
        self._setup = setup = job.setup
        self._plan = plan
        self._shard = shard
        self._journal = journal
        self._crew = crew
        self._replayed = replayed
        self._is_elastic = setup.mode == "run"
        self.watchdog = Watchdog(journal, setup.reserve, count_self=self._is_elastic)
        self._budget = Budget(setup.memory or 0, setup.workers or usable_cores())
        self._schedule = Schedule()
        self._workers: dict[int, Worker] = {}
        self._engine_order: list[Task] | None = None
        self._rechecks = self._false_starts = 0
        self._is_over = False
        self._watch_due = 0.0

    def run(self, interrupts: Interrupts) -> None:
        self._hire()
        while self._crew.alive and not self._is_over and not interrupts.received:
            for process, message in self._crew.messages(POLL_INTERVAL):
                worker = self._workers[process.number]
                getattr(self, f"_on_{message.pop('kind')}")(worker, message)
            if not self._is_over and time.monotonic() >= self._watch_due:
                self._watch_due = time.monotonic() + POLL_INTERVAL
                self._watch_memory()
                self._watch_time()
            if not self._is_over:
                self._staff()

    # Staffing

    @property
    def _hands(self) -> list[Worker]:
        """The workers that run cases, which the warm parent does not."""
        return [w for w in self._workers.values() if w.process is not self._crew.parent]

    def _hire(self) -> None:
        process = self._crew.start(self._job_for_what_remains)
        self._workers[process.number] = Worker(process, "loading" if process.tree else "starting")

    def _job_for_what_remains(self) -> Job:
        if self._engine_order is None or self._setup.mode != "run":
            return self._job
        # Python files are always collected: importing one can affect the others.
        needed = {task.path for task in self._schedule.tasks()}
        needed |= {task.path for w in self._hands for task in (w.lane.tasks if w.lane else ())}
        needed |= {w.task.path for w in self._hands if w.task}
        done = {task.path for task in self._engine_order if not task.is_python} - needed
        return replace(self._job, passed_over=[*self._job.passed_over, *sorted(done)])

    def _staff(self) -> None:
        if self._engine_order is None:
            return
        hands = self._hands
        unoccupied = sum(worker.state in ("loading", "starting") for worker in hands)
        if hands and len(hands) < self._budget.workers and self._crew.parent and not unoccupied:
            self._schedule.share(worker.lane for worker in hands if worker.lane)
        has_work = self._schedule.shared_lanes > unoccupied or (self._schedule and not hands)
        is_reserved = any(worker.purpose == "retry" for worker in hands)
        # One load at a time: if it turns out to fork, it is the only one needed.
        is_loading = self._setup.fork and any(worker.state == "loading" for worker in hands)
        if has_work and len(hands) < self._budget.workers and not is_reserved and not is_loading:
            self._hire()
        elif not hands and self._crew.parent:
            parent = self._workers[self._crew.parent.number]
            if parent.state != "stopping":
                self._dismiss(parent)

    def _assign(self, worker: Worker) -> None:
        self._refill(worker)
        lane = worker.lane
        if not lane or not lane.tasks:
            self._dismiss(worker)
            return
        worker.task, worker.purpose = lane.tasks.popleft(), lane.purpose
        position = len(worker.ran)
        order = self._engine_order or []
        worker.in_engine_order &= order[position : position + 1] == [worker.task]
        worker.ran.append(worker.task)
        # pytest must know the next case now, to decide which fixtures to keep.
        self._refill(worker)
        following = worker.lane.tasks[0].id if worker.lane and worker.lane.tasks else None
        self._journal.write(
            "start", case=worker.task.id, worker=worker.process.number, purpose=worker.purpose
        )
        worker.enter("busy")
        worker.process.mark_log()
        worker.process.channel.send("case", case=worker.task.id, following=following)

    def _refill(self, worker: Worker) -> None:
        if worker.lane and (worker.lane.tasks or worker.lane.own_worker):
            return
        others = [other for other in self._hands if other is not worker]
        python_only = self._setup.order == "reform" and bool(worker.ran) and worker.ran[-1].is_python
        if worker.state != "busy" and worker.task is None and not python_only:
            self._schedule.share(other.lane for other in others if other.lane)
        worker.lane = self._schedule.take(
            fresh=not worker.ran, alone=not others, python_only=python_only
        )

    def _dismiss(self, worker: Worker) -> None:
        self._hand_back(worker)
        worker.enter("stopping")
        worker.process.mark_log()
        worker.process.channel.send("stop")

    def _hand_back(self, worker: Worker) -> None:
        if worker.lane:
            self._schedule.add(worker.lane, first=True)
        worker.lane = None

    def _kill(self, worker: Worker, on_death: Callable[[], None]) -> None:
        worker.on_death = on_death
        worker.enter("killed")
        self._crew.kill(worker.process)

    def _abort(self, status: Exit, text: str, detail: str = "") -> None:
        self._journal.write("problem", status=status, text=text, detail=detail)
        self._is_over = True

    # Messages

    def _on_started(self, worker: Worker, message: Message) -> None:
        self.watchdog.expect(worker.process.pid)

    def _on_refused(self, worker: Worker, message: Message) -> None:
        worker.finished = True
        self._abort(Exit.USAGE, f"{message['message']} (details: {worker.process.log})")

    def _on_ready(self, worker: Worker, message: Message) -> None:
        self.watchdog.note_peak(message["peak_bytes"])
        if message["forks"]:
            self._crew.parent = worker.process
            worker.enter("idle")
        else:
            self._setup = replace(self._setup, fork=False)
        if self._engine_order is not None:
            return
        self._watch_memory(worker)
        found = reconcile(self._plan, self._shard, message["manifest"])
        self._engine_order = found.tasks
        if self._is_elastic:
            self._budget.open(self.watchdog.total, forks=message["forks"])
        self._journal.write(
            "manifest",
            added=found.added,
            deselected=found.deselected,
            forks=message["forks"],
            workers=self._budget.workers,
            **message["facts"],
        )
        for case, outcome, text in found.settled:
            self._journal.write("end", case=case, outcome=outcome, message=text)
        self._schedule = Schedule(self._first_lanes(found.tasks))

    def _first_lanes(self, tasks: list[Task]) -> list[Lane]:
        left = {task.id: task for task in tasks}
        recorded = [deque(left.pop(c) for c in cases if c in left) for cases in self._replayed]
        lanes = [Lane(cases, own_worker=self._is_elastic) for cases in recorded if cases]
        return lanes + lanes_in_order(list(left.values()), self._setup.order)

    def _on_idle(self, worker: Worker, message: Message) -> None:
        self.watchdog.expect(worker.process.pid)
        if worker.state != "killed" and not self._is_over:
            self._journal.write("worker", worker=worker.process.number, change="started")
            worker.size_at_start = self.watchdog.private(worker.process.pid)
            self._assign(worker)

    def _on_build(self, worker: Worker, message: Message) -> None:
        self._journal.write("build", worker=worker.process.number, **message)

    def _on_result(self, worker: Worker, message: Message) -> None:
        task, worker.task = worker.task, None
        if task is None:
            return
        self._false_starts = 0
        self.watchdog.note_peak(message.get("peak_bytes", 0))
        is_red = message["outcome"] in ("failed", "error")
        if is_red or self._job.batch.options.verbose:
            message["output"] = worker.process.read_log() + message.get("output", "")
        self._end(worker, task, **message)
        if is_red and worker.purpose == "verdict":
            self._recheck(worker, task)
        if worker.state == "killed" or self._is_over:
            return
        if self._must_retire(worker, message.get("added_bytes", 0)):
            self._journal.write("worker", worker=worker.process.number, change="retired")
            self._dismiss(worker)
        else:
            worker.enter("idle")
            self._assign(worker)

    def _on_abandoned(self, worker: Worker, message: Message) -> None:
        if task := worker.task:
            worker.task, worker.finished = None, True
            text = f"pytest stopped during this case:\n{message['message']}"
            self._end(worker, task, outcome="crashed", message=text)
            worker.enter("stopping")

    def _on_teardown(self, worker: Worker, message: Message) -> None:
        if worker.ran and worker.purpose in ("verdict", "retry"):
            self._journal.write("teardown", case=worker.ran[-1].id, message=message["message"])

    def _on_progress(self, worker: Worker, message: Message) -> None:
        worker.since = time.monotonic()
        self.watchdog.note_peak(message.get("peak_bytes", 0))

    def _on_leaks(self, worker: Worker, message: Message) -> None:
        self._journal.write("leaks", **message)

    def _on_finished(self, worker: Worker, message: Message) -> None:
        worker.finished = True
        status, log = message["status"], worker.process.read_log()
        if worker.state == "loading":
            errors = [line for line in log.splitlines() if line.startswith(("E ", "ERROR", "pytest"))]
            reason = " ".join(" ".join(errors[-3:]).split()) or f"exit status {status}"
            self._abort(Exit.USAGE, f"pytest could not start: {reason} (details: {worker.process.log})")
        elif status not in (0, 5) and not (status == 1 and message["failures"]):
            text = f"pytest ended with status {status} after the last case, as a plugin or conftest chose"
            severity = Exit.INCOMPLETE if status in (2, 3) else Exit.FAILED
            self._journal.write("problem", status=severity, text=text, detail=log[-4000:])

    def _on_died(self, worker: Worker, message: Message) -> None:
        del self._workers[worker.process.number]
        self._hand_back(worker)
        if self._is_over or (worker.finished and worker.state != "killed" and message["code"] == 0):
            return
        if self._setup.coverage is not None:
            # Its measurements died with it, so the cases that it had finished run again.
            done = [task for task in worker.ran if task is not worker.task]
            if worker.purpose == "verdict" and not worker.finished:
                self._schedule.add(Lane(deque(done), "coverage", own_worker=True))
        how = describe_death(message["code"])
        self._journal.write("worker", worker=worker.process.number, change="killed")
        if worker.on_death:
            worker.on_death()
        elif worker.task:
            text = f"the worker {how} during this case"
            self._end(worker, worker.task, outcome="crashed", message=text, output=worker.process.read_log())
        elif worker.state == "stopping" and not worker.finished:
            text = f"a worker {how} while it was finishing"
            self._journal.write("problem", status=Exit.INCOMPLETE, text=text, detail=worker.process.read_log())
        elif not worker.finished:
            self._false_start(worker, f"a process {how} before it could run a case")
        if self._setup.mode == "unaided":
            # The engine's own command would have ended here.
            self._is_over = True

    def _false_start(self, worker: Worker, text: str) -> None:
        self._false_starts += 1
        if self._engine_order is None or self._false_starts >= _MAX_FALSE_STARTS:
            self._abort(Exit.INCOMPLETE, text, worker.process.read_log()[-4000:])

    # Outcomes

    def _end(self, worker: Worker, task: Task, **fields: Any) -> None:
        kind = {"recheck": "recheck", "coverage": "coverage"}.get(worker.purpose, "end")
        fields = {name: value for name, value in fields.items() if value != ""}
        fields.setdefault("seconds", round(time.monotonic() - worker.since, 4))
        self._journal.write(kind, case=task.id, worker=worker.process.number, **fields)

    def _recheck(self, worker: Worker, task: Task) -> None:
        if not self._is_elastic or self._setup.pdb or worker.in_engine_order or len(worker.ran) < 2:
            return
        most = _MAX_RECHECKS_FORKED if self._crew.parent else _MAX_RECHECKS_FRESH
        self._rechecks += 1
        if self._rechecks <= most:
            self._schedule.add(Lane(deque([task]), "recheck", own_worker=True))
        elif self._rechecks == most + 1:
            self._journal.write("note", text=f"Only the first {most} failures were rerun alone.")

    # Limits

    def _grown(self, worker: Worker) -> int:
        size = self.watchdog.private(worker.process.pid)
        return max(size - (worker.size_at_start or 0), 0) if worker.process.tree else size

    def _must_retire(self, worker: Worker, jump: int) -> bool:
        if not self._is_elastic or (worker.lane and worker.lane.own_worker):
            return False
        active = [other for other in self._hands if other.state in ("busy", "idle")]
        allowed = self._budget.workers
        too_large = self._budget.should_retire(
            self.watchdog.total,
            [self._grown(other) for other in active],
            self._grown(worker),
            jump,
            len(worker.ran),
        )
        if self._budget.workers != allowed:
            self._journal.write("workers", allowed=self._budget.workers)
        return too_large or len(active) > self._budget.workers

    def _watch_memory(self, loading: Worker | None = None) -> None:
        hands = self._hands
        cap = self._budget.cap(len(hands)) if self._setup.memory else None
        breach = self.watchdog.check(self._crew.trees, cap)
        # A killed worker's memory takes a moment to go, and must not cost a second worker's life.
        if breach is None or any(worker.state == "killed" for worker in hands):
            return
        victim = max(hands, key=lambda w: self.watchdog.private(w.process.pid), default=None)
        if victim and len(hands) > 1:
            victim = next((worker for worker in hands if worker.state == "loading"), victim)
        task = victim.task if victim else None
        self.watchdog.sample()
        self._journal.write("breach", limit=breach.limit, bytes=breach.bytes, case=task and task.id)
        reached = self._describe(breach)
        if victim is None or loading or (victim.state == "loading" and len(hands) == 1):
            self._abort(Exit.INCOMPLETE, f"the country alone does not fit: loading it {reached}")
        elif not self._is_elastic:
            if task:
                self._out_of_memory(victim, task, breach)
            self._abort(Exit.INCOMPLETE, f"stopped: the run {reached}")
        else:
            if len(hands) > 1:
                self._budget.tighten()
                self._journal.write("workers", allowed=self._budget.workers)
            was = victim.state
            self._kill(victim, lambda: self._after_stop(victim, was, breach))

    def _after_stop(self, worker: Worker, state: str, breach: Breach) -> None:
        if worker.task and worker.purpose == "verdict":
            self._schedule.add(Lane(deque([worker.task]), "retry", own_worker=True))
        elif worker.task:
            self._out_of_memory(worker, worker.task, breach)
        elif state == "stopping" and not worker.finished:
            text = f"a worker was stopped before its teardown ended: the run {self._describe(breach)}"
            self._journal.write("problem", status=Exit.INCOMPLETE, text=text, detail="")
        elif not worker.ran:
            text = f"the country leaves no room for a worker: the run {self._describe(breach)}"
            self._false_start(worker, text)

    def _out_of_memory(self, worker: Worker, task: Task, breach: Breach) -> None:
        where = "alone in a fresh worker, this case" if self._is_elastic else "during this case, the run"
        text = f"{where} {self._describe(breach)}"
        self._end(worker, task, outcome="out_of_memory", message=text, peak_bytes=breach.bytes)

    def _describe(self, breach: Breach) -> str:
        if breach.limit == "machine":
            return f"reached {show_size(breach.bytes)}, and this machine was about to run out of memory"
        return f"reached {show_size(breach.bytes)}, and the limit is {show_size(self._budget.size)}"

    def _watch_time(self) -> None:
        if self._setup.pdb:
            return
        for worker in list(self._workers.values()):
            limit = self._setup.case_timeout
            if worker.state == "loading" or self._setup.mode == "leaks":
                limit = limit if worker.task else max(limit, DEFAULT_CASE_TIMEOUT)
            if worker.state not in ("idle", "killed") and time.monotonic() - worker.since > limit:
                self._time_out(worker, limit)

    def _time_out(self, worker: Worker, limit: float) -> None:
        process, task = worker.process, worker.task
        output = process.read_log()
        process.mark_log()
        self._crew.signal(process, STACK_SIGNAL)
        deadline = time.monotonic() + _STACK_WAIT
        while not process.read_log() and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL)
        time.sleep(POLL_INTERVAL)
        stack = process.read_log()
        text = f"no end after {show_seconds(limit)}"
        if task:
            self._end(worker, task, outcome="timed_out", message=f"{text}\n{stack}", output=output)
            worker.task = None
            worker.ran.pop()
        elif worker.state == "stopping":
            text = f"a worker hung while it was finishing: {text}"
            self._journal.write("problem", status=Exit.INCOMPLETE, text=text, detail=stack)
        else:
            self._abort(Exit.INCOMPLETE, f"loading and collecting hung: {text}", stack)
        self._kill(worker, lambda: None)
