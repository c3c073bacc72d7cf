"""`lowtide review` tells what a change does to the model and to its results."""

import json
import shutil

import pytest

import review_trial
from lowtide.checks.review.comparison import weakened_in
from lowtide.checks.review.events import ModelChanges, ParameterFile, Reviewed, ValueChange
from lowtide.checks.review.report import parameter_table, screen
from lowtide.checks.review.whole import join
from lowtide.core.engines.loaded import TreePart
from lowtide.core.plan.batch import Batch
from lowtide.core.plan.pairing import Pairing
from lowtide.core.plan.parameter_files import dated_values
from lowtide.core.plan.planner import make_plan
from lowtide.core.report.markdown import to_markdown
from lowtide.selection.parameters import add_history, start_as_loaded
from marsh_files import add_variable, marsh, marsh_case, replace_in
from shire_files import SYSTEM, value
from support import (
    ENGINE,
    IS_POLICYENGINE,
    TEMPLATE,
    Project,
    policyengine_only,
)

PAY = {"pay": 1000}
CASES = [
    marsh_case("exact", PAY, tax=100),
    marsh_case("loose", PAY, net=1403) | {"absolute_error_margin": 50},
    marsh_case("apart", PAY, rebate=503),
    marsh_case("known", PAY, toll=1),
]


def git(project, words):
    return project.shell(f"git -c user.name=T -c user.email=t@example.org {words}").exited(0)


@pytest.fixture
def project(tmp_path):
    project = marsh(tmp_path)
    project.write("t/a.yaml", CASES)
    project.write("pyproject.toml", '[tool.lowtide]\ncountry = "marsh"\nmutation-time = 0\n')
    project.commit()
    return project


def raise_the_rate(project):
    replace_in(project, "marsh/parameters/tax/rate.yaml", "0.1", "0.12")


def moved(result):
    movements = result.data["review"]["movements"]
    return {x["case"]["name"]: (x["old"], x["new"], x["causes"]) for x in movements}


def findings(result):
    return sorted(
        (each["rule"], each.get("name") or each["case"]) for each in result.data["findings"]
    )


RAISED = {
    "exact": ("100", "120", ["parameter tax.rate"]),
    "loose": ("1403", "1383", ["parameter tax.rate"]),
}


@pytest.mark.engine
def test_a_changed_rate_is_followed_from_its_file_to_each_output(project):
    git(project, "switch -qc topic")
    raise_the_rate(project)
    project.commit()
    result = project.call("review t", GITHUB_ACTIONS="true").exited(1)
    review = result.data["review"]
    assert moved(result) == RAISED
    assert findings(result) == [("newly-fails", "exact")]
    assert [case["name"] for case in review["still_failing"]] == ["known"]
    assert (review["compared"], review["unaffected"]) == (3, 1)
    (file,) = review["model"]["files"]
    assert [(x["parameter"], x["old"], x["new"]) for x in file["values"]] == [
        ("tax.rate", "0.1", "0.12")
    ]
    assert "net 1403 -> 1383 in 1 case (1 inside the margin): parameter tax.rate" in result.text
    assert "::error file=t/a.yaml,line=1,title=newly-fails::" in result.text
    assert len(result.text.splitlines()) <= 24
    for name in ("summary.md", "report.html"):
        assert "cause: parameter tax.rate at 2020-01-01" in (result.out / name).read_text()
    assert "503" not in json.dumps(result.events("reviewed"))
    assert git(project, "status --short").text == ""
    # The second review has the record, and must get today's values of the cases that it skips.
    again = project.call("review t").exited(1)
    assert again.outcomes == ["failed", "unaffected", "unaffected", "failed"]
    assert moved(again) == RAISED


def test_a_refactoring_moves_nothing_even_if_its_cases_move(project):
    replace_in(project, "marsh/api.py", "amount / 2", "amount * 0.5")
    project.write("t/moved/b.yaml", CASES[:0:-1])
    project.write("t/a.yaml", CASES[:1])
    result = project.call("review t").exited(0)
    assert "No value moved in the 3 cases that ran on both sides." in result.text
    assert "Functions edited: halve" in result.text
    assert findings(result) == []
    assert "Failed" in project.call("review t --all-must-pass").exited(1).text


