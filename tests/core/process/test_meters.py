"""Memory is measured rightly in containers and on Actions."""

from lowtide.core.process import meters
from lowtide.core.process.machine import available_memory
from support import (
    MIB,
    case,
    linux_only,
)


def test_page_cache_is_free_and_memory_high_is_a_limit(project):
    project.write("proc/self/cgroup", "0::/")
    stat = f"active_file {100 * MIB}\ninactive_file {50 * MIB}\nshmem {20 * MIB}"
    files = {"max": 900 * MIB, "high": 400 * MIB, "current": 300 * MIB, "stat": stat}
    for name, value in files.items():
        project.write(f"sys/fs/cgroup/memory.{name}", str(value))
    assert available_memory(project.root) == 250 * MIB


@linux_only
def test_without_smaps_rollup_the_metric_is_rss(monkeypatch):
    assert meters.system_meter().metric() == "pss"
    monkeypatch.setattr(meters, "ROLLUP", "no_such_file")
    assert meters.system_meter().metric() == "rss"


def test_on_actions_headroom_is_against_the_machine_that_the_job_had(project):
    project.write("a.yaml", [case()])
    run = project.call("run a.yaml", GITHUB_ACTIONS="true").exited(0).run
    assert run["headroom_bytes"] == run["machine"]["available_bytes"] - run["peak_bytes"]
    assert project.call("report").exited(0).run["headroom_bytes"] == run["headroom_bytes"]
