"""A side serves any number of trials, and a probe needs nothing but a module of its own."""

import os
from contextlib import closing
from unittest import mock

from lowtide.core.config.secrets import Secrets
from lowtide.core.config.setup import Setup
from lowtide.core.plan.batch import Batch
from lowtide.core.plan.planner import make_plan
from lowtide.core.plan.shards import split
from lowtide.core.plan.sources import Sources
from lowtide.core.process.process_tree import Interrupts
from lowtide.core.results import events
from lowtide.core.run.loan import Loan
from lowtide.core.run.side import Side
from lowtide.core.run.spec import RunSpec
from lowtide.core.run.trials import Trial, case_from, own_case
from support import case, failing, fault, linux_only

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
def test_trials_run_in_forks_of_one_load(project):
    project.write("a.yaml", [fault("needs_clean_air"), fault("pollutes"), case()])
    project.write("site/magpie.py", PROBE)
    log = project.write("log", "")
    plan = make_plan(Batch("a", ["a.yaml"], "tideland", str(project.root)))
    setup = Setup("any", exact=False, memory=2**32).changed(
        restarts_workers=True, is_a_measurement=False, fork=True, workers=2
    )
    order = RunSpec(plan, split(plan.entries, 1, {})[0], setup, Sources())
    path = os.pathsep.join([project.env["PYTHONPATH"], str(project.root / "site")])
    heard = []
    with mock.patch.dict(os.environ, {"PYTHONPATH": path, "TIDELAND_LOG": str(log)}):
        side = Side(order, project.root, Interrupts(), heard.append, Secrets({}), Loan())

    def outcomes(*trials):
        return [[each.end.outcome for each in tried] for tried in side.run(trials)]

    with closing(side):
        victim, polluter, plain = map(own_case, plan.entries)
        alone, after = ([victim], [polluter, victim])
        assert outcomes(Trial(after, in_order=True), Trial(alone, in_order=True)) == [
            ["passed", "failed"],
            ["passed"],
        ]
        assert outcomes(Trial([*after, plain], stops_at_first_failure=True)) == [
            ["passed", "failed"]
        ]
        other = project.write("elsewhere/b.yaml", [case(), failing()])
        ((tried,),) = side.run([Trial([case_from(other, 1, plan.entries[0])], "magpie")])
        assert (tried.end.outcome, tried.last(events.Note).text) == ("failed", f"saw {other}::1")
    assert not side.pool.alive
    assert log.read_text().count("constructed") == 1
