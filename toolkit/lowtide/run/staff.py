"""Keep the right number of workers alive, and each of them supplied with cases."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from lowtide.errors import Exit
from lowtide.job import Job
from lowtide.journal import Journal
from lowtide.run.crew import Crew, Process
from lowtide.run.manifest import Task
from lowtide.run.schedule import Lane, Purpose, Schedule

State = Literal["loading", "forking", "idle", "busy", "stopping", "killed"]


@dataclass(eq=False)
class Worker:
    process: Process
    state: State
    since: float = field(default_factory=time.monotonic)
    lane: Lane | None = None
    task: Task | None = None
    purpose: Purpose = "verdict"
    ran: list[Task] = field(default_factory=list)
    in_engine_order: bool = True
    """Whether it has run exactly what the engine's own command would have run so far."""
    size_at_start: int = 0
    has_finished: bool = False
    on_death: Callable[[], None] | None = None
    """Set when we kill it: what to do once it has gone."""

    def enter(self, state: State) -> None:
        self.state, self.since = state, time.monotonic()


class Staff:
    def __init__(self, job: Job, crew: Crew, journal: Journal) -> None:
        self._job = job
        self._crew = crew
        self._journal = journal
        self.workers: dict[int, Worker] = {}
        self.schedule = Schedule()
        self.engine_order: Sequence[Task] | None = None
        """None until pytest has collected the batch."""
        self.may_fork = job.setup.fork
        self.is_over = False

    @property
    def hands(self) -> list[Worker]:
        """The workers that run cases, which the warm parent does not."""
        return [w for w in self.workers.values() if w.process is not self._crew.parent]

    def hire(self) -> None:
        process = self._crew.start(self._job_for_what_remains)
        self.workers[process.number] = Worker(process, "loading" if process.tree else "forking")

    def adjust(self, allowed: int) -> None:
        if self.engine_order is None:
            return
        hands = self.hands
        waiting = [worker for worker in hands if worker.state in ("loading", "forking")]
        if not self.schedule and not any(worker.task for worker in hands):
            self._wind_down(hands)
        # If a load turns out to fork, it is the only one needed.
        is_blocked = self.may_fork and any(worker.state == "loading" for worker in waiting)
        if len(hands) >= allowed or is_blocked or any(w.purpose == "retry" for w in hands):
            return
        if not waiting:
            self.schedule.share(worker.lane for worker in hands if worker.lane)
        if self.schedule.shared_lanes > len(waiting) or (self.schedule and not hands):
            self.hire()

    def assign(self, worker: Worker) -> None:
        self._refill(worker)
        if not worker.lane or not worker.lane.tasks:
            self.dismiss(worker)
            return
        task = worker.task = worker.lane.tasks.popleft()
        worker.purpose = worker.lane.purpose
        position = len(worker.ran)
        worker.in_engine_order &= task in (self.engine_order or ())[position : position + 1]
        worker.ran.append(task)
        # pytest must know the next case now, to decide which fixtures to keep.
        self._refill(worker)
        following = worker.lane.tasks[0].id if worker.lane and worker.lane.tasks else None
        number = worker.process.number
        self._journal.write("start", case=task.id, worker=number, purpose=worker.purpose)
        worker.enter("busy")
        worker.process.mark_log()
        worker.process.channel.send("case", case=task.id, following=following)

    def end_case(self, worker: Worker, **fields: Any) -> None:
        """Journal how the worker's current case went. Only a verdict or a retry decides it."""
        assert worker.task
        kind = "end" if worker.purpose in ("verdict", "retry") else worker.purpose
        fields = {name: value for name, value in fields.items() if value != ""}
        fields.setdefault("seconds", round(time.monotonic() - worker.since, 4))
        self._journal.write(kind, case=worker.task.id, worker=worker.process.number, **fields)
        worker.task = None

    def dismiss(self, worker: Worker) -> None:
        self._hand_back(worker)
        worker.enter("stopping")
        worker.process.mark_log()
        worker.process.channel.send("stop")

    def kill(self, worker: Worker, on_death: Callable[[], None] = lambda: None) -> None:
        worker.on_death = on_death
        worker.enter("killed")
        self._crew.kill(worker.process)

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.process.number]
        self._hand_back(worker)

    def problem(self, status: Exit, text: str, detail: str = "") -> None:
        self._journal.write("problem", status=status, text=text, detail=detail[-4000:])

    def abort(self, status: Exit, text: str, detail: str = "") -> None:
        self.problem(status, text, detail)
        self.is_over = True

    def _wind_down(self, hands: list[Worker]) -> None:
        for worker in hands:
            if worker.state == "loading" and worker.process.number:
                # The others finished the work while this one was still loading the country.
                worker.has_finished = True
                self.kill(worker)
        parent = self._crew.parent
        if parent and not hands and self.workers[parent.number].state == "idle":
            self.dismiss(self.workers[parent.number])

    def _refill(self, worker: Worker) -> None:
        if worker.lane and (worker.lane.tasks or worker.lane.own_worker):
            return
        others = [other for other in self.hands if other is not worker]
        # A Python test may have changed the country's own system, which is our baseline too.
        python_only = self._job.setup.order == "reform" and any(
            t.is_python for t in worker.ran[-1:]
        )
        if worker.task is None and not python_only:
            self.schedule.share(other.lane for other in others if other.lane)
        worker.lane = self.schedule.take(
            fresh=not worker.ran, alone=not others, python_only=python_only
        )

    def _hand_back(self, worker: Worker) -> None:
        if worker.lane:
            self.schedule.add(worker.lane, first=True)
        worker.lane = None

    def _job_for_what_remains(self) -> Job:
        """A fresh process need not collect the YAML files that are done with."""
        if self.engine_order is None or self.may_fork or self._job.setup.mode != "run":
            return self._job
        needed = {task.path for task in self.schedule.tasks()}
        for worker in self.hands:
            needed |= {task.path for task in (worker.lane.tasks if worker.lane else ())}
            # What a live worker has run may yet be retried, or run again for its coverage.
            needed |= {task.path for task in worker.ran}
        done = {task.path for task in self.engine_order if not task.is_python} - needed
        return replace(self._job, passed_over=[*self._job.passed_over, *sorted(done)])
