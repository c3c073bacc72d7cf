"""`lowtide reproduce`: the cap, the diagnosis and the replay."""

import json
import sys

import pytest

from lowtide.core.process.machine import available_memory
from support import (
    MIB,
    case,
    failing,
    fault,
    is_gone,
    linux_only,
    outcomes,
    reformed,
    slow_on_policyengine,
)


def meter(project, cap, script, *options):
    command = [
        "lowtide",
        "reproduce",
        "--memory",
        cap,
        *options,
        "--",
        sys.executable,
        "-c",
        script,
    ]
    return project.shell(command)


class TestAnyCommand:
    def test_a_planted_allocation_reads_within_five_percent(self, project):
        script = "import time; held = b'x' * ({} << 20); time.sleep(0.3)"
        empty = meter(project, "600MiB", script.format(0)).exited(0).run["peak_bytes"]
        full = meter(project, "600MiB", script.format(500)).exited(0)
        assert full.run["peak_bytes"] - empty == pytest.approx(500 * MIB, rel=0.05)
        assert "Not reproduced" in full.text

    def test_over_the_cap_a_tree_that_forks_and_ignores_sigterm_is_killed(self, project):
        script = (
            "import os, signal, time\n"
            "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
            "os.fork() or (os.setsid(), os.fork())\n"
            "open('pids', 'a').write(f'{os.getpid()} ')\n"
            "time.sleep(0.3); held = b'x' * (150 << 20); time.sleep(100)\n"
        )
        result = meter(project, "400MiB", script).exited(3)
        pids = (project.root / "pids").read_text().split()
        assert [is_gone(int(pid)) for pid in pids] == [True] * 3
        diagnosis = result.run["diagnosis"]
        assert diagnosis["reproduced"]
        assert diagnosis["overshoot_bytes"] == result.run["peak_bytes"] - 400 * MIB > 0

    @linux_only
    def test_pages_that_forks_share_count_once(self, project):
        script = "import os, time; held = b'x' * (200 << 20); os.fork(); os.fork(); time.sleep(1)"
        assert 200 * MIB < meter(project, "400MiB", script).exited(0).run["peak_bytes"] < 260 * MIB

    @linux_only
    def test_one_that_ends_before_the_first_sample(self, project):
        result = project.lowtide("reproduce -- true").exited(0)
        assert 0 < result.run["peak_bytes"] < 30 * MIB
        assert "where swapping starts" in result.text

    def test_its_failure_is_ours(self, project):
        assert "exited with status 7" in meter(project, "1G", "raise SystemExit(7)").exited(1).text
        project.lowtide("reproduce -- no-such-program").refused("cannot run 'no-such-program'")


@pytest.mark.engine
@slow_on_policyengine
def test_the_diagnosis_and_the_verification(project):
    heavy = [reformed(20, "heavy"), reformed(30, "heavy")]
    project.write("a.yaml", [*heavy, fault("carries", 70), *[fault("carries", 20)] * 40])
    cap = project.loaded_mib() + 450
    result = project.lowtide(f"reproduce a.yaml --memory {cap}MiB --verify").exited(0)
    unaided, verified = result.data["runs"]
    assert outcomes(verified) == ["passed"] * 43
    assert verified["peak_bytes"] <= cap * MIB == verified["budget_bytes"]

    diagnosis, stopped = unaided["diagnosis"], outcomes(unaided).index("out_of_memory")
    assert (diagnosis["case"], diagnosis["cases_run"]) == (f"a.yaml::{stopped}", stopped)
    assert f"in a.yaml:{unaided['cases'][stopped]['line']} " in result.text
    parts = diagnosis["parts"]
    assert parts["reform"] == {"count": 2, "bytes": pytest.approx(120 * MIB, rel=0.1)}
    assert parts["cases"]["bytes"] == pytest.approx((70 + 20 * (stopped - 3)) * MIB, rel=0.1)
    assert sum(part["bytes"] for part in parts.values()) == unaided["peak_bytes"]
    assert f"lowtide run a.yaml -c tideland --memory {cap}MiB" in result.text


def test_without_verification_the_cap_exits_3_and_otherwise_the_cases_decide(project):
    project.write("a.yaml", [failing(), *[fault("carries", 20)] * 20])
    project.lowtide(f"reproduce a.yaml --memory {project.loaded_mib() + 200}MiB").exited(3)
    project.lowtide(f"reproduce a.yaml --memory {project.loaded_mib() + 500}MiB").exited(1)


