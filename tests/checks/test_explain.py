"""`lowtide explain` shows how a case's outputs came about, and what made them change."""

import re
import shlex

import pytest

from lowtide.checks.explain.report import rows_on_a_screen, whole_tree
from lowtide.core.report.changed_calculations import Changes
from lowtide.core.results.calculations import Calculated, Calculation, Output, ParameterRead
from marsh_files import add_variable, marsh, marsh_case, replace_in
from support import policyengine_only, slow_on_policyengine

FEN = {"pay": 1000, "zone": "fen"}
CASES = [
    marsh_case("in the fen", FEN, net=1423),
    marsh_case("a year", {"pay": {"2020-01": 1000}}, period=2020, yearly=1),
    marsh_case("an error", {}, tax=0, broken=1),
]


def git(project, words):
    return project.shell(f"git -c user.name=a -c user.email=a@example.org {words}").exited(0).text


@pytest.fixture
def project(tmp_path):
    project = marsh(tmp_path)
    project.write("t/a.yaml", CASES)
    for words in ("init -q", "add -A", "commit -qm first"):
        git(project, words)
    return project


@pytest.mark.engine
def test_the_tree_has_values_parameters_and_places(project):
    result = project.call("explain 'in the fen'").exited(0)
    assert result.text.splitlines()[:-3] == [
        "PASSED t/a.yaml:1 in the fen",
        "net@2020-01 = 1423  marsh/variables/net.py:7",
        "  pay@2020-01 = 1000 (input)",
        "  tax@2020-01 = 100  marsh/variables/tax/tax.py:7",
        "    pay@2020-01 = 1000 (input)",
        "    parameter tax.rate at 2020-01-01 = 0.1  marsh/parameters/tax/rate.yaml:2",
        "  toll@2020-01 = 10  marsh/variables/tax/toll.py:7",
        "    pay@2020-01 = 1000 (input)",
        "    parameter tax.bands at 2020-01-01 = {0: 0.01}  marsh/parameters/tax/bands.yaml:4",
        "  grant@2020-01 = 30  marsh/variables/aid/grant.py:7",
        "    zone@2020-01 = fen (input)",
        "    parameter aid.grant.fen.small at 2020-01-01 = 30  marsh/parameters/aid/grant.yaml:13",
        "    all zero or default: size",
        "  rebate@2020-01 = 503  marsh/variables/aid/rebate.py:7",
        "    pay@2020-01 = 1000 (input)",
        "  all zero or default: bonus",
    ]
    assert "prize@2020-01 = 0 (default)" in (result.out / "report.html").read_text()
    assert project.call("report").exited(0).text == result.text


@slow_on_policyengine
@pytest.mark.engine
def test_a_failure_ends_with_the_command_that_explains_it(project):
    failed = project.call("run t").exited(1)
    year, error = (each["explain"] for each in failed.run["cases"][1:])
    assert f"    Rerun: lowtide run t/a.yaml:8 -c marsh\n    Explain: {year}\n" in failed.text
    text = project.call(shlex.join(shlex.split(year)[1:])).exited(0).text
    assert "FAILED t/a.yaml:8 a year\nyearly@2020 = 1546, expected 1 " in text
    assert "net@2020-02 = 13, and in 10 other periods" in text
    text = project.call(shlex.join(shlex.split(error)[1:])).exited(1).text
    assert "no such rule at marsh/variables/broken.py:8\nbroken@2020-01 raises an error" in text
    # The run's own results are still there for --last-failed.
    assert failed.outcomes == ["passed", "failed", "failed"]


