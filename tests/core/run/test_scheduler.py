"""The scheduler alone, against workers that answer, grow, hang and die at random."""

import itertools
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from lowtide.core.config.setup import Setup
from lowtide.core.results.events import Breach
from lowtide.core.run import scheduler_messages as s
from lowtide.core.run.budget import Budget
from lowtide.core.run.queues import QueuedCase, queues_in_order
from lowtide.core.run.scheduler import Scheduler
from support import MIB

LOADED = 200 * MIB


class World:
    """Plays the supervisor and the workers. Each worker owes at most one reply."""

    def __init__(
        self,
        tasks,
        *,
        workers=2,
        forks=True,
        order="reform",
        memory=1000 * MIB,
        coverage=None,
        **more,
    ):
        self.setup = Setup("run", memory=memory, **more).changed(
            coverage=coverage,
            restarts_workers=True,
            is_a_measurement=False,
            fork=forks,
            order=order,
        )
        self.budget = Budget(memory, workers)
        self.scheduler = Scheduler(self.setup, self.budget, itertools.count(), 0.0, warm=False)
        self.tasks, self.now, self.is_warm, self.has_work = tasks, 0.0, False, False
        self.owed, self.sizes, self.running, self.history = {}, {}, {}, {}
        self.outcomes, self.expected = Counter(), {task.id for task in tasks}
        self.opened, self.decisions, self.gave_up = set(), [], False
        self.tell(s.Tick(0.0))

    def tell(self, update):
        for decision in self.scheduler.tell(update):
            self.decisions.append(decision)
            self.act(decision)

    def act(self, decision):
        worker = getattr(decision, "worker", None)
        match decision:
            case s.StartWorker():
                self.owed[worker], self.sizes[worker] = "free" if self.is_warm else "load", 0
            case s.KeepAsParent():
                self.is_warm = True
                del self.sizes[worker]
            case s.StartServing():
                self.owed[worker] = "free"
            case s.AssignCase():
                assert worker not in self.running
                self.owed[worker] = "open" if decision.only_collect else "answer"
                self.running[worker] = decision
                self.history.setdefault(worker, []).append(decision.task)
                if decision.queue.is_solo:
                    assert list(self.sizes) == [worker]
            case s.StopWorker():
                self.owed[worker] = "finish"
            case s.KillWorker():
                self.owed[worker] = "die"
            case s.AssignOutcome():
                self.conclude(worker)
            case s.ReportProblem():
                self.gave_up |= decision.is_fatal

    def conclude(self, worker):
        assigned = self.running.pop(worker)
        self.outcomes[assigned.task.id] += assigned.queue.purpose in ("verdict", "retry")

    def reply(self, worker, growth=0):
        owed = self.owed.pop(worker)
        if owed == "load":
            if not self.has_work:
                self.has_work = True
                self.budget.open(LOADED, forks=self.setup.fork)
                queues = queues_in_order(self.tasks, self.setup.order, self.budget.workers)
                self.tell(s.Work(queues, {task.path for task in self.tasks}))
            self.tell(s.CountryLoaded(worker, self.setup.fork))
        elif owed == "free":
            self.tell(s.WorkerReady(worker))
        elif owed == "open":
            self.open(worker, self.running.pop(worker).task)
        elif owed == "answer":
            self.sizes[worker] += growth
            self.measure()
            self.conclude(worker)
            self.tell(s.CaseEnded(worker, growth))
        else:
            if owed == "finish":
                self.tell(s.SessionEnded(worker))
            self.die(worker)

    def open(self, worker, task):
        added, dropped = [], []
        if task.path not in self.opened:
            self.opened.add(task.path)
            if task.id == task.path:
                added = [QueuedCase(f"{task.id}::{n}", task.path, is_python=True) for n in range(2)]
                self.expected = self.expected - {task.id} | {each.id for each in added}
            elif task.path == "c.yaml":
                waiting = (t.id for t in self.tasks if t.path == task.path)
                dropped = [case for case in waiting if not self.outcomes[case]][:1]
                self.expected -= set(dropped)
                self.dropped = dropped
        self.tell(s.CasesFound(worker, task.path, added, dropped))

    def die(self, worker):
        self.owed.pop(worker, None)
        del self.sizes[worker]
        self.tell(s.WorkerDied(worker, "died"))
        self.running.pop(worker, None)

    def measure(self, breach=None):
        self.tell(s.MemoryReading(LOADED + sum(self.sizes.values()), dict(self.sizes), breach))

    def step(self, what="reply", pick=0):
        worker = sorted(self.owed)[pick % len(self.owed)]
        if what == "die":
            self.die(worker)
        elif what == "breach":
            self.measure(Breach("cap", 2000 * MIB))
        elif what in ("hang", "wait"):
            self.now += 2000 if what == "hang" else 6
            self.tell(s.Tick(self.now))
        else:
            self.reply(worker, 300 * MIB if what == "grow" else 0)

    def play(self, script=(), then="reply"):
        for what, pick in itertools.chain(script, [(then, 0)] * 3000):
            if self.scheduler.is_done:
                return self
            assert self.owed, "it waits for nobody"
            self.step(what, pick)
        raise AssertionError("it never ends")

    def made(self, kind):
        return [decision for decision in self.decisions if isinstance(decision, kind)]


