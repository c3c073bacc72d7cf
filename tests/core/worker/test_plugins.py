"""Whatever fails the engine's session fails lowtide's, however the run is divided."""

import subprocess

import pytest

from differential.suites import AS_AN_OBJECT, PLUGINS
from lowtide.core.worker.plugins import can_fail
from support import case, failing, fault

needs_max_warnings = pytest.mark.skipif(pytest.version_tuple < (9, 2), reason="needs pytest 9.2")


def plugin(kind, limit):
    return f"import pytest\n{PLUGINS[kind]}\n".replace("LIMIT", str(limit))


@pytest.fixture
def suite(project):
    project.write("t/a.yaml", [case(), case()])
    project.write("t/b.yaml", [case(), case()])
    project.env["PYTHONPATH"] += f":{project.root / 'site'}"
    return project


def merged(project, options=""):
    for number in (1, 2):
        project.call(f"run t --shard {number}/2 --out shards/{number} {options}")
    return project.call("report shards")


@pytest.mark.parametrize("source", ["-p", "pytest_plugins", "object"])
def test_a_plugin_that_counts_the_tests_sees_them_all(suite, source):
    conftests = {
        "pytest_plugins": "pytest_plugins = ['theirs']",
        "object": f"import theirs{AS_AN_OBJECT}",
    }
    suite.write("conftest.py", conftests.get(source, ""))
    suite.env["PYTEST_ADDOPTS"] = "-p theirs" * (source == "-p")
    suite.write("site/theirs.py", plugin("counts tests", 3))
    result = suite.call("run t --workers 2").exited(1)
    assert result.outcomes == ["passed"] * 4
    assert "ran every case in one process" in result.text


@pytest.mark.parametrize(("limit", "code"), [(3, 1), (4, 0)])
def test_it_sees_them_all_in_a_sharded_run_too(suite, limit, code):
    suite.write("t/conftest.py", plugin("counts tests", limit))
    assert merged(suite).exited(code).outcomes == ["passed"] * 4


def test_if_a_restart_hides_some_from_it_the_run_is_incomplete_unless_it_is_let_off(suite):
    suite.write("t/conftest.py", plugin("counts tests", 2))
    suite.write("t/a.yaml", [fault("hoards", 130), fault("swells", 300)])
    command = f"run t/a.yaml --memory {suite.loaded_mib() + 380}MiB"
    assert "no one process saw them all" in suite.call(command).exited(3).text
    suite.settings('independent-plugins = ["conftest.py"]')
    suite.call(command).exited(0)


@pytest.mark.parametrize("kind", ["adds a failure", "objects"])
def test_a_plugin_that_fails_the_session_from_inside_a_forked_test(suite, kind):
    suite.write("t/conftest.py", plugin(kind, 0))
    result = suite.call("run t --workers 2").exited(1)
    assert result.events("manifest")[0]["forks"]
    assert result.outcomes == ["passed"] * 4


def test_a_hook_that_only_tidies_up_costs_no_worker(suite):
    suite.write("t/conftest.py", "def pytest_unconfigure(): print('gone')\n")
    (manifest,) = suite.call("run t --workers 2").exited(0).events("manifest")
    assert (manifest["forks"], manifest["workers"]) == (True, 2)


@needs_max_warnings
@pytest.mark.parametrize(("limit", "code"), [(11, 1), (12, 0)])
def test_the_limit_on_warnings_is_on_the_whole_suite(project, limit, code):
    project.write("pytest.ini", f"[pytest]\nmax_warnings = {limit}\n")
    project.write("t/a.yaml", [fault("warns")] * 6)
    project.write(
        "t/test_b.py", "import warnings\ndef test_b():\n  for n in 'abcdef': warnings.warn(n)\n"
    )
    result = project.call("run t --workers 2").exited(code)
    assert ("12 warnings, and pytest's max_warnings allows 11" in result.text) == bool(code)
    assert sum(each["count"] for each in result.run["warnings"]) == 12
    merged(project).exited(code)


