"""`lowtide run` inside a memory budget."""

import json
import sys

import pytest

from lowtide.core.process.machine import available_memory, usable_cores
from lowtide.core.run.budget import Budget
from support import (
    COUNTRIES,
    MIB,
    case,
    failing,
    fault,
    linux_only,
    outcomes,
    reformed,
    slow_on_policyengine,
)

BOTH_WAYS = pytest.mark.parametrize("way", ["", "--no-fork"], ids=["forked", "fresh"])


@BOTH_WAYS
def test_workers_are_retired_before_they_outgrow_the_budget(project, way):
    project.write("a.yaml", [fault("hoards", 25)] * 24)
    budget = project.loaded_mib() + 300
    result = project.lowtide(f"run --workers 1 a.yaml --memory {budget}MiB {way}").exited(0)
    assert result.run["peak_bytes"] <= budget * MIB
    assert [each["attempts"] for each in result.run["cases"]] == [1] * 24
    assert "retired" in {event["change"] for event in result.events("worker")}


def test_the_same_suite_bursts_that_budget_in_one_process(project):
    project.write("a.yaml", [fault("hoards", 25)] * 24)
    budget = project.loaded_mib() + 300
    result = project.lowtide(f"sweep a.yaml --memory {budget}MiB --reform-cache-size 0,2").exited(3)
    for run in result.data["runs"]:
        assert outcomes(run).count("out_of_memory") == 1
        assert outcomes(run)[-1] == "not_run"


@BOTH_WAYS
def test_a_case_that_cannot_fit_is_named_after_a_second_try(project, way):
    project.write("a.yaml", [case(), fault("swells", 2000), case()])
    budget = project.loaded_mib() + 200
    result = project.lowtide(f"run a.yaml --memory {budget}MiB {way}").exited(3)
    assert result.outcomes == ["passed", "out_of_memory", "passed"]
    killer = result.run["cases"][1]
    assert killer["attempts"] == 2
    assert budget * MIB < killer["peak_bytes"] < (budget + 400) * MIB
    assert f"{killer['peak_bytes'] / MIB:,.0f} MiB" in killer["message"]


def test_a_case_that_fits_alone_passes_on_its_second_try(project):
    project.write("a.yaml", [fault("hoards", 130), fault("swells", 300)])
    budget = project.loaded_mib() + 380
    result = project.lowtide(f"run a.yaml --workers 1 --memory {budget}MiB").exited(0)
    assert [each["attempts"] for each in result.run["cases"]] == [1, 2]


def test_a_country_that_does_not_fit(project):
    project.write("a.yaml", [case()])
    result = project.lowtide("run a.yaml --memory 300MiB", TIDELAND_WEIGHT_MIB="400").exited(3)
    assert "the country alone does not fit: loading it reached" in result.text
    assert result.outcomes == ["not_run"]


@linux_only
def test_forks_share_the_country_and_idle_ones_take_work(project):
    project.write("a.yaml", [fault("sleeps", 0.1)] * 12)
    result = project.lowtide("run a.yaml --workers 3 --memory 4GiB", TIDELAND_WEIGHT_MIB="300")
    assert len({event["worker"] for event in result.exited(0).events("start")}) == 3
    assert 300 < result.run["peak_bytes"] / MIB - project.loaded_mib() + 20 < 450


def test_each_reform_is_built_once_unless_file_order_is_asked_for(project):
    project.write("a.yaml", [reformed(rate) for rate in (20, 30, 40)] * 2)
    builds = [
        project.lowtide(f"run a.yaml --workers 1 {order}").exited(0).run["reform_builds"]
        for order in ("", "--order file")
    ]
    assert builds == [3, 6]


def test_an_order_dependent_failure_stays_red_and_names_what_ran_before(project):
    project.write("a.yaml", [fault("pollutes"), fault("needs_clean_air"), failing()])
    in_order = project.lowtide("run a.yaml::1 a.yaml::0 --order given --workers 1")
    assert in_order.outcomes == ["passed", "passed"]
    result = project.lowtide("run a.yaml --workers 1").exited(1)
    _, victim, broken = result.run["cases"]
    assert (victim["outcome"], victim["ran_after"]) == ("failed", ["a.yaml::0"])
    assert (broken["attempts"], "ran_after" in broken) == (2, False)
    assert "ORDER-DEPENDENT a.yaml:7" in result.text