def test_a_change_outside_the_formulas_and_the_parameters_is_a_change_to_the_model(project):
    replace_in(project, "marsh/api.py", "amount / 2", "amount / PARTS\nPARTS = 2")
    # A parameter tree is too large to digest, which must not make it look edited.
    keeps = f"from {ENGINE}.parameters import ParameterNode\nKEPT = ParameterNode('', data={{}})\n"
    # Nor must a class that holds something of its process.
    keeps += "class Schema:\n    ref = __import__('os').getpid()\ndef kept(): return KEPT, Schema\n"
    replace_in(project, "marsh/api.py", "FLOOR =", keeps + "FLOOR =")
    project.write("marsh/zones.csv", "fen,1\n")
    project.write(".gitignore", "*.h5\n")
    project.commit()
    replace_in(project, "marsh/api.py", "PARTS = 2", "PARTS = 4")
    project.write("marsh/zones.csv", "fen,2\n")
    project.write("marsh/downloaded.h5", "")
    add_variable(project, "age")
    result = project.call("review t").exited(1)
    assert [(x["what"], x["name"], x["how"]) for x in result.data["review"]["model"]["code"]] == [
        ("variable", "age", "added"),
        ("constant", "halve", "edited"),
        ("file", "marsh/zones.csv", "edited"),
    ]
    assert "Functions that use an edited constant: halve" in result.text
    assert moved(result)["apart"][:2] == ("503", "253")


@pytest.mark.engine
def test_what_nobody_checks_is_found_in_shards_and_fails_nothing(project):
    rate = {
        "2000-01-01": {"value": 0.1},
        "2019-01-01": {"value": 0.1},
        "2025-01-01": {"value": 79970},
    }
    project.write("marsh/parameters/tax/rate.yaml", {"values": rate})
    add_variable(project, "levy", "return person('pay', period)")
    replace_in(project, "marsh/variables/aid/rebate.py", "+ FLOOR", "+ FLOOR + 0")
    project.write("t/a.yaml", [CASES[0], CASES[1] | {"absolute_error_margin": 500}])
    project.write("t/b.yaml", [marsh_case("known", PAY, toll=10)])
    for shard in (1, 2):
        project.call(f"review t --shard {shard}/2 --out shards/{shard}").exited(0)
    result = project.call("report shards --out merged", GITHUB_ACTIONS="true").exited(0)
    assert findings(result) == [
        ("case-deleted", "apart"),
        ("expected-rewritten", "known"),
        ("margin-widened", "loose"),
        ("never-run", "levy"),
        ("value-never-read", "tax.rate"),
    ]
    assert "::warning file=marsh/parameters/tax/rate.yaml,line=6," in result.text
    assert "no case reads the value 79,970 of tax.rate from 2025-01-01" in result.text
    assert "Newly passing: 1" in result.text
    assert "  a.yaml:7: the margin of net went from 50 absolute to 500 absolute" in result.text


@policyengine_only
@pytest.mark.engine
def test_an_edited_index_is_the_cause_of_what_it_uprates(project):
    uprate = "        self.parameters = uprate_parameters(self.parameters)\n    def get_package"
    replace_in(project, "marsh/__init__.py", "    def get_package", uprate)
    replace_in(project, "marsh/api.py", "FLOOR =", f"from {ENGINE}.parameters import *\nFLOOR =")
    project.write("marsh/parameters/cpi.yaml", "values:\n  2000-01-01: 100\n  2010-01-01: 200\n")
    project.write(
        "marsh/parameters/tax/rate.yaml", "values: {2000-01-01: 0.05}\nmetadata: {uprating: cpi}\n"
    )
    project.commit()
    replace_in(project, "marsh/parameters/cpi.yaml", "200\n", "240\n")
    result = project.call("review t").exited(1)
    assert moved(result)["exact"] == ("100", "120", ["parameter cpi"])
    assert "cpi from 2010-01-01: 200 -> 240, which uprates 1 parameter" in result.text
    assert findings(result) == [("newly-fails", "exact")]
    # A later value stops the uprating of the years before it, which no line of the diff shows.
    git(project, "checkout marsh/parameters/cpi.yaml")
    replace_in(project, "marsh/parameters/tax/rate.yaml", "0.05}", "0.05, 2024-01-01: 0.1}")
    assert "tax.rate from 2010-01-01, once loaded: 0.1 -> 0.05" in project.call("review t").text


