"""A watch notices a change to whatever decides a verdict, however it is reached and wherever."""

import contextlib
import shutil

import pytest

from marsh_files import marsh, replace_in
from support import linux_only, wait_until
from watch_trial import IDLE, Watching, cases, formula, status_of

pytestmark = linux_only

# The module `posix` is below the functions that lowtide listens to, so this is no input.
GATE = """def wait():
    with __import__('contextlib').suppress(OSError): posix.mkfifo({0!r} + '/reached')
    while posix.access({0!r} + '/closed', 0): time.sleep(0.02)
    return 0
"""
HEADING = """import concurrent.futures, glob, multiprocessing, os, posix, subprocess, time
from pathlib import Path
"""
POOL = "concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context('spawn'))"


@pytest.fixture
def project(tmp_path):
    project = marsh(tmp_path / "project")
    project.write("t/a.yaml", cases("probe"))
    add_the_probe(project, "0")
    return project


def add_the_probe(project, expression, *, while_loading=False):
    """Give the country a variable whose case passes for as long as the expression is 0."""
    heading = HEADING + GATE.format(str(project.root.parent))
    if while_loading:
        heading, expression = f"{heading}FOUND = {expression}\n", "FOUND"
    project.write("marsh/variables/probe.py", formula("probe", expression, heading))


def assert_it_fails_like_a_cold_run(watch, project, arguments="t"):
    cold = project.call(f"run {arguments} --exact --out {project.root.parent}/cold")
    assert cold.code in (1, 2), cold.text
    with contextlib.suppress(AssertionError):
        wait_until(lambda: watch.status == status_of(cold), 15)
    assert watch.status == status_of(cold), watch.log.read_text()


def delete(name):
    return lambda project: (project.root / name).unlink()


def write(name, text="1"):
    return lambda project: project.write(name, text)


@pytest.mark.parametrize(
    ("expression", "while_loading", "change"),
    [
        ("os.path.exists('local.yaml')", True, write("local.yaml")),
        ("len(os.listdir('../tables')) - 1", False, write("../tables/more.csv")),
        ("int(open('../tables/one.csv').read())", True, delete("../tables/one.csv")),
    ],
    ids=["looked for", "listed", "read"],
)
def test_a_change_just_after_the_first_use_of_a_path(project, expression, while_loading, change):
    project.write("../tables/one.csv", "0")
    gate = project.write("../closed", "")
    add_the_probe(project, f"{expression} + wait()", while_loading=while_loading)
    with Watching(project, "t") as watch:
        wait_until(gate.with_name("reached").exists)
        change(project)
        gate.unlink()
        assert_it_fails_like_a_cold_run(watch, project)


@pytest.mark.parametrize(
    ("expression", "while_loading", "name"),
    [
        ("int(subprocess.getoutput('cat data/*.csv'))", False, "data/table.csv"),
        ("int(subprocess.getoutput('cat data/*.yaml'))", True, "data/table.yaml"),
        (f"int({POOL}.submit(Path('table.csv').read_text).result())", False, "table.csv"),
    ],
    ids=["in a case", "while loading", "multiprocessing"],
)
def test_a_file_that_only_a_subprocess_reads(project, expression, while_loading, name):
    project.write(name, "0")
    add_the_probe(project, expression, while_loading=while_loading)
    with Watching(project, "t") as watch:
        assert "Passed" in watch.until(IDLE)
        project.write(name, "1")
        assert_it_fails_like_a_cold_run(watch, project)
        # The watch's own log lies in the project too.
        assert "watch.log" not in watch.log.read_text()


@pytest.mark.parametrize("name", ["flag", ".hidden/flag"])
def test_a_file_that_c_code_reads_and_that_git_has_only_just_been_given(project, name):
    project.write(".gitignore", "watch.log\n")
    project.commit()
    add_the_probe(project, f"posix.access({name!r}, 0)")
    with Watching(project, "t") as watch:
        assert "Passed" in watch.until(IDLE)
        project.write(name, "")
        project.shell(f"git add {name}").exited(0)
        assert_it_fails_like_a_cold_run(watch, project)