@pytest.mark.engine
@slow_on_policyengine
def test_failing_cases_do_not_pile_up_under_a_retaining_plugin(project):
    heavy = fault("carries", 20, expect=0)
    project.write("one.yaml", [heavy])
    project.write("many.yaml", [heavy, fault("misses_attribute", 20)] * 20)

    def peak(command):
        result = project.lowtide(command).exited(1)
        assert "rerunfailures" in next(result.out.glob("logs/*-0.log")).read_text()
        return result.run["peak_bytes"] / MIB

    one = peak("run one.yaml --workers 1 --order file")
    assert peak("run many.yaml --workers 1 --order file") < one + 100
    assert peak("reproduce many.yaml --out unaided") > one + 700


def test_reruns_and_pdb(project):
    project.settings("fail-on-changed-shared = false")
    project.write("a.yaml", [fault("fails_once")])
    result = project.lowtide("run a.yaml", PYTEST_ADDOPTS="--reruns 1 -p no:flaky").exited(0)
    assert result.run["cases"][0]["attempts"] == 2
    project.write("a.yaml", [fault("misses_attribute")])
    commands = "p 'saw ' + type(simulation).__name__\ncontinue\n"
    assert "saw Simulation" in project.lowtide("run a.yaml --pdb", stdin=commands).exited(1).text


@pytest.mark.engine
@slow_on_policyengine
def test_coverage_equals_one_process_even_when_a_worker_dies(project):
    import coverage

    def lines(result):
        data = coverage.CoverageData(str(result.out / "coverage.data"))
        data.read()
        return {file: set(data.lines(file)) for file in data.measured_files()}

    project.settings("fail-on-changed-shared = false")
    project.write("t/a.yaml", [reformed(20), fault("pollutes"), fault("carries", 1), case()])
    source = f"--coverage {COUNTRIES / 'tideland'}"
    alone = lines(
        project.lowtide(f"run t --workers 1 --no-fork --exact --order file {source}").exited(0)
    )
    faults = str(COUNTRIES / "tideland" / "faults.py")
    polluting = (
        (COUNTRIES / "tideland/faults.py")
        .read_text()
        .splitlines()
        .index('    CACHE.append("pollution")')
    )
    assert polluting + 1 in alone[faults]

    project.write("t/test_dies.py", "import os\ndef test_dies(): os._exit(1)\n")
    spread = project.lowtide(f"run t --workers 2 {source}").exited(3)
    assert lines(spread) == alone
    assert "Coverage: " in spread.text


def test_fewer_workers_when_memory_is_tight_and_more_when_it_eases():
    budget = Budget(1000 * MIB, most_workers=8)
    budget.open(400 * MIB, forks=True)
    assert budget.workers == 2
    budget.tighten()
    assert budget.workers == 1
    for _ in range(100):
        assert not budget.should_retire(410 * MIB, [10 * MIB], 10 * MIB, MIB, cases=50)
    assert budget.workers == 2
    fresh = Budget(1000 * MIB, most_workers=8)
    fresh.open(400 * MIB, forks=False)
    assert fresh.workers == 1


@pytest.mark.parametrize(
    ("line", "files"),
    [
        (
            "0::/job/step",
            {
                "job/step/memory.max": "max",
                "job/memory.max": 300 * MIB,
                "job/memory.current": 200 * MIB,
                "job/memory.stat": f"anon 5\ninactive_file {50 * MIB}",
                "job/cpu.max": "100000 100000",
            },
        ),
        (
            "4:memory:/elsewhere\n3:cpu,cpuacct:/",
            {
                "memory/memory.limit_in_bytes": 300 * MIB,
                "memory/memory.usage_in_bytes": 200 * MIB,
                "memory/memory.stat": f"total_inactive_file {50 * MIB}",
                "cpu,cpuacct/cpu.cfs_quota_us": 50000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_container_limits(project, line, files):
    project.write("proc/self/cgroup", line)
    for name, value in files.items():
        project.write(f"sys/fs/cgroup/{name}", str(value))
    assert available_memory(project.root) == 150 * MIB
    assert usable_cores(project.root) == 1
    assert available_memory(project.root / "no limits") > 150 * MIB


def test_a_terminal_gets_a_bar_and_a_log_gets_a_heartbeat(project):
    project.write("a.yaml", [fault("sleeps", 0.4)] * 3)
    on_a_terminal = "import pty; pty.spawn(['lowtide', 'run', 'a.yaml'])"
    assert "\u2501" in project.shell([sys.executable, "-c", on_a_terminal], TERM="xterm").text
    impatient = (
        "import lowtide.core.report.progress as p, lowtide.cli as c;"
        "p._HEARTBEAT_SECONDS = 0.2; c.main(['run', 'a.yaml', '--workers', '1'])"
    )
    text = project.shell([sys.executable, "-c", impatient]).text
    assert "1/3 cases" in text
    assert "\x1b" not in text
    assert json.loads((project.root / "lowtide-results/results.json").read_text())["exit_code"] == 0