def test_warnings_are_shown_grouped(project):
    project.write(
        "test_a.py",
        "import warnings\n"
        + "".join(f"def test_{name}(): warn()\n" for name in "ab")
        + "def warn(): warnings.warn('careful')\n",
    )
    result = project.call("run test_a.py").exited(0)
    assert "The tests gave 2 warnings (see --details)." in result.text
    for text in (project.call("report --details").text, (result.out / "summary.md").read_text()):
        assert "2 warnings from test_a.py:2, test_a.py:3" in text
        assert text.count("test_a.py:4: UserWarning: careful") == 1


def test_a_collection_hook_sees_every_file_even_in_a_shard(suite):
    suite.write("t/b.yaml", [case(), failing()])
    suite.write("t/conftest.py", plugin("keeps the first", 2))
    outcomes = {each["id"]: each["outcome"] for each in merged(suite).exited(0).run["cases"]}
    assert [name for name in outcomes if outcomes[name] != "passed"] == ["t/b.yaml::1"]


def test_two_test_modules_of_one_name_are_an_error_as_they_are_for_pytest(project):
    for folder in "ab":
        project.write(f"t/{folder}/test_same.py", "def test_it(): pass\n")
    assert project.call("run t --workers 2").exited(1).outcomes == ["passed", "error"]


def test_a_plugin_that_only_undoes_its_patch_at_the_end_is_no_judge(project):
    project.write("a.yaml", [case(), case()])
    project.write(
        "conftest.py",
        "class Thing:\n    def load(self): raise OSError\nload = Thing.load\n"
        "def undo(): Thing.load = load\ndef pytest_unconfigure(): undo()\n",
    )
    (manifest,) = project.call("run a.yaml --workers 2").exited(0).events("manifest")
    assert (manifest["judged"], manifest["forks"]) == (False, True)


def handed_on(session, c):
    c.go(session, c.x)


def by_an_attribute(terminalreporter, c):
    c.go(terminalreporter._session)


def asserts(session):
    assert session.items


def only_looks(session):
    print(len(session.items), session.config.rootpath)


class Tally:
    def check(self):
        assert self.seen

    def clear(self):
        SEEN.clear()


SEEN, TALLY = [], Tally()


def through_the_config(session):
    session.config.tally.check()


def through_a_global():
    TALLY.check()


def through_a_local():
    tally = TALLY
    tally.clear()


def through_the_standard_library():
    subprocess.run(["false"], check=True)


def by_an_index():
    print(SEEN[3])


def tidies_up(terminalreporter):
    terminalreporter.write_line(f"{len(SEEN)} seen")
    TALLY.clear()


HARMLESS = [only_looks, tidies_up]
DOUBTFUL = [
    *(handed_on, by_an_attribute, asserts, through_the_config, through_a_global),
    *(through_a_local, through_the_standard_library, by_an_index, eval("lambda: 1")),
]


@pytest.mark.parametrize("hook", HARMLESS + DOUBTFUL)
def test_which_hooks_could_fail_the_session(hook):
    assert can_fail(hook, set()) == (hook in DOUBTFUL)


def test_a_check_that_a_hook_reaches_through_the_config_fails_the_merged_shards(suite):
    suite.write(
        "t/conftest.py",
        "class Tally(list):\n    def check(self): assert len(self) < 4\n"
        "def pytest_configure(config): config.tally = Tally()\n"
        "def pytest_runtest_call(item): item.config.tally.append(1)\n"
        "def pytest_sessionfinish(session): session.config.tally.check()\n",
    )
    assert merged(suite).code in (1, 3)


def test_a_session_fixture_that_checks_in_its_teardown_sees_every_test(project):
    project.write(
        "t/conftest.py",
        "import pytest\n@pytest.fixture(scope='session')\n"
        "def seen():\n    yield (names := [])\n    assert len(names) < 2\n",
    )
    for name in "ab":
        project.write(f"t/test_{name}.py", "def test_it(seen): seen.append(1)\n")
    assert merged(project).exited(1).outcomes == ["passed", "error"]