def test_a_new_case_that_fails_is_a_new_failure_and_a_changed_requirement_is_named(project):
    project.write("requirements.txt", "numpy>=1.0\n")
    project.write("new/a.yaml", [marsh_case("fresh", PAY, tax=1)])
    result = project.call("review new").exited(1)
    assert [each["is_new_case"] for each in result.data["review"]["broken"]] == [True]
    assert "The requirements for numpy have changed" in result.text


def test_an_old_side_that_cannot_load_is_never_a_pass(project):
    replace_in(project, "marsh/api.py", "FLOOR = 3", "FLOOR = 3 / 0")
    project.write("t/a.yaml", CASES[:1])
    project.commit()
    replace_in(project, "marsh/api.py", "3 / 0", "3")
    result = project.call("review t --against HEAD").exited(3)
    assert "nothing was compared, because HEAD cannot be run: cannot load" in result.text
    assert "ZeroDivisionError" in result.text


@pytest.mark.engine
@pytest.mark.parametrize("seed", range(3 if IS_POLICYENGINE else 8))
def test_each_count_of_a_random_change_is_what_the_engine_gives_on_both_sides(tmp_path, seed):
    expected, found = review_trial.try_change(tmp_path, seed)
    assert found == expected


def test_a_failing_output_that_becomes_an_input_is_a_weaker_test(project):
    replace_in(project, "marsh/variables/tax/tax.py", "return ", "return 2 * ")
    project.write("t/a.yaml", [marsh_case("exact", PAY | {"tax": 100}, tax=100), *CASES[2:]])
    result = project.call("review t").exited(0)
    assert findings(result) == [
        ("case-deleted", "loose"),
        ("input-edited", "exact"),
        ("never-run", "tax"),
    ]
    assert "as it was it fails now: tax for 2020-01: expected 100, got 200" in result.text
    assert "1 of 1 edited case became weaker" in result.text


def reads_a_file(project, path):
    add_variable(project, "read", f"return person('pay', period) * float(open({path}).read())")
    project.write("t/a.yaml", [marsh_case("read", PAY, read=1000)])


BESIDE_THE_PACKAGE = "__file__.rpartition('/marsh/')[0] + '/data/share'"


def test_the_old_side_has_the_files_that_git_ignores(project):
    reads_a_file(project, BESIDE_THE_PACKAGE)
    project.write("data/share", "1")
    project.write(".gitignore", "data/\n")
    project.commit()
    replace_in(project, "marsh/variables/read.py", "return ", "return 2 * ")
    result = project.call("review t").exited(1)
    assert moved(result)["read"][:2] == ("1000", "2000")
    assert "Both sides ran with today's data/share, which git ignores" in result.text


def test_the_old_side_has_a_submodule_at_its_own_commit(project, tmp_path_factory):
    data = Project(tmp_path_factory.mktemp("data"))
    data.write("share", "1")
    data.commit()
    git(project, f"-c protocol.file.allow=always submodule add -q {data.root} data")
    reads_a_file(project, BESIDE_THE_PACKAGE)
    project.commit()
    project.write("data/share", "3")
    git(project, "-C data commit -qam more")
    shutil.rmtree(data.root)
    assert moved(project.call("review t").exited(1))["read"][:2] == ("1000", "3000")


