"""Drive one run: turn what the workers say, and how they end, into the journal."""

import time
from collections import deque
from collections.abc import Sequence

from lowtide.channel import Message
from lowtide.errors import Exit
from lowtide.job import Job
from lowtide.journal import Journal
from lowtide.plan.census import Plan
from lowtide.plan.shards import Shard
from lowtide.run.crew import Crew
from lowtide.run.interrupts import Interrupts
from lowtide.run.limits import Limits
from lowtide.run.manifest import Task, reconcile
from lowtide.run.schedule import Lane, Schedule, lanes_in_order
from lowtide.run.staff import Staff, Worker
from lowtide.run.tree import describe_death
from lowtide.run.watchdog import POLL_INTERVAL

# A failure is rerun alone to find order dependence. These keep a broken suite from taking hours.
_MAX_RECHECKS_FORKED = 200
_MAX_RECHECKS_FRESH = 20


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
        self._setup = job.setup
        self._plan = plan
        self._shard = shard
        self._journal = journal
        self._crew = crew
        self._replayed = replayed
        self._staff = Staff(job, crew, journal)
        self._limits = Limits(job.setup, self._staff, crew, journal)
        self.watchdog = self._limits.watchdog
        self._rechecks = 0

    def run(self, interrupts: Interrupts) -> None:
        staff, watch_due = self._staff, 0.0
        staff.hire()
        while staff.workers and not staff.is_over and not interrupts.received:
            for process, message in self._crew.messages(POLL_INTERVAL):
                getattr(self, f"_on_{message.pop('kind')}")(staff.workers[process.number], message)
            if not staff.is_over and time.monotonic() >= watch_due:
                watch_due = time.monotonic() + POLL_INTERVAL
                self._limits.watch_memory()
                self._limits.watch_time()
            if not staff.is_over:
                staff.adjust(self._limits.budget.workers)

    def _on_started(self, worker: Worker, message: Message) -> None:
        self.watchdog.expect(worker.process.pid)

    def _on_refused(self, worker: Worker, message: Message) -> None:
        self._staff.abort(Exit.USAGE, f"{message['message']} (details: {worker.process.log})")

    def _on_ready(self, worker: Worker, message: Message) -> None:
        self.watchdog.note_peak(message["peak_bytes"])
        self._staff.may_fork = message["forks"]
        if message["forks"] and worker.state == "loading":
            self._crew.parent = worker.process
            worker.enter("idle")
        if self._staff.engine_order is not None:
            return
        found = reconcile(self._plan, self._shard, message["manifest"])
        self._limits.open(forks=message["forks"])
        self._journal.write(
            "manifest",
            added=found.added,
            deselected=found.deselected,
            forks=message["forks"],
            workers=self._limits.budget.workers,
            **message["facts"],
        )
        for case, outcome, text in found.settled:
            self._journal.write("end", case=case, outcome=outcome, message=text)
        self._staff.engine_order = found.tasks
        self._staff.schedule = Schedule(self._first_lanes(found.tasks))

    def _first_lanes(self, tasks: list[Task]) -> list[Lane]:
        left = {task.id: task for task in tasks}
        recorded = [deque(left.pop(c) for c in cases if c in left) for cases in self._replayed]
        lanes = [Lane(cases, own_worker=self._setup.mode == "run") for cases in recorded if cases]
        return lanes + lanes_in_order(list(left.values()), self._setup.order)

    def _on_idle(self, worker: Worker, message: Message) -> None:
        self.watchdog.expect(worker.process.pid)
        if worker.state != "killed" and not self._staff.is_over:
            self._note_change(worker, "started")
            worker.size_at_start = self.watchdog.private(worker.process.pid)
            self._staff.assign(worker)

    def _on_build(self, worker: Worker, message: Message) -> None:
        self._journal.write("build", worker=worker.process.number, **message)

    def _on_result(self, worker: Worker, message: Message) -> None:
        task = worker.task
        if task is None:
            return  # It has just been given up as hung.
        self.watchdog.note_peak(message.get("peak_bytes", 0))
        is_red = message["outcome"] in ("failed", "error")
        if is_red or self._job.batch.options.verbose:
            message["output"] = worker.process.read_log() + message.get("output", "")
        self._staff.end_case(worker, **message)
        if is_red and worker.purpose == "verdict":
            self._recheck(worker, task)
        if worker.state == "killed" or self._staff.is_over:
            return
        if self._limits.must_retire(worker, message.get("added_bytes", 0)):
            self._note_change(worker, "retired")
            self._staff.dismiss(worker)
        else:
            self._staff.assign(worker)

    def _on_abandoned(self, worker: Worker, message: Message) -> None:
        if worker.task:
            text = f"pytest stopped during this case:\n{message['message']}"
            self._staff.end_case(worker, outcome="crashed", message=text)
        worker.has_finished = True
        worker.enter("stopping")

    def _on_teardown(self, worker: Worker, message: Message) -> None:
        if worker.ran and worker.purpose in ("verdict", "retry"):
            self._journal.write("teardown", case=worker.ran[-1].id, message=message["message"])

    def _on_progress(self, worker: Worker, message: Message) -> None:
        worker.since = time.monotonic()
        self.watchdog.note_peak(message["peak_bytes"])

    def _on_leaks(self, worker: Worker, message: Message) -> None:
        self._journal.write("leaks", **message)

    def _on_finished(self, worker: Worker, message: Message) -> None:
        worker.has_finished = True
        status, log = message["status"], worker.process.read_log()
        if worker.state == "loading":
            text = f"pytest could not start: {_last_error(log) or f'exit status {status}'}"
            self._staff.abort(Exit.USAGE, f"{text} (details: {worker.process.log})")
        elif status not in (0, 5) and not (status == 1 and message["failures"]):
            text = f"a plugin or conftest ended pytest with status {status} after the last case"
            self._staff.problem(Exit.INCOMPLETE if status in (2, 3) else Exit.FAILED, text, log)

    def _on_died(self, worker: Worker, message: Message) -> None:
        staff = self._staff
        staff.remove(worker)
        if self._setup.mode == "unaided":
            # The engine's own command has no second process.
            staff.is_over = True
        if worker.has_finished and not worker.task:
            return
        self._note_change(worker, "killed")
        if self._setup.coverage is not None and worker.purpose == "verdict":
            # Its measurements died with it, so the cases that it had finished run again.
            done = deque(task for task in worker.ran if task is not worker.task)
            staff.schedule.add(Lane(done, "coverage", own_worker=True))
        how, log = describe_death(message["code"]), worker.process.read_log()
        if worker.on_death:
            worker.on_death()
        elif worker.task:
            text = f"the worker {how} during this case"
            staff.end_case(worker, outcome="crashed", message=text, output=log)
        elif worker.state == "stopping":
            staff.problem(Exit.INCOMPLETE, f"a worker {how} as it finished", log)
        else:
            self._limits.count_stillborn(f"a process {how} before it could run a case", log)

    def _note_change(self, worker: Worker, change: str) -> None:
        allowed = self._limits.budget.workers
        self._journal.write("worker", worker=worker.process.number, change=change, allowed=allowed)

    def _recheck(self, worker: Worker, task: Task) -> None:
        if self._setup.mode != "run" or self._setup.pdb:
            return
        if worker.in_engine_order or len(worker.ran) == 1:
            return
        most = _MAX_RECHECKS_FORKED if self._crew.parent else _MAX_RECHECKS_FRESH
        self._rechecks += 1
        if self._rechecks <= most:
            self._staff.schedule.add(Lane(deque([task]), "recheck", own_worker=True))
        elif self._rechecks == most + 1:
            self._journal.write("note", text=f"only the first {most} failures were rerun alone.")


def _last_error(log: str) -> str:
    signs = ("E ", "ERROR", "ImportError while", "Exit:", "INTERNALERROR> ")
    lines = [line for line in log.splitlines() if line.startswith(signs) or ": error: " in line]
    return " ".join(" ".join(line for line in lines[-2:] if "usage:" not in line).split())
