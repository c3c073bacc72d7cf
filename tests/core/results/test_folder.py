"""The results folder never shows an older green run as the latest, and never gets stuck."""

import json
import os
import shutil
import signal
import sys

import pytest

from lowtide.core.plan.files import LEDGER
from lowtide.selection.record import Record
from support import COUNTRIES, REPOSITORY, Project, case, failing, linux_only, wait_until

HOLDS = (
    "import os, time\nopen('docs/held', 'w').close()\n"
    "while os.path.exists('docs/hold'): time.sleep(0.02)\n"
)


@pytest.fixture(scope="module")
def green(tmp_path_factory):
    """Make a green run with a record in `o`, and two shards of a red suite in `shards`."""
    project = Project(tmp_path_factory.mktemp("green"))
    project.write("t/a.yaml", [case()])
    project.call("run t --record --workers 1 --out o").exited(0)
    project.write("t/b.yaml", [failing()])
    for number in (1, 2):
        project.call(f"run t --record --shard {number}/2 --out shards/{number}")
    return project.root


@pytest.fixture
def project(green, tmp_path):
    shutil.copytree(green, tmp_path, dirs_exist_ok=True)
    return Project(tmp_path)


def stop_while_held(project, command, how=signal.SIGKILL):
    hold = project.write("docs/hold", "")
    with project.start(f"lowtide {command}") as running:
        wait_until((project.root / "docs/held").exists)
        running.send_signal(how)
        running.communicate()
    hold.unlink()


def record_in(folder):
    (file,) = folder.glob("records/*.npz")
    return file


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_run_that_is_stopped_while_loading_hides_the_older_one(project, how):
    project.write("t/conftest.py", HOLDS)
    stop_while_held(project, "run t --out o", how)
    text = project.call("report o").exited(3).text
    assert "stopped before it started a case" in text
    project.call("run nowhere --out shards/1").refused("no such path")
    assert project.call("run --resume --out o").exited(1).outcomes == ["passed", "failed"]
    project.call("report o").exited(1)


def test_a_mistyped_command_leaves_the_older_results_alone(project):
    before = (project.root / "o/results.json").read_bytes()
    project.call("run nowhere --out o").refused("no such path")
    project.call("run t -c tidelnad --out o").refused("cannot load the country")
    assert (project.root / "o/results.json").read_bytes() == before
    project.call("report o").exited(0)
    project.call("run nowhere --out new").refused("no such path")
    assert not (project.root / "new").exists()


def test_a_signal_after_the_last_case_does_not_outlast_a_resume(project):
    project.write(
        "late.py",
        "import os, signal, sys\nfrom lowtide.cli import main\n"
        "from lowtide.core.results.journal import Journal\n"
        "def write(journal, event, write=Journal.write):\n    write(journal, event)\n"
        "    if type(event).__name__ == 'Finish': os.kill(os.getpid(), signal.SIGTERM)\n"
        "Journal.write = write\nsys.exit(main(sys.argv[1:]))\n",
    )
    project.shell([sys.executable, "late.py", "run", "t/a.yaml", "--out", "o"]).exited(130)
    assert project.call("run --resume --out o").exited(0).outcomes == ["passed"]
    project.call("report o").exited(0)


def test_a_killed_run_keeps_the_old_record_and_its_limits(project):
    before = record_in(project.root / "o").read_bytes()
    project.write("t/b.yaml", [case()])
    project.write("t/test_c.py", f"def test_c(): exec({HOLDS!r})\n")
    stop_while_held(project, "run t --affected-since o --out o --min-headroom 100GiB")
    assert record_in(project.root / "o").read_bytes() == before
    result = project.call("run --resume --out o").exited(1)
    assert (result.outcomes, "Gate missed" in result.text) == (
        ["unaffected", *["passed"] * 2],
        True,
    )


def test_a_full_disk_is_named_and_blocks_no_later_run(project):
    result = project.shell(["bash", "-c", "ulimit -f 0; exec lowtide run t --out o"])
    assert (result.code, "No usable temporary directory" in result.text) == (3, True), result.text
    assert "Errno" not in result.text
    project.call("report o").exited(3)
    project.call("run t --out o").exited(1)


