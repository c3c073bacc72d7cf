"""`lowtide run` can stop early, resume, and run a part of a suite."""

import signal

from support import case, failing, fault, wait_until


def test_stopping_early_across_batches_and_going_on(project):
    project.settings('[tool.lowtide.batches]\na = {paths = ["a.yaml"]}\nb = {paths = ["b.yaml"]}')
    project.write("a.yaml", [failing(), case(), failing(), case()])
    project.write("b.yaml", [case()])

    def outcomes(result):
        return [each["outcome"] for run in result.data["runs"] for each in run["cases"]]

    first = project.call("run -x --workers 1").exited(1)
    assert outcomes(first) == ["failed", *["not_run"] * 4]
    assert "only part of the suite" in (first.out / "summary.md").read_text().splitlines()[0]
    project.call("run --baseline lowtide-results --out other").refused("only part of its suite")
    second = project.call("run --maxfail 2 --workers 1").exited(1)
    assert outcomes(second) == ["failed", "passed", "failed", "not_run", "not_run"]
    assert outcomes(project.call("run --resume").exited(1)) == ["failed", "passed"] * 2 + ["passed"]


def test_the_last_failures_alone_run_again_even_when_they_have_moved(project):
    project.write("t/a.yaml", [case("fine"), failing("wrong")])
    project.write("t/test_b.py", "def test_good(): pass\ndef test_bad(): assert False\n")
    project.call("run t").exited(1)
    project.write("t/a.yaml", [case("new"), case("fine"), case("wrong")])
    result = project.call("run t --last-failed").exited(1)
    assert [(each["name"], each["outcome"]) for each in result.run["cases"]] == [
        ("wrong", "passed"),
        ("test_bad", "failed"),
    ]
    project.write("t/test_b.py", "def test_good(): pass\ndef test_bad(): pass\n")
    last = project.call("run --lf").exited(0)
    assert (last.outcomes, last.run["part"]) == (["passed"], "--last-failed")
    assert project.call("run --lf").exited(0).outcomes == ["passed"] * 5


def test_k_matches_the_names_of_cases_and_tests_and_is_no_shard_of_the_whole(project):
    project.write(
        "t/a.yaml", [case("a pensioner"), failing("a student"), case("a retired student")]
    )
    project.write("t/test_b.py", "def test_pensioner(): pass\ndef test_other(): assert False\n")
    result = project.call("run t -k 'pensioner or retired'").exited(0)
    assert [each["name"] for each in result.run["cases"]] == [
        "a pensioner",
        "a retired student",
        "test_pensioner",
    ]
    project.call("run t -k nobody").exited(5)
    project.call("run t -k 'a or'").refused("not an expression")
    project.call("run t --shard 1/2 --out shards/1 -k pensioner")
    project.call("run t --shard 2/2 --out shards/2")
    assert "not all of the whole suite" in project.call("report shards").exited(3).text


def test_an_interrupted_profile_does_not_recommend_resuming(project):
    project.write("a.yaml", [case(), fault("sleeps", 30)])
    process = project.start("lowtide profile a.yaml --workers 1")
    wait_until(lambda: any('"end"' in x.read_text() for x in project.root.glob("**/*.jsonl")))
    process.send_signal(signal.SIGINT)
    text, _ = process.communicate(timeout=30)
    assert ("nterrupted" in text, "--resume" in text) == (True, False)
