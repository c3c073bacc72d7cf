"""`lowtide watch` reruns what a save affects, and a warm run gives what a cold one gives."""

import contextlib
import os
import pty
import select
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

import watch_trial
from lowtide.core.plan.keys import DEFAULT_MARGINS
from marsh_files import marsh, marsh_case, replace_in
from support import ENGINE, MIB, REPOSITORY, is_gone, linux_only, slow_on_policyengine, wait_until
from watch_trial import EDITS, Watching, first_difference, make_country, random_edits, was_warm

IDLE = "Waiting for a save."
PAY = {"pay": 1000}


@pytest.fixture
def project(tmp_path):
    project = marsh(tmp_path)
    project.write(
        "t/a.yaml", [marsh_case("taxed", PAY, tax=100), marsh_case("lent", PAY, lent=1005)]
    )
    return project


@linux_only
@pytest.mark.slow
def test_a_warm_run_equals_a_cold_one_after_lines_have_moved(tmp_path):
    project = make_country(tmp_path)
    assert first_difference(project, [watch_trial.move_lines], project.call) == (None, 1)


@pytest.mark.engine
@pytest.mark.slow
def test_a_warm_run_equals_a_cold_one_after_each_kind_of_edit(tmp_path):
    project = make_country(tmp_path)
    differing, warm_runs = first_difference(project, random_edits(1, len(EDITS) + 1), project.call)
    assert (differing, warm_runs >= len(EDITS) - 1) == (None, True)


@pytest.mark.engine
@pytest.mark.slow
def test_a_warm_run_equals_a_cold_one_without_fork(tmp_path):
    project = make_country(tmp_path)
    edits = random_edits(2, len(EDITS) + 1)
    differing, warm_runs = first_difference(project, edits, project.call, "--no-fork")
    assert (differing, warm_runs > 0) == (None, True)


RULES = {
    "edit_a_function_that_loading_runs": ("live_code", "ran := edited &", "ran := set() &"),
    "edit_an_attribute": ("bodies", "old_rest != new_rest", "False"),
    "edit_a_parameter": ("staleness", "path in self._read or not", "not"),
    "edit_data_that_is_read_unseen": ("staleness", " or not path.endswith(CODE_AND_YAML)", ""),
    "add_or_remove_a_variable": ("staleness", "return came_or_went and", "return False and"),
    "edit_a_package": ("staleness", "stamp_of(path) != stamp", "False"),
    "move_lines": ("live_code", "function.__code__ = now", "pass"),
}


@linux_only
@pytest.mark.parametrize(
    "edit", [next(iter(RULES)), *(pytest.param(x, marks=pytest.mark.slow) for x in [*RULES][1:])]
)
def test_the_comparison_fails_when_a_rule_for_loading_again_is_removed(tmp_path, edit):
    project, (module, old, new) = make_country(tmp_path), RULES[edit]
    shutil.copytree(REPOSITORY / "toolkit/lowtide", tmp_path / "packages/lowtide")
    replace_in(project, f"../packages/lowtide/tools/watch/{module}.py", old, new)
    assert first_difference(project, [getattr(watch_trial, edit)], project.lowtide)[0] == edit


@linux_only
@pytest.mark.engine
@slow_on_policyengine
def test_each_save_reruns_what_it_affects_and_a_broken_file_is_shown_with_its_place(project):
    with Watching(project, "t") as watch:
        assert "Passed: 0 failing, 2 fine" in watch.until(IDLE)
        for name in ("marsh/variables/.lent.py.swp", "t/a.yaml~", "marsh/parameters/4913"):
            project.write(name, "scratch")
        replace_in(project, "marsh/variables/lent.py", "+ 5", "+ 6")
        assert watch.until(IDLE).splitlines() == [
            "Changed: marsh/variables/lent.py",
            "Running 1 case.",
            "FAILED t/a.yaml:7 lent",
            f"  lent for 2020-01: expected 1005, got 1006 (margin {DEFAULT_MARGINS[ENGINE]})",
            f"Failed: 1 failing, 1 fine. {IDLE}",
        ]
        replace_in(project, "marsh/variables/lent.py", "+ 6", "+ 6 +")
        assert "SyntaxError at marsh/variables/lent.py:" in watch.until(IDLE)
        replace_in(project, "marsh/variables/lent.py", "+ 6 +", "+ 5")
        assert "Passed: 0 failing, 2 fine" in watch.until(IDLE)


@linux_only
def test_a_save_cancels_a_run_and_a_broken_parameter_is_named(project):
    replace_in(
        project, "marsh/variables/lent.py", "return", "__import__('time').sleep(600); return"
    )
    with Watching(project, "t") as watch:
        watch.until("Running 2 cases")
        replace_in(project, "marsh/variables/lent.py", "600", "0")
        assert "Passed: 0 failing, 2 fine" in watch.until(IDLE)
        project.write("marsh/parameters/tax/rate.yaml", "values:\n  2000-01-01: [0.1\n")
        assert "rate.yaml" in watch.until(IDLE).partition("Error:")[2]


