"""`lowtide watch` reruns what a save affects, and a warm run gives what a cold one gives."""

import contextlib
import copy
import os
import pty
import select
import shutil
import signal
import subprocess
import tempfile
import termios
import time
import tty
from pathlib import Path

import psutil
import pytest

import watch_trial
from lowtide.core.plan.keys import DEFAULT_MARGINS
from marsh_files import marsh, marsh_case, replace_in
from support import ENGINE, MIB, REPOSITORY, is_gone, linux_only, wait_until
from watch_trial import IDLE, KINDS, Country, Watching, first_difference, saving, was_warm

PAY = {"pay": 1000}


@pytest.fixture
def project(tmp_path):
    project = marsh(tmp_path)
    project.write(
        "t/a.yaml", [marsh_case("taxed", PAY, tax=100), marsh_case("lent", PAY, lent=1005)]
    )
    return project


@linux_only
@pytest.mark.engine
@pytest.mark.parametrize(("seed", "has_events"), [(1, True), (2, False)])
def test_the_watch_and_its_country_agree_with_a_cold_run_after_random_steps(
    tmp_path, seed, has_events
):
    steps = watch_trial.random_steps(seed, 5)
    assert first_difference(Country(tmp_path), steps, has_events=has_events) is None


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.parametrize("arguments", ["", "--no-fork"])
def test_they_agree_after_each_kind_of_change_and_after_it_is_undone(tmp_path, arguments):
    steps = [step for kind in KINDS for step in [saving(kind)] * 2]
    assert first_difference(Country(tmp_path), steps, arguments) is None


@linux_only
@pytest.mark.parametrize(
    "kinds",
    [
        ["a case in a linked folder", "a formula under two dots", "a linked formula"],
        ["a module outside the project", "a case", "a late module outside the project"],
        ["data that a case reads", "a file that loading asks for", "an optional module"],
        ["a shared value", "a new case file", "a new case file", "a shared value"],
    ],
    ids=lambda kinds: kinds[0],
)
def test_they_agree_after_changes_that_no_file_event_or_guess_would_cover(tmp_path, kinds):
    assert first_difference(Country(tmp_path), list(map(saving, kinds))) is None


def test_they_agree_without_fork(tmp_path):
    steps = [saving("a formula"), saving("a formula")]
    assert first_difference(Country(tmp_path), steps, "--no-fork") is None


RULES = {
    "a function that loading runs": (
        "core/worker/live_code",
        'f"{file}:{name}" in self._ran',
        "False",
    ),
    "an attribute": ("core/worker/live_code", "old_rest != new_rest", "False"),
    "a parameter": ("tools/watch/kept_country", "(use, path) in self._inputs", "False"),
    "data that is read unseen": (
        "tools/watch/kept_country",
        "_may_be_read_unseen(use, path) or ",
        "",
    ),
    "data outside the project": (
        "tools/watch/loop",
        "self._lender.country.files.follow(message)",
        "pass",
    ),
    "lines that move": ("core/worker/live_code", "function.__code__ = now", "pass"),
}


@linux_only
@pytest.mark.parametrize("kind", RULES)
def test_the_comparison_fails_when_a_rule_of_the_watch_is_removed(tmp_path, kind):
    country, (module, old, new) = Country(tmp_path), RULES[kind]
    shutil.copytree(REPOSITORY / "toolkit/lowtide", tmp_path / "packages/lowtide")
    replace_in(country.project, f"../packages/lowtide/{module}.py", old, new)
    assert first_difference(country, [saving(kind)], patience=3) == f"save: {kind}"


@linux_only
@pytest.mark.engine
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
            "1 of 1 affected case failed. Checking the other 1.",
            "Running 1 case.",
            f"Failed: 1 failing, 1 fine. {IDLE}",
        ]
        replace_in(project, "marsh/variables/lent.py", "+ 6", "+ 6 +")
        assert "SyntaxError at marsh/variables/lent.py:" in watch.until(IDLE)
        replace_in(project, "marsh/variables/lent.py", "+ 6 +", "+ 5")
        assert watch.until(IDLE).splitlines()[2:] == [
            "1 affected case passes. Checking the other 1.",
            "Running 1 case.",
            f"Passed: 0 failing, 2 fine. {IDLE}",
        ]
        assert watch.log.read_text().count("Loading") == 1


@linux_only
@pytest.mark.engine
def test_an_edit_to_a_parameter_repeats_only_the_load_after_the_checkpoint(project):
    imports = project.write("../imports", "")
    noted = f"open({str(imports)!r}, 'a').write('.')\nclass Country"
    replace_in(project, "marsh/__init__.py", "class Country", noted)
    rate = "marsh/parameters/tax/rate.yaml"
    with Watching(project, "t") as watch:
        watch.until(IDLE)
        replace_in(project, rate, "0.1", "[0.1")
        assert "rate.yaml" in watch.until("Not run")
        replace_in(project, rate, "[0.1", "0.1")
        watch.until("Passed:")
        replace_in(project, "marsh/variables/lent.py", "+ 5", "+ 6")
        watch.until("Failed:")
        replace_in(project, rate, "0.1", "0.2")
        text = watch.until("Failed:")
        # The checkpoint has the formula as it was, so its fork must be given the new one.
        assert ("got 200 " in text, "got 1006 " in text) == (True, True)
        assert imports.read_text() == "."
        replace_in(project, "marsh/variables/lent.py", "label = 'lent'", "label = 'Lent'")
        watch.until("Failed:")
        assert imports.read_text() == ".."