def test_a_pointer_of_git_lfs_stays_one_and_no_filter_runs(project):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 1\n"
    project.write("marsh/large.h5", pointer)
    project.write(".gitattributes", "*.h5 filter=lfs\n")
    project.commit()
    git(project, "config filter.lfs.smudge false")
    git(project, "config filter.lfs.clean cat")
    git(project, "config filter.lfs.required true")
    assert "are the same on both sides" in project.call("review t").exited(0).text


def test_a_shared_value_is_a_new_failure_only_if_the_old_side_left_it_alone(project):
    edit = f"{SYSTEM}.parameters.tax.old_rate.values_list[0].value += 1\n"
    add_variable(project, "edits", "return person('pay', period)")
    project.write("t/a.yaml", [marsh_case("edits", PAY, edits=1000)])
    project.commit()
    add_variable(project, "edits", f"{edit}return person('pay', period)")
    assert "tax.old_rate" in project.call("review t").exited(1).text
    project.commit()
    result = project.call("review t").exited(0)
    assert "on both sides, which fails `lowtide run`" in result.text
    project.call("review t --all-must-pass").exited(1)


def test_in_a_fork_the_base_is_the_nearest_of_the_remotes(project):
    git(project, "remote add origin nowhere")
    git(project, "remote add upstream nowhere")
    git(project, "update-ref refs/remotes/origin/main HEAD")
    raise_the_rate(project)
    project.commit("By another person")
    git(project, "update-ref refs/remotes/upstream/main HEAD")
    result = project.call("review t").exited(0)
    assert "the merge base with upstream/main: No new failure" in result.text
    assert result.data["review"]["model"]["files"] == []


def test_attributes_have_their_two_values_and_a_moved_file_is_no_edit(project):
    replace_in(project, "marsh/variables/size.py", "default_value = 1", "default_value = 2")
    replace_in(
        project, "marsh/variables/aid/bonus.py", "    label", "    end = '2030-12-31'\n    label"
    )
    git(project, "mv marsh/variables/tax/toll.py marsh/variables/toll.py")
    code = project.call("review t").exited(0).data["review"]["model"]["code"]
    assert {x["name"]: (x["old"], x["new"]) for x in code} == {
        "bonus.end": (None, "2030-12-31"),
        "size.default_value": ("1", "2"),
    }


@pytest.mark.engine
def test_a_bracket_or_a_tables_value_counts_as_read_only_if_a_case_got_it(project):
    brackets = [(0, 0.01), (500, 0.01), (5000, 0.25)]
    scale = [{"threshold": value(start), "rate": value(rate)} for start, rate in brackets]
    project.write("marsh/parameters/tax/bands.yaml", {"brackets": scale})
    replace_in(project, "marsh/parameters/aid/grant.yaml", "value: 10", "value: 11")
    replace_in(project, "marsh/parameters/aid/grant.yaml", "value: 40", "value: 41")
    result = project.call("review t").exited(0)
    assert findings(result) == [
        ("value-never-read", "aid.grant.fen.large"),
        ("value-never-read", "tax.bands[2].rate"),
    ]
    assert "Cases read 4 of 6 changed values." in result.text


def test_a_revision_that_is_not_there_and_one_given_as_a_record_are_explained(project):
    project.call("run t --affected-since main").refused("lowtide review --against main")
    git(project, "branch -m trunk")
    project.call("review t").refused("no branch main or master", "--against")
    (project.root / ".git/shallow").write_text(git(project, "rev-parse HEAD").text)
    project.call("review t --against HEAD^").refused("shallow clone")


def test_a_summary_names_the_shared_start_once_and_has_no_empty_column():
    def table_for(*names):
        files = [
            ParameterFile(
                "", name.partition("[")[0], [ValueChange(name, "2020-01-01", "1", "2", 1)]
            )
            for name in names
        ]
        return to_markdown(parameter_table(files), 10_000)

    plain = table_for("gov.tax.rate", "gov.tax.cap")
    assert "Under gov.tax:" in plain
    assert "| rate | 2020-01-01 | 1 | 2 |" in plain
    assert "| Part |" in table_for("gov.tax.rate", "gov.bands[0].rate")