def cases(count, path="a.yaml", **more):
    return [QueuedCase(f"{path}::{n}", path, **more) for n in range(count)]


@st.composite
def suites(draw):
    rows = st.tuples(
        st.sampled_from("abc"), st.sampled_from(["", "", "x", "y"]), st.sampled_from([0, 0, 500])
    )
    tasks = [
        QueuedCase(f"{name}.yaml::{n}", f"{name}.yaml", key, bytes=size * MIB)
        for n, (name, key, size) in enumerate(draw(st.lists(rows, max_size=12)))
    ]
    return tasks + [
        QueuedCase(f"{n}.py", f"{n}.py", is_python=True) for n in range(draw(st.integers(0, 3)))
    ]


steps = st.sampled_from([*["reply"] * 8, "grow", "grow", "die", "breach", "hang", "wait"])


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(
    tasks=suites(),
    script=st.lists(st.tuples(steps, st.integers(0, 3)), max_size=60),
    workers=st.integers(1, 3),
    forks=st.booleans(),
    order=st.sampled_from(["reform", "file"]),
    coverage=st.sampled_from([None, []]),
)
def test_every_case_ends_with_exactly_one_outcome(tasks, script, workers, forks, order, coverage):
    world = World(tasks, workers=workers, forks=forks, order=order, coverage=coverage)
    world.play([("reply", 0), *script])
    assert max(world.outcomes.values(), default=0) <= 1
    if not world.gave_up:
        assert set(+world.outcomes) == world.expected
        assert not world.sizes
    for ran in world.history.values() if order == "reform" and coverage is None else ():
        kinds = [task.is_python for task in ran]
        assert kinds == sorted(kinds)


def test_the_property_notices_a_case_that_is_forgotten(monkeypatch):
    script = [("reply", 0)] * 4 + [("die", 0)]
    assert set(World(cases(5), workers=1).play(script).outcomes) == {t.id for t in cases(5)}
    monkeypatch.setattr(Scheduler, "_hand_back", lambda self, worker: None)
    assert len(World(cases(5), workers=1).play(script).outcomes) == 2


def test_heavy_cases_do_not_run_together_and_long_lanes_start_first():
    heavy = [
        *cases(1, "a.yaml", bytes=450 * MIB, seconds=9),
        *cases(1, "b.yaml", bytes=450 * MIB, seconds=8),
    ]
    world, together = World([*cases(3, "d.yaml", seconds=0.001), *heavy]), []
    for turn in itertools.count():
        if world.scheduler.is_done:
            break
        together.append({each.task.id for each in world.running.values()})
        world.step(pick=turn)
    assert world.made(s.AssignCase)[0].task == heavy[0]
    assert {task.id for task in heavy} not in together
    assert max(map(len, together)) == 2


def test_a_worker_is_not_retired_for_what_a_restart_would_not_free():
    world = World(cases(20), workers=1, memory=LOADED + 12 * MIB).play()
    assert len(world.made(s.StartWorker)) == 1


def test_workers_that_last_one_case_each_are_reported_once():
    world = World(cases(12), workers=1, memory=520 * MIB).play(then="grow")
    assert len(world.made(s.BudgetTooSmall)) == 1
    assert (
        not World(cases(12), workers=1, memory=4000 * MIB).play(then="grow").made(s.BudgetTooSmall)
    )


def test_a_halt_starts_no_more_cases():
    world = World(cases(9), workers=1)
    for _ in range(4):
        world.step()
    world.tell(s.Halt())
    assert len(world.play().outcomes) == 2