@linux_only
def test_a_watch_without_the_load_cache_lends_only_to_a_command_without_it(project):
    with Watching(project, "t --no-load-cache") as watch:
        assert "Passed" in watch.until(IDLE)
        assert was_warm(project.call("run t --no-load-cache").exited(0))
        assert "differ in their use of the load cache" in project.call("run t").exited(0).text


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
    project.write("marsh/tests/deep/old.yaml", [marsh_case("old", PAY, tax=100)])
    project.commit()
    with Watching(project) as watch:
        watch.until("Loaded the country")
        assert was_warm(project.call("run t").exited(0))
        assert not was_warm(project.call("run t --exact").exited(0))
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
def test_a_command_borrows_unless_it_differs_in_something_that_loading_read(project):
    seen = (
        "int(os.getenv('LATE', 0)) + os.getcwd().endswith('/t') + LOADED + int(os.environ['SET'])"
    )
    # tqdm and networkx go through every variable as they are imported.
    project.write("site-packages/scans.py", "import os\nOWN = list(os.environ.items())\n")
    project.env["PYTHONPATH"] += f":{project.root}/site-packages"
    heading = "import os, scans\nLOADED = int(os.getenv('EARLY', 0))\nos.environ['SET'] = '10'\n"
    project.write("marsh/variables/seen.py", watch_trial.formula("seen", seen, heading))
    project.write("t/seen.yaml", watch_trial.cases("seen", expected=13))
    below = copy.copy(project)
    below.root = project.root / "t"
    with Watching(project) as watch:
        watch.until("Loaded the country")
        assert was_warm(below.call("run seen.yaml", LATE="2").exited(0))
        for name in ("EARLY", "LC_PAPER", "SCANS_DEEP"):
            text = project.call("run t/a.yaml", **{name: "1"}).exited(0).text
            assert "warning: did not use the country" in text
            assert f"they differ in the variable {name}" in text
        replace_in(
            project, "marsh/api.py", "FLOOR = 3", "FLOOR = __import__('os').path.exists('x')"
        )
        assert was_warm(project.call("run t/a.yaml").exited(0))
        assert "differ in the working folder" in below.call("run a.yaml").exited(0).text


@linux_only
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_borrower_gets_its_verdict_although_the_watch_ends(project, how):
    waits = "open('started', 'w')\nwhile os.path.exists('wait'): time.sleep(0.02)\n"
    text = watch_trial.formula("waits", 0, "import os, time\n", waits)
    project.write("marsh/variables/waits.py", text)
    project.write("u/waits.yaml", watch_trial.cases("waits"))
    project.write("wait", "")
    with Watching(project, "t") as watch:
        watch.until(IDLE)
        family, borrower = watch.family, project.start("lowtide run u --details")
        wait_until((project.root / "started").exists)
        watch.process.send_signal(how)
        wait_until(lambda: all(is_gone(each.pid) for each in family))
    (project.root / "wait").unlink()
    text, _ = borrower.communicate(timeout=30)
    assert (borrower.returncode, watch_trial.USED_THE_WATCH in text) == (0, True), text


@linux_only
def test_what_is_no_edit_starts_nothing_and_a_deleted_file_gets_a_new_status(project):
    writes = "open(__import__('marsh').__path__[0] + '/calls.txt', 'a').write('.')\n"
    project.write("marsh/variables/logs.py", watch_trial.formula("logs", 0, before=writes))
    project.write("t/b.yaml", watch_trial.cases("logs", expected=1))
    (long := project.root.parent / (project.root.name + "x" * 120)).mkdir()
    with Watching(project, "t", TMPDIR=str(long)) as watch:
        assert "Failed: 1 failing, 2 fine" in watch.until(IDLE)
        # Installing a package elsewhere adds a link to its files.
        os.link(project.root / "marsh/api.py", long / "api.py")
        os.utime(project.root / "marsh/parameters/tax/rate.yaml")
        time.sleep(1)
        (project.root / "t/b.yaml").unlink()
        assert watch.until(IDLE) == f"Changed: t/b.yaml\nPassed: 0 failing, 2 fine. {IDLE}\n"
        assert was_warm(project.lowtide("run t", TMPDIR=str(long)).exited(0))
        assert watch.log.read_text().count("Loading") == 1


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
def test_forty_edits_leave_its_memory_as_it_was(project):
    sizes = []
    with Watching(project, "t") as watch:
        watch.until(IDLE)
        for number in range(5, 45):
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
        # After Ctrl-Z, a shell puts the terminal back to reading whole lines.
        mode = termios.tcgetattr(theirs)
        mode[tty.LFLAG] |= termios.ICANON
        termios.tcsetattr(theirs, termios.TCSANOW, mode)
        wait_until(lambda: not termios.tcgetattr(theirs)[tty.LFLAG] & termios.ICANON, 5)
        for key, words in [
            (b"e", "lent@2020-01 = 1006"),
            (b"f", "Running 1 case"),
            (b"a", "Checking the other 1"),
        ]:
            os.write(ours, key)
            read_until(words)
        os.write(ours, b"q")
        assert process.wait(30) == 0
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