def test_files_that_were_cut_short_are_made_again(project):
    for file in (record_in(project.root / "o"), *project.root.glob("o/re*.*")):
        file.write_bytes(file.read_bytes()[:100])
    assert project.call("report o --out o").exited(0).outcomes == ["passed"]
    result = project.call("run t --affected-since o --out o").exited(1)
    assert (result.outcomes, "is damaged" in result.text) == (["passed", "failed"], True)
    edited = project.write("o/results.json", json.dumps(result.data | {"mine": 1}))
    project.call("report o").refused("not written by lowtide")
    assert "mine" in edited.read_text()


@pytest.mark.parametrize("fault", ["is missing", "is damaged"])
def test_a_shard_without_its_record_is_named(project, fault):
    assert "The record of" not in project.call("report shards --out merged").exited(1).text
    file = record_in(project.root / "shards/2")
    file.unlink() if fault == "is missing" else file.write_bytes(file.read_bytes()[:100])
    for command in ("report shards --out merged", "report merged"):
        assert f"shard 2/2) {fault}" in project.call(command).exited(1).text


@linux_only
def test_a_file_whose_name_is_not_utf8_is_recorded(project):
    shutil.copytree(COUNTRIES / "tideland", project.root / "own/tideland")
    project.env["PYTHONPATH"] = str(project.root / "own")
    odd = project.write(os.fsdecode(b"own/tideland/caf\xe9.csv"), "1")
    project.lowtide("run t/a.yaml --record --out o").exited(0)
    odd.write_text("2")
    text = project.lowtide("run t/a.yaml --affected-since o").exited(0).text
    assert "depend on project file tideland/caf" in text


COMMANDS = {
    "plain": "run t --workers 1 --out o",
    "resumed": "run --resume --out o",
    "affected": "run t --workers 1 --affected-since o --out o",
    "merged": "report shards --out o",
}


def stopped(project, how, step, command):
    script = REPOSITORY / "tests/stopping.py"
    return project.shell([sys.executable, script, how, step, "o", *command.split()])


def state_of(folder):
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return tuple(
        (file.name, file.parent.name, file.read_bytes().count(b'{"event"'), not file.stat().st_size)
        for file in files
    ), (folder / LEDGER).read_text().count("\n")


@pytest.mark.parametrize(
    ("kind", "every"),
    [
        ("merged", 23),
        *(pytest.param(kind, 1, marks=pytest.mark.slow) for kind in COMMANDS),
    ],
)
def test_a_stop_at_any_step_is_never_green_and_loses_no_record(project, kind, every):
    """Each of these commands is red, so green could only be the older run's."""
    folder, start = project.root / "o", project.root / "start"
    if kind == "resumed":
        project.call(COMMANDS["plain"]).exited(1)
        (journal,) = folder.glob("journals/*")
        journal.write_text(journal.read_text().rpartition('{"event": "start"')[0] + '{"ev')
    shutil.copytree(folder, start)
    steps = int(stopped(project, "kill", 0, COMMANDS[kind]).exited(1).text.rpartition(" ")[2])
    assert steps > 15
    seen = set()
    # A kill before the very first step is a command that was never given.
    stops = [(how, step) for step in range(1, steps + 1) for how in ("full", "kill")]
    for how, step in [stop for stop in stops if stop != ("kill", 1)][every // 2 :: every]:
        shutil.rmtree(folder)
        shutil.copytree(start, folder)
        result = stopped(project, how, step, COMMANDS[kind])
        where = f"{how} at step {step}: {result.text}"
        assert (result.code != 0, "Traceback" in result.text) == (True, False), where
        if (state := state_of(folder)) in seen:
            continue
        seen.add(state)
        assert project.call("report o").code in (1, 3), where
        assert Record.from_bytes(record_in(folder).read_bytes()).head.cases, where
        if kind != "merged" and every == 1:
            shutil.copytree(folder, copy := project.root / f"{how}-{step}")
            resumed = project.call(f"run --resume --out {copy}")
            assert resumed.code == 1 or "before it started a case" in resumed.text, where
        again = project.call(COMMANDS[kind]) if kind == "merged" else project.call("run t --out o")
        assert again.code == 1, where


def test_reproduce_leaves_the_last_runs_results_alone(project):
    before = (project.call("run t").out / "results.json").read_bytes()
    for command in ("reproduce t/a.yaml", "reproduce -- true"):
        assert "lowtide-results/reproduce/report.html" in project.call(command).exited(0).text
    assert (project.root / "lowtide-results/results.json").read_bytes() == before