def test_it_stops_before_this_machine_runs_out_and_then_projects(project):
    both = {"input": {"amount": 30}, "output": {"carries": 1, "swells": 1}}
    project.write("a.yaml", [case(**both)] * 200)
    # Other tests change what is available, so the watchdog is shown a machine of a fixed size.
    script = (
        "import sys, psutil, lowtide.cli as cli, lowtide.core.process.watchdog as watchdog\n"
        "used = lambda: sum(p.memory_info().rss for p in psutil.Process().children(True))\n"
        f"watchdog.available_memory = lambda: {(project.loaded_mib() + 400) * MIB} - used()\n"
        "sys.exit(cli.main('reproduce a.yaml --memory 4GiB --reserve 100MiB'.split()))\n"
    )
    result = project.shell([sys.executable, "-c", script]).exited(3)
    assert "this machine was about to run out of memory" in result.text
    assert "Projection, not a measurement" in result.text
    diagnosis = result.run["diagnosis"]
    assert (diagnosis["reproduced"], diagnosis["stopped_by"]) == (False, "machine")
    assert diagnosis["projection"]["bytes_per_case"] == pytest.approx(30 * MIB, rel=0.15)


def test_the_reserve_is_checked_against_the_real_machine(project):
    options = ["--reserve", f"{available_memory() * 4}B"]
    result = meter(project, "900GiB", "import time; time.sleep(60)", *options).exited(3)
    assert "less than the cap" in result.text
    assert result.run["diagnosis"]["stopped_by"] == "machine"


def test_a_replay_repeats_order_and_seed_lists_differences_and_holds_no_secret(project):
    project.settings(
        '[tool.lowtide.batches.b]\npaths = ["t"]\n'
        'env = {TIDELAND_NUMBER = "7", API_TOKEN = "in-the-settings"}'
    )
    project.write("t/a.yaml", [fault("reads_environment", expect=7), *map(reformed, (20, 30, 20))])
    project.write("t/test_seed.py", "def test_seed(): assert False, f'hash={hash(\"a\")}='\n")
    first = project.lowtide("run --workers 2 --out ci", MY_PASSWORD="in-the-environment").exited(1)
    for file in filter(lambda path: path.is_file(), first.out.rglob("*")):
        assert "in-the-" not in file.read_text()
    (journal,) = first.out.glob("journals/*")
    header, *events = journal.read_text().splitlines()
    elsewhere = json.loads(header)
    elsewhere["batch"]["folder"] = "/a/runner/far/away"
    elsewhere["machine"]["packages"]["pytest"] = "0.1"
    journal.write_text("\n".join([json.dumps(elsewhere), *events, ""]))

    again = project.lowtide("reproduce --from ci --out again").exited(1)
    assert again.outcomes == first.outcomes

    def sequences(result):
        by_worker = {}
        for event in result.events("start"):
            if event["purpose"] == "verdict":
                by_worker.setdefault(event["worker"], []).append(event["case"])
        return sorted(by_worker.values())

    assert sequences(again) == sequences(first)
    hashes = [each.run["cases"][-1]["message"].split("hash=")[-1] for each in (first, again)]
    assert hashes[0] == hashes[1]
    assert "| pytest | 0.1 |" in (again.out / "summary.md").read_text()


def test_a_replay_takes_no_code_and_no_variable_from_the_journal(project):
    project.write("t/a.yaml", [fault("reads_environment", expect=0)])
    (journal,) = project.call("run t --out theirs").exited(0).out.glob("journals/*")
    planted = "open('ran', 'w')\nclass create: pass"
    project.write("site/planted.py", planted)
    project.env["PYTHONPATH"] += f":{project.root / 'site'}"
    first, rest = journal.read_text().split("\n", 1)
    header = json.loads(first)
    header["setup"]["probes"].append("planted")
    header["batch"] |= {"env": {"TIDELAND_NUMBER": "5"}, "country": "planted"}
    header["batch"]["options"] |= {"reforms": ["planted.create"], "extensions": ["planted"]}
    journal.write_text(f"{json.dumps(header)}\n{rest}")
    text = project.call("reproduce --from theirs").exited(0).text
    assert not (project.root / "ran").exists()
    for what in ("variable TIDELAND_NUMBER", "country", "--reforms", "--extensions", "probes"):
        assert what in text
    project.write("theirs/test_planted.py", planted)
    journal.write_text(f"{json.dumps(header | {'targets': ['theirs/test_planted.py']})}\n{rest}")
    project.call("reproduce --from theirs").refused("not among this project's tests")
