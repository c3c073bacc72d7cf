"""`lowtide untested` lists what no case exercises."""

import contextlib
import importlib.util
import io
import re
from pathlib import Path

import pytest

from lowtide.checks.untested.report import Untested, answer
from lowtide.core.report import terminal
from lowtide.core.report.document import Table
from lowtide.core.results.events import Finding
from lowtide.core.results.model import Results, StandaloneJournal
from marsh_files import VARIABLES, add_variable, marsh, marsh_case, replace_in
from shire_files import value
from support import IS_POLICYENGINE, REPOSITORY, TEMPLATE, policyengine_only, slow_on_policyengine

pytestmark = pytest.mark.engine

NEVER_RUN = {"yearly", "daily", "title", "paid_on", "ratio", "broken", "drawn", "rebate"}
NEVER_RUN |= {"total"} if IS_POLICYENGINE else set()


def names(result, rule):
    return {each["name"] for each in result.data["findings"] if each["rule"] == rule}


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    project = marsh(tmp_path_factory.mktemp("marsh"))
    given = {"pay": 1000, "rebate": 1}
    project.write("t/a.yaml", [marsh_case("net", given, net=901, dated=1001, borrows=1005)])
    project.write("t/b.yaml", [marsh_case("lists", {}, listing=1, is_rich=False, moves_to="town")])
    return project, project.call("untested t --out found").exited(0)


def test_each_rule_names_exactly_what_no_case_exercises(listed):
    project, result = listed
    assert result.outcomes == ["passed", "passed"]
    assert names(result, "never-run") == {*NEVER_RUN, "dated"}
    assert names(result, "always-default") == {"bonus", "is_rich", "moves_to"}
    unpicked = {f"aid.grant.{keys}" for keys in ("fen.large", "fen.small", "town.large")}
    assert names(result, "never-read") == {"tax.old_rate", *unpicked}
    places = {each["name"]: (each["path"], each["line"]) for each in result.data["findings"]}
    assert places["tax.old_rate"] == ("marsh/parameters/tax/old_rate.yaml", 1)
    path, line = places["dated"]
    assert "def formula_2030" in (project.root / path).read_text().splitlines()[line - 1]
    rows = [line.split() for line in result.text.splitlines()]
    assert ["variables/aid", "5", "2", "1", "0", "0", "0"] in rows
    stored = project.call("untested --from found --out stored").exited(0)
    assert stored.data["findings"] == result.data["findings"]
    assert project.call("report stored").exited(0).text == stored.text
    assert "listing" in names(project.call("untested t/a.yaml --from found"), "never-run")
    project.call("untested nowhere --from found").refused("has no case in nowhere")
    project.call("untested --from stored").refused("holds no record")
    old = REPOSITORY / "tests/released/format-1-record"
    project.call(f"untested --from {old}").refused("an earlier lowtide")


@slow_on_policyengine
def test_what_never_runs_can_raise_and_only_a_new_finding_fails(listed, tmp_path):
    project, baseline = marsh(tmp_path), listed[1].out
    for name in ("a", "b"):
        project.write(f"t/{name}.yaml", (listed[0].root / f"t/{name}.yaml").read_text())
    for file in VARIABLES:
        if file.rpartition("/")[2] in NEVER_RUN - {"total"}:
            head = "def formula(person, period, parameters):"
            replace_in(project, f"marsh/variables/{file}.py", head, f"\n    {head}\n        1 / 0")
    project.write("t/c.yaml", [marsh_case("wrong", {"pay": 1}, tax=5)])
    result = project.call(f"untested t --baseline {baseline}").exited(0)
    assert result.outcomes == ["passed", "passed", "failed"]
    assert "1 case did not pass" in result.text

    (project.root / "t/b.yaml").unlink()
    text = project.call(f"untested t --baseline {baseline}").exited(1).text
    assert "listing.py:7: never-run" in text
    assert "3 findings that the baseline lacks" in text


def test_a_test_that_goes_through_every_parameter_tests_none(tmp_path):
    project = marsh(tmp_path)
    project.write("marsh/parameters/many.yaml", {f"p{n}": value(n) for n in range(150)})
    start = "import marsh\ndef test_it():\n"
    start += "    at = marsh.CountryTaxBenefitSystem().parameters('2020')\n"
    project.write("t/test_all.py", start + "    [at.many[f'p{n}'] for n in range(150)]\n")
    project.write("t/test_one.py", start + "    assert at.many.p7 == 7\n")
    unread = names(project.call("untested t").exited(0), "never-read")
    assert ("many.p7" in unread, "many.p8" in unread) == (False, True)


