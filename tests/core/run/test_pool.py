"""One parent process serves several runs, and a probe needs nothing but a module of its own."""

import os
from contextlib import closing
from dataclasses import replace

from lowtide.core.config.secrets import Secrets
from lowtide.core.config.setup import Setup
from lowtide.core.plan.batch import Batch
from lowtide.core.plan.planner import make_plan
from lowtide.core.plan.shards import split
from lowtide.core.plan.sources import Sources
from lowtide.core.process.interrupts import Interrupts
from lowtide.core.process.logs import Log
from lowtide.core.results import events
from lowtide.core.results.journal import Journal
from lowtide.core.run.collection_check import CollectionCheck
from lowtide.core.run.job import job_for
from lowtide.core.run.pool import Pool
from lowtide.core.run.spec import RunSpec
from lowtide.core.run.supervisor import Supervisor
from support import case, fault, linux_only

PROBE = """
from contextlib import contextmanager
from lowtide.core.results.events import Note
from lowtide.core.worker.probe import Probe

class create(Probe):
    def __init__(self, job): self.cases = []
    @contextmanager
    def watching(self, case, item):
        yield
        self.cases.append(case)
    def loaded(self, context): self.log = context.log
    def seen(self): self.cases and self.log(Note(f"saw {self.cases[-1]}"))
"""


@linux_only
def test_cases_in_a_given_order_in_fresh_forks_of_one_parent(project):
    project.write("a.yaml", [fault("needs_clean_air"), fault("pollutes"), case()])
    project.write("site/magpie.py", PROBE)
    log = project.write("log", "")
    plan = make_plan(Batch("a", ["a.yaml"], "tideland", str(project.root)))
    setup = Setup("any", exact=False, memory=2**32).changed(elastic=True, fork=True, workers=2)
    order = RunSpec(
        plan, split(plan.entries, 1, {})[0], replace(setup, probes=["magpie"]), Sources()
    )
    path = os.pathsep.join([project.env["PYTHONPATH"], str(project.root / "site")])
    env, heard = project.env | {"PYTHONPATH": path, "TIDELAND_LOG": str(log)}, []
    pool = Pool(
        job_for(order, str(project.root)),
        env,
        lambda n: Log(project.root / f"{n}.log", Secrets({})),
    )
    with (
        closing(pool),
        closing(Journal(project.root / "journal", Secrets({}), heard.append)) as journal,
    ):
        supervisor = Supervisor(pool, CollectionCheck(order, journal), journal, Interrupts())
        supervisor.run_the_batch()
        ran = sorted(
            (task for tasks in supervisor.sequences.values() for task in tasks), key=lambda t: t.id
        )
        victim, polluter, _ = ran
        assert supervisor.rerun([[polluter, victim], [victim]]) == [
            ["passed", "failed"],
            ["passed"],
        ]
        assert supervisor.rerun([[victim, polluter]]) == [["passed"] * 2]
        supervisor.close()
        assert not pool.alive
    assert log.read_text().count("constructed") == 1
    assert {event.text for event in heard if isinstance(event, events.Note)} == {
        f"saw {t.id}" for t in ran
    }