def test_a_file_that_glob_looks_for_by_its_whole_name(project):
    add_the_probe(project, "len(glob.glob('local.csv'))", while_loading=True)
    with Watching(project, "t") as watch:
        assert "Passed" in watch.until(IDLE)
        project.write("local.csv", "")
        assert_it_fails_like_a_cold_run(watch, project)


@pytest.mark.parametrize(
    "change",
    [
        write("../pytest.ini", "[pytest]\nfilterwarnings = error\n"),
        write("../conftest.py", "def pytest_runtest_call(): raise ValueError"),
    ],
    ids=["settings", "conftest"],
)
def test_a_file_of_pytests_above_the_watchs_folder(project, change):
    project.write("../pytest.ini", "[pytest]\n")
    add_the_probe(project, "bool(__import__('warnings').warn('old'))")
    with Watching(project, "t") as watch:
        assert "Passed" in watch.until(IDLE)
        change(project)
        assert_it_fails_like_a_cold_run(watch, project)


@pytest.mark.parametrize("folder", ["env/tests", ".checks", "z"])
def test_cases_in_a_folder_that_a_search_of_the_project_leaves_out(project, folder):
    project.write("env/pyvenv.cfg", "")
    (project.root / "z").symlink_to("t")
    project.write(f"{folder}/a.yaml", cases("probe"))
    with Watching(project, folder) as watch:
        assert "Passed" in watch.until(IDLE)
        project.write(f"{folder}/b.yaml", cases("probe", expected=1))
        assert_it_fails_like_a_cold_run(watch, project, folder)


def test_a_new_case_file_behind_a_link_to_another_folder_of_the_project(project):
    project.write("common/a.yaml", cases("probe"))
    (project.root / "t/common").symlink_to("../common")
    with Watching(project, "t") as watch:
        assert "Passed" in watch.until(IDLE)
        project.write("common/b.yaml", cases("probe", expected=1))
        assert_it_fails_like_a_cold_run(watch, project)


def test_a_case_file_outside_the_project_that_another_command_ran(project):
    shutil.move(project.root / "t", project.root.parent)
    with Watching(project) as watch:
        watch.until("Loaded the country")
        project.call("run ../t").exited(0)
        replace_in(project, "marsh/variables/probe.py", "* 0 + 0", "* 0")
        assert "Passed" in watch.until(IDLE)
        project.write("../t/a.yaml", cases("probe", expected=1))
        assert_it_fails_like_a_cold_run(watch, project, "../t")


def test_temporary_files_that_a_subprocess_makes_do_not_start_runs_for_ever(project):
    made = "Path(subprocess.getoutput('mktemp'))"
    add_the_probe(project, f"len((file := {made}).read_text()) + bool(file.unlink())")
    with Watching(project, "t") as watch:
        assert "Passed" in watch.until(IDLE)


def test_a_file_that_a_subprocess_rewrites_in_every_run_is_named_as_an_output(project):
    add_the_probe(project, "os.system('echo ran >> calls.txt')")
    with Watching(project, "t") as watch:
        *_, remark, status = watch.until(IDLE).splitlines()
        assert remark == "Took calls.txt for an output, since it changes during every run."
        assert status.startswith("Passed")


def test_a_subprocess_that_a_library_starts_on_import_costs_no_load(project):
    project.write("site-packages/asks.py", "import subprocess\nsubprocess.getoutput('uname')\n")
    project.env["PYTHONPATH"] += f":{project.root}/site-packages"
    replace_in(project, "marsh/api.py", "FLOOR = 3", "import asks\nFLOOR = 3")
    with Watching(project, "t") as watch:
        watch.until(IDLE)
        replace_in(project, "marsh/variables/probe.py", "* 0 + 0", "* 0 + 1")
        assert "Failed" in watch.until(IDLE)
        assert watch.log.read_text().count("Loading") == 1