def test_edits_come_before_new_files_and_no_two_lines_of_the_screen_are_alike():
    def file(name, old, parts=("",)):
        values = [ValueChange(name + part, "2020-01-01", old, "2", 1) for part in parts]
        return ParameterFile(name, name, values)

    table = file("gov.new.table", None, [f".{number}" for number in range(30)])
    edits = [file(f"gov.states.{state}.snap.work.in_effect", "1") for state in ("ak", "hi")]
    review = join([Reviewed("HEAD", "", ModelChanges([table, *edits]))])
    assert review.model.files == [*edits, table]
    assert "| new.table | 30 new values |" in to_markdown(parameter_table(review.model.files), 999)
    lines = to_markdown(screen(review), 999)
    assert "states.ak.snap" in lines
    assert "states.hi.snap" in lines


def test_a_value_starts_at_its_moved_date_although_a_copy_kept_the_written_one():
    histories = {}
    for date in ("2025-04-01", "2025-01-01"):
        part = TreePart({"fee"}, "leaf", [(date, 174.5)], None, None, "fee", None, "")
        add_history(histories, part, repr)
    assert start_as_loaded(histories["fee"], "2025-04-01") == "2025-01-01"


def pair_up(tmp_path, old, new):
    plans = []
    for side, files in (("old", old), ("new", new)):
        (folder := tmp_path / side).mkdir()
        for name, cases in files.items():
            (folder / name).write_text(json.dumps(cases))
        plans.append(make_plan(Batch("b", ["."], TEMPLATE, str(folder))))
    return Pairing(*plans)


def test_cases_are_paired_through_moves_new_names_and_new_inputs(tmp_path):
    one, two, three, four = CASES
    new = {"a.yaml": [three | {"input": {"pay": 1}}, one | {"name": "renamed"}], "b.yaml": [two]}
    pairing = pair_up(tmp_path, {"a.yaml": CASES}, new)
    found = {case: (x.old.entry.name, x.is_comparable) for case, x in pairing.pairs.items()}
    assert found == {
        "a.yaml::0": ("apart", False),
        "a.yaml::1": ("exact", True),
        "b.yaml::0": ("loose", True),
    }
    assert [case.entry.name for case in pairing.deleted] == [four["name"]]


@pytest.mark.parametrize(
    ("edit", "rules"),
    [
        ({"absolute_error_margin": 2}, ["margin-widened"]),
        ({"absolute_error_margin": {"default": 1, "tax": 2}}, ["margin-widened"]),
        ({"absolute_error_margin": 0.5}, []),
        ({"absolute_error_margin": None, "relative_error_margin": 0.1}, ["margin-widened"]),
        ({"absolute_error_margin": None, "relative_error_margin": 0.0001}, []),
        ({"output": {"tax": "50 * 2"}}, ["output-removed"]),
    ],
)
def test_a_test_is_weaker_only_if_it_lets_more_through(tmp_path, edit, rules):
    case = marsh_case("a", PAY, tax=100, toll=10) | {"absolute_error_margin": 1}
    (pair,) = pair_up(tmp_path, {"a.yaml": [case]}, {"a.yaml": [case | edit]}).pairs.values()
    assert [finding.rule for finding in weakened_in(pair, ENGINE, {}, {})] == rules


def test_dated_values_are_read_in_each_form_that_the_engines_accept(tmp_path):
    file = tmp_path / "p.yaml"
    file.write_text(
        "\ufeffSINGLE: {0000-01-01: 6_997}\r\nmetadata: {reference: {2020-01-01: x}}\r\n"
        "bands:\r\n  brackets:\r\n  - rate: {values: {2020-01-01: {value: [a]}}}\r\n",
        newline="",
    )
    assert dated_values(file) == [
        (("SINGLE",), "", "0000-01-01", 6997, 1),
        (("bands",), "[0].rate", "2020-01-01", ["a"], 5),
    ]