@pytest.mark.engine
def test_against_names_each_first_cause_and_nothing_else(project):
    replace_in(project, "marsh/parameters/aid/grant.yaml", "30", "35")
    replace_in(project, "marsh/parameters/aid/grant.yaml", "40", "45")
    replace_in(project, "marsh/api.py", "/ 2", "/ 4")
    replace_in(project, "marsh/variables/tax/tax.py", "tax.rate", "tax.rate * 2")
    replace_in(project, "marsh/variables/net.py", "class", "# A comment is no change.\nclass")
    project.write("t/a.yaml", [CASES[1], marsh_case("in the fen", FEN | {"prize": 4}, net=1423)])
    status = git(project, "status --porcelain")
    text = project.call("explain fen --against HEAD").exited(0).text
    assert text.splitlines()[2:-2] == [
        "net@2020-01: 1423 -> 1086, expected 1423  marsh/variables/net.py:8",
        "  tax@2020-01: 100 -> 200  marsh/variables/tax/tax.py:7",
        "    cause: the formula of tax has changed  marsh/variables/tax/tax.py:7",
        "  grant@2020-01: 30 -> 35  marsh/variables/aid/grant.py:7",
        "    cause: parameter aid.grant.fen.small at 2020-01-01: 30 -> 35"
        "  marsh/parameters/aid/grant.yaml:13",
        "  rebate@2020-01: 503 -> 253  marsh/variables/aid/rebate.py:7",
        "    cause: the function halve has changed  marsh/api.py:14",
        "  bonus@2020-01: 0 -> 8  marsh/variables/aid/bonus.py:7",
        "    cause: input prize@2020-01: 0 -> 4",
    ]
    assert git(project, "status --porcelain") == status


@pytest.mark.engine
@slow_on_policyengine
def test_against_with_a_new_case_a_constant_or_no_change(project):
    assert "Every output has the same value" in project.call("explain fen --against HEAD").text
    replace_in(project, "marsh/api.py", "FLOOR = 3", "FLOOR = 4")
    project.write("new/b.yaml", [marsh_case("new", FEN, rebate=504)])
    text = project.call("explain new/b.yaml --against HEAD").exited(0).text
    assert "HEAD does not have this case" in text
    assert "rebate@2020-01: 503 -> 504" in text
    assert "cause: something else that it uses, such as a constant" in text
    project.call("explain fen --open tithe").refused("no variable of that name")
    assert "prize@2020-01 = 0 (default)" in project.call("explain fen --open bonus").text
    replace_in(project, "marsh/api.py", "FLOOR = 4", "FLOOR = (")
    git(project, "commit -qam broken")
    replace_in(project, "marsh/api.py", "FLOOR = (", "FLOOR = 3")
    assert "cannot be run on HEAD" in project.call("explain fen --against HEAD").exited(3).text


GENERATES = """import pathlib
def halve(amount):
    for file in (pathlib.Path(__file__).with_name('made.cache'), pathlib.Path('here.cache')):
        if not file.exists(): file.write_text('2')
    return amount / int(pathlib.Path(__file__).with_name('made.cache').read_text())
"""


def test_against_neither_uses_nor_writes_a_generated_file_of_the_working_tree(project):
    project.write(".gitignore", "*.cache\n")
    replace_in(project, "marsh/api.py", "def halve(amount):\n    return amount / 2\n", GENERATES)
    git(project, "add -A")
    git(project, "commit -qm generates")
    replace_in(project, "marsh/api.py", "write_text('2')", "write_text('4')")
    replace_in(project, "marsh/api.py", "'here.cache'", "'there.cache'")
    assert "rebate@2020-01: 503 -> 253" in project.call("explain fen --against HEAD").text
    assert (project.root / "marsh/made.cache").read_text() == "4"
    assert not (project.root / "here.cache").exists()


def test_against_says_so_if_the_revision_needs_a_file_that_git_ignores(project):
    project.write(".gitignore", "*.cache\n")
    project.write("marsh/built.cache", "3")
    reads = "FLOOR = int(open(__file__.replace('api.py', 'built.cache')).read())"
    replace_in(project, "marsh/api.py", "FLOOR = 3", reads)
    git(project, "add -A")
    git(project, "commit -qm needs")
    text = project.call("explain fen --against HEAD").exited(0).text
    assert (
        "cannot tell whether a value moved: both sides ran with today's marsh/built.cache" in text
    )


