"""`lowtide compare`, with real releases of openfisca-core, the quicker engine to install."""

import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowtide.core.config.errors import InputError
from lowtide.tools.compare.command import between, bisect
from lowtide.tools.compare.environments import parse_engine
from support import COUNTRIES, case, failing, openfisca_only, outcomes

RELEASES = [f"1.{minor}" for minor in range(20)]

# It stands for a regression: on the newer engine, this conftest keeps 80 MiB and fails a case.
REGRESSION = """
from importlib.metadata import version
is_new = not version("openfisca-core").startswith("44.")
kept = []
def pytest_runtest_call(item):
    if is_new and item.test.name == "regressed":
        kept.append(b"x" * (80 << 20))
        raise AssertionError("regressed")
"""


@openfisca_only
@pytest.mark.slow
def test_two_releases_and_one_that_does_not_install(project, tmp_path_factory):
    project.write("t/a.yaml", [case(), case("regressed")])
    project.write("t/conftest.py", REGRESSION)
    env = own_cache(project, tmp_path_factory)
    cache = Path(env["XDG_CACHE_HOME"])
    engines = "--engine 44.7.1 --engine 46.1.1"
    result = project.lowtide(f"compare t {engines} --engine 0.0.0.1", **env).exited(2)
    runs = result.data["runs"]
    assert [(run["engine"], run["mode"]) for run in runs] == [
        (engine, mode) for mode in ("unaided", "run") for engine in ("44.7.1", "46.1.1", "0.0.0.1")
    ]
    old, new = runs[:2]
    assert [run["machine"]["packages"]["openfisca-core"] for run in (old, new)] == [
        "44.7.1",
        "46.1.1",
    ]
    assert (outcomes(old), outcomes(new)) == (["passed"] * 2, ["passed", "failed"])
    summary = (result.out / "summary.md").read_text()
    assert f"{new['peak_bytes'] / old['peak_bytes'] - 1:+.1%}" in summary
    assert "| t/a.yaml:7 | regressed | passed | failed |" in summary
    assert "Cases that moved most" in summary
    assert any("0.0.0.1" in row and "does not install" in row for row in summary.splitlines())

    ready = {file: file.stat().st_mtime for file in cache.rglob("ready")}
    repeated = project.lowtide(f"compare t {engines} --only unaided --repeat 2", **env).exited(1)
    assert "median of the repeats" in repeated.text
    assert len(repeated.data["runs"]) == 4
    assert len(ready) == 2
    assert ready == {file: file.stat().st_mtime for file in cache.rglob("ready")}

    project.write("t/conftest.py", "import no_such_module\n")
    broken = project.lowtide("compare t --engine 46.1.1 --only unaided --out broken", **env).exited(
        2
    )
    log = broken.data["problems"][0].split("(details: ")[1].rstrip(")")
    assert "no_such_module" in Path(log).read_text()


@openfisca_only
@pytest.mark.slow
def test_a_checkout_with_its_tests_inside_keeps_its_own_and_its_engines_extras(
    project, tmp_path_factory
):
    shutil.copytree(COUNTRIES / "tideland", project.root / "tideland")
    project.settings(
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
        '[project]\nname = "tideland"\nversion = "1"\ndependencies = ["openfisca-core[web-api]"]\n'
        'optional-dependencies = {dev = ["tomli-w"]}\n'
    )
    project.write("tideland/conftest.py", "")
    project.write("tideland/tests/test_a.py", "def test_a(): import flask, tomli_w\n")
    del project.env["PYTHONPATH"]
    command = "compare tideland/tests --engine 46.1.1 --only lowtide"
    env = own_cache(project, tmp_path_factory)
    assert project.lowtide(command, **env).exited(0).outcomes == ["passed"]


@openfisca_only
@pytest.mark.slow
def test_bisect_finds_the_release_that_takes_more_memory(project, tmp_path_factory):
    project.write("t/a.yaml", [case()])
    project.write(
        "t/conftest.py",
        "from importlib.metadata import version\n"
        "kept = b'x' * (400 << 20) if version('openfisca-core') >= '44.7.0' else b''\n",
    )
    command = "compare t --bisect 44.6.0 44.7.1 --peak 350MiB"
    env = own_cache(project, tmp_path_factory)
    result = project.lowtide(command, **env).exited(0)
    assert result.data["first_release"] == "44.7.0"
    assert "The first release to cross 350 MiB is 44.7.0" in result.text

    # The conclusion excuses the bisection's own runs, and no others.
    project.lowtide(f"report {result.out} --out alone").exited(0)
    project.write("b.yaml", [failing()])
    project.lowtide("run b.yaml --out red").exited(1)
    project.lowtide(f"report {result.out} red --out both").exited(1)
    project.lowtide("compare b.yaml --bisect 44.6.0 44.7.1 --peak 9GiB --out flat", **env).exited(2)
    project.lowtide(f"report flat {result.out} --out two").exited(2)


def own_cache(project, tmp_path_factory):
    uv_cache = subprocess.check_output(["uv", "cache", "dir"], env=project.env, text=True).strip()
    return {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")), "UV_CACHE_DIR": uv_cache}


def test_the_three_kinds_of_engine(tmp_path):
    given = ["3.1.0", "https://user:hunter2@example.org/core.git@fix", str(tmp_path)]
    choices = [parse_engine(text, "policyengine_core") for text in given]
    assert [choice.requirement for choice in choices] == [
        "policyengine-core==3.1.0",
        "policyengine-core @ git+https://user:hunter2@example.org/core.git@fix",
        f"policyengine-core @ {tmp_path.resolve().as_uri()}",
    ]
    assert "hunter2" not in choices[1].label
    with pytest.raises(InputError, match="not an engine"):
        parse_engine("newest", "policyengine_core")


@settings(derandomize=True, database=None)
@given(first_bad=st.integers(1, 19), broken=st.sets(st.integers(1, 18), max_size=3))
def test_bisection_finds_the_first_release_or_admits_that_it_cannot(first_bad, broken):
    asked = []

    def crosses(version):
        asked.append(version)
        position = RELEASES.index(version)
        return None if position in broken else position >= first_bad

    conclusion = bisect(RELEASES, crosses, "1 GiB")
    is_knowable = not broken & {first_bad - 1, first_bad}
    assert conclusion.first_release == (RELEASES[first_bad] if is_knowable else None)
    assert RELEASES[first_bad] in conclusion.text
    assert len(asked) <= 7 + len(broken)


def test_bisection_checks_its_ends():
    assert "crosses 1 GiB already" in bisect(RELEASES, lambda _: True, "1 GiB").text
    assert bisect(RELEASES, lambda _: False, "1 GiB").status == 2
    with pytest.raises(InputError, match="older release first"):
        between(RELEASES, "1.10", "1.9")