def test_skipped_cases_and_shards_count_and_an_unfinished_run_lists_nothing(listed, tmp_path):
    project, result = listed
    for shard in (1, 2):
        project.call(f"run t --record --shard {shard}/2 --out shards/{shard}").exited(0)
    project.call("report shards --out merged").exited(0)
    skipped = project.call("run t --affected-since merged --out skipped").exited(0)
    assert set(skipped.outcomes) == {"unaffected"}
    assert project.call("untested --from skipped").data["findings"] == result.data["findings"]

    other = marsh(tmp_path)
    replace_in(other, "marsh/variables/broken.py", "raise", "__import__('os')._exit(1) or")
    other.write("t/a.yaml", [marsh_case("dies", {}, broken=1)])
    assert "findings" not in other.call("untested t").exited(3).data


@pytest.mark.engine
@slow_on_policyengine
def test_a_replaced_parameter_and_an_unread_latest_value_are_not_tested(tmp_path):
    project = marsh(tmp_path)
    later = {"values": {"2000-01-01": {"value": 0.01}, "2030-01-01": {"value": 0.02}}}
    project.write("marsh/parameters/tax/levy.yaml", later)
    add_variable(project, "levy", "return person('pay', period) * parameters(period).tax.levy")
    project.write(
        "marsh/reforms.py",
        "from marsh.api import *\n"
        "def edit(tree):\n"
        "    tree.tax.rate.update(period='year:2000:50', value=0.5)\n"
        "    return tree\n"
        "class high(Reform):\n    def apply(self): self.modify_parameters(edit)\n",
    )
    replaces = marsh_case("replaces", {"pay": 10}, tax=5) | {"reforms": "marsh.reforms.high"}
    project.write("t/a.yaml", [replaces, marsh_case("early", {"pay": 100}, levy=1)])
    result = project.call("untested t").exited(0)
    assert result.outcomes == ["passed", "passed"]
    assert "tax.rate" in names(result, "never-read")
    (dated,) = (each for each in result.data["findings"] if each["rule"] == "value-never-read")
    assert (dated["name"], dated["since"], dated["line"]) == ("tax.levy", "2030-01-01", 4)
    assert re.search(r"never-read: .*aid.grant", result.text)


@pytest.mark.engine
@slow_on_policyengine
def test_a_value_counts_as_read_from_the_date_that_the_country_moved_it_to(tmp_path):
    project = marsh(tmp_path)
    april = {"values": {"2000-01-01": {"value": 0.01}, "2020-04-06": {"value": 0.02}}}
    for name in ("levy", "duty"):
        project.write(f"marsh/parameters/tax/{name}.yaml", april)
        add_variable(project, name, f"return person('pay', period) * parameters(period).tax.{name}")
    loads = "self.load_parameters(__path__[0] + '/parameters')"
    moves = "self.parameters.tax.levy.update(period='year:2020:50', value=0.02)"
    replace_in(project, "marsh/__init__.py", loads, f"{loads}; {moves}")
    project.write("t/a.yaml", [marsh_case("in January", {"pay": 100}, levy=2, duty=1)])
    result = project.call("untested t").exited(0)
    assert result.outcomes == ["passed"]
    assert names(result, "value-never-read") == {"tax.duty"}


@pytest.mark.engine
@slow_on_policyengine
def test_the_engines_own_template_has_formulas_to_check(project):
    tests = Path(importlib.util.find_spec(TEMPLATE).origin).parent / "tests"
    result = project.call(f"untested {tests} -c {TEMPLATE}").exited(0)
    assert re.search(r"of [1-9]\d* formulas never ran", result.text)


@policyengine_only
@pytest.mark.engine
def test_the_engines_copies_are_not_listed_as_unread_and_the_real_ones_stay(tmp_path):
    project = marsh(tmp_path)
    copies = (
        "\n        self.parameters.add_child('baseline', self.parameters.clone())\n    def get_"
    )
    replace_in(project, "marsh/__init__.py", "\n    def get_", copies)
    project.write("t/a.yaml", [marsh_case("a", {"pay": 10}, tax=1)])
    project.call("run t --record --out old").exited(0)
    replace_in(project, "marsh/parameters/tax/old_rate.yaml", "0.5", "0.6")
    with (project.root / "marsh/parameters/tax/rate.yaml").open("a") as file:
        file.write("  '2030-01-01':\n    value: 0.3\n")
    project.write("t/b.yaml", [marsh_case("new", {"pay": 20}, tax=2)])
    listed = project.call("affected old t").text
    assert ("    parameter tax.rate\n" in listed, "baseline." in listed) == (True, False)
    unread = "Changed, and read by no case: parameter tax.old_rate, parameter tax.rate\n"
    assert unread in project.call("run t --affected-since old").text


def test_the_table_of_folders_fits_a_log():
    deep = "country/" + "a_folder_with_a_long_name/" * 6
    findings = [Finding("never-run", f"{deep}{n}/x.py", 1, "") for n in range(30)]
    defined = {each.path: (1, 0) for each in findings} | {"country/parameters/a.yaml": (0, 1)}
    journal = StandaloneJournal(None, others={Untested: [Untested(findings, defined, 1, 0, 0)]})
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        terminal.show(x for x in answer(Results([], [journal])).blocks if isinstance(x, Table))
    assert max(map(len, printed.getvalue().splitlines())) <= 120
