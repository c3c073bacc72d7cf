"""Python test modules are collected only in the worker that runs them."""

import pytest

from support import MIB, case, linux_only

HEAVY_MODULE = (
    "import os\nfrom tideland.faults import ballast, note\n"
    "kept = ballast(150); note(f'imported {os.getpid()}')\n"
    "def test_it(): note(f'ran {os.getpid()}')\n"
)
RANDOM_IDS = (
    "import os, pytest\nfrom tideland.faults import ballast, note\nkept = []\n"
    "@pytest.mark.parametrize('n', range(6), ids=lambda n: os.urandom(4).hex())\n"
    "def test_it(n): note(f'ran {n}'); kept.append(ballast(90))\n"
)


@linux_only
def test_a_module_is_imported_only_where_it_runs_and_dies_with_that_worker(project):
    for number in range(4):
        project.write(f"t/test_{number}.py", HEAVY_MODULE)
    project.write("t/a.yaml", [case()] * 3)
    budget = project.loaded_mib() + 400
    result = project.call(f"run t --workers 2 --memory {budget}MiB", TIDELAND_LOG="log")
    assert result.exited(0).run["peak_bytes"] <= budget * MIB
    lines = [line.split() for line in (project.root / "log").read_text().splitlines()]
    imported, ran = ([x[1] for x in lines if x[0] == what] for what in ("imported", "ran"))
    assert sorted(imported) == sorted(ran) == sorted(set(ran))
    project.call(f"run t --exact --memory {budget}MiB").exited(3)


@pytest.mark.parametrize("way", ["--workers 2", "--workers 1 --no-fork", "--no-fork --exact"])
def test_random_ids_survive_a_retirement(project, way):
    project.write("test_a.py", RANDOM_IDS)
    budget = project.loaded_mib() + 330
    result = project.call(f"run test_a.py --memory {budget}MiB {way}", TIDELAND_LOG="log")
    assert result.exited(0).outcomes == ["passed"] * 6
    assert len({event["worker"] for event in result.events("end")}) > 1
    lines = (project.root / "log").read_text().splitlines()
    assert {line for line in lines if "ran" in line} == {f"ran {n}" for n in range(6)}


def test_a_file_that_turns_out_to_have_no_test_leaves_nothing_set_up(project):
    project.write("t/deep/a.yaml", [case()])
    project.write("t/deep/test_a.py", "")
    project.write("t/test_b.py", "def test_b(): pass\n")
    result = project.call("run t --workers 1 --no-fork").exited(0)
    assert result.outcomes.count("passed") == 2
