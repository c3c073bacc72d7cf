"""Which stretches of cases are run again to judge a change to private state."""

from lowtide.core.protocol.messages import SharedCompared
from lowtide.core.run.queues import QueuedCase
from lowtide.core.run.shared_changes import SharedChanges


def stretches_rerun(workers, **comparison):
    changes, rerun = SharedChanges(), []
    for worker in range(workers):
        changes.case_ended(worker, QueuedCase(f"t.yaml::{worker}", "t.yaml"), [])
        changes.compared(worker, SharedCompared(untried=["memo"], **comparison))
    found = list(changes.find_cases(lambda cases: rerun.append(cases) or [[]]))
    assert found == []
    return len(rerun)


def test_a_counter_is_tried_once_however_many_workers_changed_it():
    assert stretches_rerun(20) == 1


def test_a_memo_of_tables_is_tried_in_each_worker_since_any_may_have_edited_one():
    assert stretches_rerun(20, gained_mutables=True) == 20
