"""Sharding, merging and the gate."""

import json
import re
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowtide.core.plan.planner import PlannedCase
from lowtide.core.plan.shards import split
from support import Project, case, fault, reformed

cases = st.tuples(
    st.sampled_from("abcdef"), st.sampled_from(["", "", "x", "y"]), st.floats(0.01, 5)
)


@settings(derandomize=True, database=None)
@given(specs=st.lists(cases, max_size=80), count=st.integers(1, 6))
def test_every_case_is_in_one_shard_and_the_shards_are_level(specs, count):
    entries = [PlannedCase(path, index, key=key) for index, (path, key, _) in enumerate(specs)]
    durations = {entry.id: spec[2] for entry, spec in zip(entries, specs, strict=True)}
    shards = split(entries, count, durations)
    assert sorted(e.index for shard in shards for e in shard.entries) == list(range(len(specs)))
    heaviest = max(sum(durations[entry.id] for entry in shard.entries) for shard in shards)
    fair = sum(durations.values()) / count
    assert heaviest <= fair * 1.03 + max(durations.values(), default=0)


def test_a_reform_key_stays_together_when_balance_allows():
    entries = [PlannedCase(f"{n}.yaml", 0, key="xy"[n % 2] if n < 8 else "") for n in range(60)]
    for key in "xy":
        assert sum(any(e.key == key for e in shard.entries) for shard in split(entries, 3, {})) == 1


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("sharded"))
    project.write("t/a.yaml", [case()] * 5 + [reformed(20), reformed(30), reformed(20)])
    project.write("t/test_b.py", "def test_one(): pass\ndef test_two(): pass\n")
    for number in (1, 2, 3):
        project.call(f"run t --shard {number}/3 --out shards/{number}").exited(0)
    return project.root


@pytest.fixture
def project(sharded, tmp_path):
    shutil.copytree(sharded, tmp_path, dirs_exist_ok=True)
    return Project(tmp_path)


def test_shards_merge_into_one_run(project):
    result = project.call("report shards/1 shards/2 shards/3").exited(0)
    assert result.outcomes == ["passed"] * 10
    assert result.run["peak_bytes"] == max(shard["peak_bytes"] for shard in result.run["shards"])
    assert project.call("report shards --out other").exited(0).data == result.data
    assert project.call("report other --out third").exited(0).data == result.data


def test_a_missing_or_duplicated_shard(project):
    assert "shard 2/3 is missing" in project.call("report shards/1 shards/3").exited(3).text
    shutil.copytree(project.root / "shards/2", project.root / "shards/copy")
    result = project.call("report shards").exited(3)
    assert "shard 2/3 is duplicated" in result.text
    assert "shard 2/3 is duplicated" in (result.out / "junit.xml").read_text()


@pytest.mark.parametrize("kept", [0, 0.1, 0.8, 0.999])
def test_a_cut_off_shard(project, kept):
    (journal,) = project.root.glob("shards/2/journals/*")
    content = journal.read_bytes()
    journal.write_bytes(content[: int(len(content) * kept)])
    text = project.call("report shards").exited(3).text
    assert "cut off" in text
    assert "shard 2/3" in text


def test_a_case_with_no_outcome_or_two(project):
    (journal,) = project.root.glob("shards/1/journals/*")
    lines = journal.read_text().splitlines(keepends=True)
    end = next(line for line in lines if '"event": "end"' in line)
    journal.write_text("".join(line for line in lines if line != end))
    assert "not_run" in project.call("report shards").exited(3).outcomes
    journal.write_text("".join([*lines, end]))
    assert "a second or unknown outcome" in project.call("report shards").exited(3).text


def test_shards_of_different_plans(project):
    project.write("t/a.yaml", (project.root / "t/a.yaml").read_text().replace("a case", "renamed"))
    project.call("run t --shard 2/3 --out shards/2").exited(0)
    assert "made from different plans" in project.call("report shards").exited(3).text


def test_a_command_that_was_killed_between_two_runs(project):
    result = project.call("sweep t/a.yaml --reform-cache-size 0,1").exited(0)
    max(result.out.glob("journals/*")).unlink()
    assert "only 1 of its 2 runs" in project.call("report lowtide-results").exited(3).text


def test_an_empty_shard_and_the_matrix(project):
    assert project.call("run t/a.yaml::0 --shard 2/2").exited(0).outcomes == []
    assert json.loads(project.call("plan t --matrix 2").exited(0).text) == {"shard": ["1/2", "2/2"]}


def test_durations_balance_the_shards(project):
    project.write("u/a.yaml", [fault("sleeps", 0.6), *[case()] * 7])
    project.call("run u --out timed").exited(0)
    project.write("u/b.yaml", [case()])

    def cases_in_first_shard(options):
        project.call(f"plan u --shard 1/2 {options} --out plan").exited(0)
        return json.loads((project.root / "plan/plan.json").read_text())["batches"][0]["cases"]

    assert cases_in_first_shard("--durations timed") == 1
    assert cases_in_first_shard("") in (4, 5)


class TestGate:
    def baseline(self, project, **changes):
        data = project.call("report shards").exited(0).data
        run = data["runs"][0]
        run |= {name: change(run[name]) for name, change in changes.items()}
        run["cases"][0]["seconds"] += 3
        project.write("old/results.json", json.dumps(data))

    def test_both_sides_of_a_limit_on_growth(self, project):
        for journal in project.root.glob("shards/*/journals/*"):
            finish = r'("event": "finish", [^\n]*"cpu_seconds": )[\d.]+'
            journal.write_text(re.sub(finish, r"\g<1>10", journal.read_text()))
        self.baseline(project, peak_bytes=lambda n: n / 4, cpu_seconds=lambda n: n / 2)
        gated = "report shards --baseline old"
        passing = project.call(f"{gated} --max-peak-growth 301% --max-cpu-growth 101%").exited(0)
        summary = (passing.out / "summary.md").read_text()
        assert ("+300.0%" in passing.text, "Cases that moved most" in summary) == (True, True)
        assert "peak grew +300.0%" in project.call(f"{gated} --max-peak-growth 299%").exited(1).text
        project.settings('max-cpu-growth = "99%"')
        assert "CPU grew" in project.call(gated).exited(1).text

    @pytest.mark.parametrize(("mib", "seconds", "code"), [(31, 0, 0), (33, 0, 1), (0, 0.5, 0)])
    def test_growth_within_the_noise_of_a_small_run_misses_no_limit(
        self, project, mib, seconds, code
    ):
        self.baseline(
            project, peak_bytes=lambda n: n - mib * 2**20, cpu_seconds=lambda n: n - seconds
        )
        limits = "--max-peak-growth 10% --max-cpu-growth 1%"
        project.call(f"report shards --baseline old {limits}").exited(code)

    def test_both_sides_of_a_limit_on_headroom(self, project):
        left = project.call("report shards").run["headroom_bytes"]
        project.call(f"report shards --min-headroom {left}B").exited(0)
        project.call(f"report shards --min-headroom {left + 1}B").exited(1)

    def test_different_metrics_are_refused(self, project):
        self.baseline(project, metric=lambda _: "rss")
        project.call("report shards --baseline old").refused("rss", "cannot be compared")
        project.call("run t --baseline old").refused("rss", "cannot be compared")

    def test_the_export_for_github_action_benchmark(self, project):
        result = project.call("report shards")
        peak, cpu = json.loads((result.out / "benchmark.json").read_text())
        assert peak.keys() == cpu.keys() == {"name", "unit", "value"}
        assert peak["value"] == round(result.run["peak_bytes"] / 2**20, 2)