def test_what_cannot_be_explained_is_refused_before_the_country_loads(project):
    project.call("explain t/a.yaml").refused("any of 3 cases", "t/a.yaml:8  a year")
    project.call("explain nobody").refused("no case is named 'nobody'")
    project.call("explain t/test_a.py::test_b").refused("Python test")
    project.call("explain fen --against nowhere").refused("no such revision")
    project.call("explain fen --against HEAD --depth 2").refused("--depth has no effect")
    (project.root / ".git").rename(project.root / "git")
    project.call("explain fen --against HEAD").refused("needs a git repository")


def large(rate, width=8, depth=30):
    """Each variable reads all of those on the level below, and the lowest read one parameter."""
    found = []
    for level in range(depth):
        below = list(range(len(found)))[-width:]
        reads = [] if level else [ParameterRead("rate", "2020-01-01", rate)]
        found += [
            Calculation(f"v{level}_{n}", "2020", rate, "formula", variables=below, parameters=reads)
            for n in range(width)
        ]
    outputs = [Output(len(found) - 1 - n) for n in range(width)]
    return Calculated(found, outputs, False, "")


def test_a_large_tree_fits_a_screen_unless_more_is_asked_for():
    case = large("1")
    rows, is_whole = rows_on_a_screen(case, None, None)
    assert (20 < len(rows) <= 30, is_whole) == (True, False)
    assert {row.depth for row in rows_on_a_screen(case, None, 5)[0]} == set(range(6))
    assert rows_on_a_screen(case, "v0_3", None)[0][1].text == "parameter rate at 2020-01-01 = 1"
    assert {row.text.split("@")[0] for row in whole_tree(case)} > {
        x.name for x in case.calculations
    }
    rows = Changes(case, large("2")).rows_on_a_screen()
    assert len(rows) <= 20
    assert "cause: parameter rate at 2020-01-01: 1 -> 2" in [row.text for row in rows]


def commit(project):
    git(project, "add -A")
    git(project, "commit -qm more")


@pytest.mark.engine
def test_only_a_given_period_is_an_input_and_doubtful_inputs_are_pointed_out(project):
    add_variable(project, "before", "return person('pay', period.offset(-1)) + 1")
    project.write("t/c.yaml", [marsh_case("unread", {"pay": 1000}, before=1)])
    text = project.call("explain t/c.yaml --open before").exited(0).text
    assert "pay@2019-12 = 0 (default)" in text
    assert "the input pay is not read: it is given for 2020-01, and asked for in 2019-12" in text


@pytest.mark.engine
@slow_on_policyengine
def test_an_input_that_the_engine_altered_is_pointed_out(project):
    project.write("t/b.yaml", [marsh_case("cut", {"size": [2.5]}, grant=20)])
    assert "the input size is 2.5, and is held as 2" in project.call("explain t/b.yaml").text


@policyengine_only
@pytest.mark.engine
def test_an_uprated_input_has_its_index_for_a_cause(project):
    index = {"values": {"2020-01-01": {"value": 100}, "2021-01-01": {"value": 110}}}
    project.write("marsh/parameters/gov/cpi.yaml", index)
    add_variable(project, "wage", definition_period="YEAR", uprating="'gov.cpi'")
    project.write("t/b.yaml", [marsh_case("later", {"wage": {"2020": 1000}}, 2021, wage=1100)])
    commit(project)
    replace_in(project, "marsh/parameters/gov/cpi.yaml", "110", "120")
    text = project.call("explain later --against HEAD").exited(0).text
    assert ("cause: parameter gov.cpi" in text, "cause: input" in text) == (True, False)


@pytest.mark.engine
@slow_on_policyengine
def test_a_parameter_that_is_not_yet_in_force_is_named_with_its_first_date(project):
    project.write("t/b.yaml", [marsh_case("early", {"pay": 1}, "1999-01", tax=1)])
    assert re.search(r"tax.rate.* starts on 2000-01-01", project.call("explain early").text)


@pytest.mark.engine
@slow_on_policyengine
def test_against_marks_a_new_variable_and_compares_the_outputs_after_it(project):
    add_variable(project, "fresh", "return person('pay', period)")
    replace_in(project, "marsh/parameters/tax/rate.yaml", "0.1", "0.2")
    project.write("t/b.yaml", [marsh_case("new", {"pay": 1000}, fresh=1000, tax=200)])
    text = project.call("explain t/b.yaml --against HEAD").exited(0).text
    assert "fresh@2020-01 = 1000 (a new variable)" in text
    assert "cause: parameter tax.rate at 2020-01-01: 0.1 -> 0.2" in text