@linux_only
def test_other_commands_borrow_the_country_and_their_files_are_taken_up(project):
    git = "git -c user.name=T -c user.email=t@example.org"
    project.write("marsh/tests/deep/old.yaml", [marsh_case("old", PAY, tax=100)])
    for words in ("init -q", "add -A", "commit -qm start"):
        project.shell(f"{git} {words}").exited(0)
    with Watching(project) as watch:
        watch.until("Loaded the country")
        assert was_warm(project.call("run t").exited(0))
        assert not was_warm(project.call("run t --exact").exited(0))
        assert "differ in the variable MARSH" in project.call("run t", MARSH="1").exited(0).text
        assert was_warm(project.call("run t", TERM_SESSION_ID="another window").exited(0))
        project.call("watch").refused("another `lowtide watch`")
        replace_in(project, "marsh/variables/lent.py", "+ 5", "+ 6")
        assert "FAILED t/a.yaml:7 lent" in watch.until(IDLE)
        keepers = []
        for _ in range(2):
            explained = project.call("explain t/a.yaml:7 --against HEAD --out why").exited(0)
            assert "1005 -> 1006" in explained.text
            keepers.append({x.pid for x in watch.family if x.ppid() == watch.process.pid})
        assert (len(keepers[0]), keepers[1]) == (2, keepers[0])
        assert was_warm(project.call("update t --write --out mended").exited(0))
        assert "Passed" in watch.until(IDLE)
        project.write("marsh/tests/new.yaml", [marsh_case("new", PAY, tax=100)])
        assert "3 fine" in watch.until(IDLE)
        assert "Loading" not in watch.log.read_text().partition("Loaded")[2]


@linux_only
def test_nothing_outlives_a_killed_watch_and_neither_it_nor_a_stopped_one_blocks(
    project, monkeypatch
):
    monkeypatch.setattr("lowtide.core.run.loan._PATIENCE_SECONDS", 0.2)
    replace_in(
        project, "marsh/variables/lent.py", "return", "__import__('time').sleep(600); return"
    )
    with Watching(project, "t") as watch:
        watch.until("Running 2 cases")
        wait_until(lambda: len(watch.family) >= 6)
        family = watch.family
        # pytest's own plugins may open a port in a worker, as they do in a cold run.
        own = [family[0].parent(), *(x for x in family if x.parent().ppid() == watch.process.pid)]
        assert not any(each.net_connections("inet") for each in own)
        watch.process.send_signal(signal.SIGSTOP)
        assert "it does not answer" in project.call("run t/a.yaml:1").exited(0).text
    wait_until(lambda: all(is_gone(each.pid) for each in family))
    assert "watch" not in project.call("run t/a.yaml:1").exited(0).text.replace(
        str(project.root), ""
    )
    assert Path(tempfile.gettempdir(), f"lowtide-watch-{os.getuid()}").stat().st_mode & 0o077 == 0


@linux_only
@pytest.mark.slow
def test_two_hundred_edits_leave_its_memory_as_it_was(project):
    sizes = []
    with Watching(project, "t") as watch:
        watch.until(IDLE)
        for number in range(5, 205):
            replace_in(project, "marsh/variables/lent.py", f"+ {number}", f"+ {number + 1}")
            assert f"got {1001 + number}" in watch.until(IDLE)
            processes = [psutil.Process(watch.process.pid), *watch.family]
            sizes.append(sum(size_of(each) for each in processes))
    print(f"{sizes[0] / MIB:.1f} MiB after the first edit, {sizes[-1] / MIB:.1f} after the last")
    # A worker that is just ending can add to any one reading.
    assert min(sizes[-3:]) <= min(sizes[:3]) * 1.1


def size_of(process):
    with contextlib.suppress(psutil.Error):
        return process.memory_info().rss
    return 0


def test_a_country_that_does_not_fit_the_budget_is_stopped_as_it_loads(project):
    replace_in(project, "marsh/api.py", "FLOOR = 3", "BALLAST = b'x' * 2**29\nFLOOR = 3")
    with Watching(project, "t --memory 300MiB") as watch:
        assert "over the budget" in watch.until(IDLE)
        assert watch.family == []


@pytest.mark.slow
@linux_only
def test_keys_explain_rerun_and_quit_on_a_terminal(project):
    replace_in(project, "marsh/variables/lent.py", "+ 5", "+ 6")
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "lowtide", "watch", "t"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(command, cwd=project.root, env=project.env, **streams)

    def read_until(words):
        seen = []

        def has_come():
            while select.select([ours], [], [], 0)[0]:
                seen.append(os.read(ours, 65536).decode())
            return words in "".join(seen)

        wait_until(has_come, 30)

    try:
        read_until("Failed: 1 failing, 1 fine")
        for key, words in [
            (b"e", "lent@2020-01 = 1006"),
            (b"f", "Running 1 case"),
            (b"a", "Running 2"),
        ]:
            os.write(ours, key)
            read_until(words)
        os.write(ours, b"q")
        assert process.wait(30) == 0
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