EDITABLE_FINDER = """import importlib.util, pathlib, sys
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        file = pathlib.Path(__file__).parents[1].joinpath(*name.split('.'))
        for each in (file / '__init__.py', file.with_suffix('.py')):
            if name.startswith('marsh') and each.exists():
                return importlib.util.spec_from_file_location(name, each)
sys.meta_path.append(Finder)
"""


def test_against_takes_no_module_from_an_editable_install(project):
    optional = "try:\n    from marsh.extra import FLOOR\nexcept ImportError:\n    FLOOR = 3"
    replace_in(project, "marsh/api.py", "FLOOR = 3", optional)
    project.write("site/sitecustomize.py", EDITABLE_FINDER)
    commit(project)
    project.write("marsh/extra.py", "FLOOR = 4")
    result = project.lowtide("explain fen --against HEAD", PYTHONPATH=str(project.root / "site"))
    assert "rebate@2020-01: 503 -> 504" in result.exited(0).text


def test_against_keeps_gits_own_explanation(project, tmp_path_factory):
    clone = marsh(tmp_path_factory.mktemp("clone"))
    project.write(".gitattributes", "*.bin filter=store\n")
    project.write("a.bin", "pointer")
    commit(project)
    git(project, f"clone -q --depth 1 --no-checkout file://{project.root} {clone.root}/shallow")
    (clone.root / "shallow/.git").rename(clone.root / ".git")
    clone.write("t/a.yaml", CASES)
    clone.call("explain fen --against HEAD~1").refused("shallow clone", "--unshallow")
    git(project, "config filter.store.required true")
    git(project, "config filter.store.smudge 'echo the object is missing >&2; false'")
    project.call("explain fen --against HEAD").refused("the object is missing")
    foreign = project.call("explain fen --against HEAD", GIT_TEST_ASSUME_DIFFERENT_OWNER="1")
    foreign.refused("dubious ownership")


def test_against_works_in_a_git_hook_and_removes_a_killed_runs_checkout(project, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")
    (left := temporary / "lowtide-scratch-killed/checkout").mkdir(parents=True)
    replace_in(project, "marsh/api.py", "/ 2", "/ 4")
    in_a_hook = {"GIT_DIR": ".git", "GIT_INDEX_FILE": ".git/index", "TMPDIR": str(temporary)}
    assert "503 -> 253" in project.lowtide("explain fen --against HEAD", **in_a_hook).text
    assert not left.exists()


@pytest.mark.engine
def test_an_input_that_is_dated_after_its_variables_end_is_pointed_out(project):
    add_variable(project, "prize", end="'2019-12-31'")
    project.write("t/b.yaml", [marsh_case("late", {"prize": 4}, bonus=0)])
    text = "the engine drops the input prize for 2020-01, because that variable ends on 2019-12-31"
    assert text in project.call("explain t/b.yaml:1").text
    assert f"t/b.yaml:4: input-dropped: {text}" in project.call("lint t/b.yaml").exited(1).text
    project.write("t/b.yaml", [marsh_case("in time", {"prize": 4}, "2019-12", bonus=8)])
    project.call("lint t/b.yaml").exited(0)


def test_a_date_that_the_country_moves_is_pointed_out_at_its_line(project):
    project.write("marsh/parameters/tax/rate.yaml", "2000-01-01: 0.1\n2020-04-06: 0.2\n")
    assert "moves that date" not in project.call("explain fen").text
    moves = "self.parameters.tax.rate.update(period='year:2020:1', value=0.2)"
    replace_in(project, "marsh/__init__.py", "    def get_p", f"        {moves}\n    def get_p")
    text = project.call("explain fen").text
    assert "tax.rate at 2020-01-01 is written for 2020-04-06: the country moves that date" in text
    assert "= 0.2  marsh/parameters/tax/rate.yaml:2" in text
