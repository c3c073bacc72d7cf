"""`--record` and `--affected-since`: no case that a change breaks is ever skipped."""

import io
import random
import shutil
from unittest import mock

import numpy as np
import pytest

import shire_files as shire
from differential.selecting import try_edits
from lowtide.core.worker.outline import Outline
from lowtide.selection.record import Record
from support import (
    COUNTRIES,
    IS_POLICYENGINE,
    REPOSITORY,
    Project,
    case,
    policyengine_only,
    slow_on_policyengine,
    wait_until,
)


class QuickProject(Project):
    def lowtide(self, arguments, **env):
        # Most runs here are meant to fail, and rerunning each failure would take most of the time.
        with mock.patch("lowtide.core.run.rechecks._recheck"):
            return self.call(arguments, **env)


def at(root):
    project = QuickProject(root)
    # Some of Shire's formulas pass a value on through a shared list, on purpose.
    settings = '[tool.lowtide]\ncountry = "shire"\nfail-on-changed-shared = false\n'
    project.write("pyproject.toml", settings)
    project.env |= {"PYTHONPATH": f"{root}:{COUNTRIES}", "PYTHONDONTWRITEBYTECODE": "1"}
    return project


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = at(tmp_path_factory.mktemp("recorded"))
    for name, content in shire.FILES.items():
        project.write(name, content)
    project.lowtide("run t --record --out old").exited(0)
    return project.root


@pytest.fixture
def project(recorded, tmp_path):
    """In another folder than the one where the record was made."""
    shutil.copytree(recorded, tmp_path, dirs_exist_ok=True)
    return at(tmp_path)


def apply(project, changes, seed=""):
    number = str(random.Random(seed).randint(51, 99))
    for name, change in changes.items():
        file = project.root / name
        if change is None:
            file.unlink()
        else:
            project.write(
                name, change(file.read_text() if file.exists() else "").replace("NUMBER", number)
            )


def selected(result):
    return {each["name"] for each in result.run["cases"] if each["outcome"] != "unaffected"}


def reasons(result):
    cases = result.run["cases"]
    return {each["name"]: each["selected_because"] for each in cases if "selected_because" in each}


@pytest.mark.engine
@pytest.mark.parametrize("name", shire.ROUNDS)
def test_each_edit_selects_the_cases_that_it_breaks_and_few_others(project, name):
    for changes, _, _ in shire.ROUNDS[name]:
        apply(project, changes, name)
    # Some cases break only in the process where an earlier case has left a value.
    result = project.lowtide("run t --affected-since old --workers 1").exited(1)
    broken = {each["name"] for each in result.run["cases"] if each["outcome"] == "failed"}
    for _, cases, reason in shire.ROUNDS[name]:
        for each in cases.split():
            assert each in broken
            accepted = [reason] if isinstance(reason, str) else reason
            assert any(text in reasons(result)[each] for text in accepted), each
    assert len(selected(result) - broken) <= 7, reasons(result)


def test_a_change_that_no_rule_claims_selects_everything_and_is_named(project):
    for changes in shire.UNCLAIMED.values():
        apply(project, changes)
    result = project.lowtide("affected old t --out new").exited(0)
    selection = result.run["selection"]
    assert "unaffected" not in result.outcomes
    named = {each["change"] for each in selection["changes"]}
    assert [name for name in shire.UNCLAIMED if name not in named] == []
    assert len(selection["everything"]) < 300


@pytest.mark.engine
@pytest.mark.parametrize("seed", [0])
def test_no_edit_to_a_drawn_country_misses_a_case(tmp_path, seed):
    trials = list(try_edits(tmp_path, seed, 3, wanted=lambda edit: edit.what == "a value"))
    assert [each.missed for each in trials] == [set()] * 3
    assert any(each.changed and each.selected for each in trials)


def test_the_drawn_edits_find_a_rule_that_is_missing(tmp_path):
    (tmp_path / "no_links.py").write_text(
        "from lowtide.selection.state import State\nState.changes = lambda self: []\n"
    )
    trials = try_edits(tmp_path, 0, 20, wanted=lambda e: e.what == "a value", plugins=",no_links")
    assert any(each.missed for each in trials)


def test_the_audit_notices_a_record_that_lacks_a_read(project):
    (file,) = project.root.glob("old/records/*")
    record = Record.from_bytes(file.read_bytes())
    record.head.columns = [name.replace("stamp", "misread") for name in record.head.columns]
    file.write_bytes(record.to_bytes())
    apply(project, shire.parameter("stamp"))
    result = project.lowtide("run t --record --durations old").exited(1)
    broken = {each["id"] for each in result.run["cases"] if each["outcome"] == "failed"}
    assert (len(broken), set(result.run["selection"]["missed"])) == (2, broken)
    assert "would have skipped 2 cases that failed" in result.text


@pytest.mark.engine
def test_what_changes_no_case_selects_nothing(project):
    for name in (
        "shire/parameters/fee.yaml",
        "shire/helpers.py",
        "shire/variables/rent.py",
        "t/a.yaml",
    ):
        apply(project, {name: lambda text: f"# A comment\n\n{text}"})
    for changes in (
        shire.edit("shire/__init__.py", "__version__ = '1'", "__version__ = '2'"),
        shire.edit("shire/variables/salary.py", "label = 'salary'", "label = 'pay'"),
        shire.edit("shire/unused_reform.py", "pass", "self.neutralize_variable('rent')"),
        shire.edit("shire/NOTES.md", "Nothing", "Still nothing"),
        *(shire.gains(name, 2030) for name in ("fee", "grants/a", "stamp", "zones/north")),
    ):
        apply(project, changes)
    project.write("shire/new.py", "print('nothing imports this')")
    project.write("shire/variables/rent.py~", "a backup")
    project.write("shire/other_batch/c.yaml", [case()])
    project.write("shire-2.dist-info/METADATA", "Name: shire\nVersion: 2\n")
    result = project.lowtide("run t --affected-since old").exited(0)
    assert reasons(result) == {}
    assert "passed" not in result.text.lower().replace("passed (exit 0)", "")
    (project.root / "shire/unused_reform.py").unlink()
    project.write("shire/unread.csv", "1")
    with (project.root / "pyproject.toml").open("a") as settings:
        settings.write('affected-ignore = ["*.csv"]\n')
    assert reasons(project.lowtide("run t --affected-since lowtide-results").exited(0)) == {}
    project.lowtide("run t --baseline lowtide-results --out other").refused("only affected cases")


@policyengine_only
@pytest.mark.engine
def test_uprating_carries_a_change_across_dates(project):
    path, uprate = (
        "shire/parameters/uprated.yaml",
        "self.parameters = uprate_parameters(self.parameters)",
    )
    project.write(path, shire.value(10) | {"metadata": {"uprating": "prices"}})
    prices = {f"{year}-01-01": {"value": year - 1999} for year in (2000, 2010, 2019)}
    project.write("shire/parameters/prices.yaml", {"values": prices})
    imported = "from policyengine_core.parameters import uprate_parameters"
    apply(
        project,
        shire.edit("shire/__init__.py", "helpers.patch", f"{imported}; {uprate}; helpers.patch"),
    )
    body = f"return {shire.ONE}parameters(period).uprated"
    project.write("shire/variables/uprated.py", shire.HEAD + shire.variable("uprated", body))
    project.write("t/c.yaml", [case("uprated", output={"uprated": 200})])
    project.lowtide("run t/c.yaml --record --out old").exited(0)
    apply(project, shire.edit("shire/parameters/prices.yaml", "value: 1\n", "value: 2\n"))
    result = project.lowtide("run t/c.yaml --affected-since old").exited(1)
    assert reasons(result) == {"uprated": "parameter uprated"}


PYTHON_TESTS = {
    "t/conftest.py": "import pytest, shire\n"
    "@pytest.fixture(scope='session')\n"
    "def duty(): return shire.CountryTaxBenefitSystem().parameters.duty('2020')\n",
    "t/test_formula.py": "from shire import helpers\n"
    "def test_formula(): assert helpers.halve(4) == 2\n",
    "t/test_import.py": "from shire.helpers import LIMIT\ndef test_import(): assert LIMIT == 40\n",
    "t/test_fixture_1.py": "def test_sets_up(duty): assert duty == 4\n",
    "t/test_fixture_2.py": "def test_reuses(duty): assert duty == 4\n",
    "t/test_notes.py": "def test_notes(): assert 'Nothing' in open('shire/NOTES.md').read()\n",
    "t/test_process.py": "import subprocess\ndef test_process(): subprocess.run(['true'])\n",
    "t/test_spawn.py": "import multiprocessing\n"
    "def test_spawn(): multiprocessing.get_context('spawn').Process(target=print).start()\n",
}


@pytest.mark.engine
@pytest.mark.parametrize("way", ["", "--exact"])
def test_python_tests_are_selected_by_file(project, way):
    for name, content in PYTHON_TESTS.items():
        project.write(name, content)
    command = f"run {' '.join(list(PYTHON_TESTS)[1:])} {way}"
    project.lowtide(f"{command} --record --out old").exited(0)
    project.write("CHANGELOG.md", "A change that no test can see.")
    result = project.lowtide(f"{command} --affected-since old --out old").exited(0)
    assert reasons(result) == dict.fromkeys(
        ["test_process", "test_spawn"], "it starts a subprocess"
    )
    assert (len(result.outcomes), result.outcomes.count("unaffected")) == (7, 5)
    project.write("shire/NOTES.md", "Something else")
    result = project.lowtide(f"{command} --affected-since old").exited(1)
    assert selected(result) == {"test_process", "test_spawn", "test_notes"}
    # A Python test can check anything, such as a comment or the metadata of a dated value.
    apply(project, {"shire/parameters/spare.yaml": lambda text: f"# A comment\n{text}"})
    assert "unaffected" not in project.lowtide(f"{command} --affected-since old").outcomes


LEFT_BY_PYTHON_TESTS = {
    "u/test_1.py": "import shire\nfrom shire.helpers import memo\n"
    "def test_fills(): memo('duty', lambda: shire.CountryTaxBenefitSystem().parameters.duty(2020))",
    "u/test_2.py": "from shire.helpers import ROOT, memo\n"
    "def test_writes(): (ROOT / 'docs/left.txt').write_text(str(memo('duty', lambda: 4)))\n",
    "u/z.yaml": [case(name, output={name: 4}) for name in ("in_memory", "in_a_file")],
    "docs/left.txt": "4",
    "shire/variables/left.py": f"{shire.HEAD}from shire.helpers import ROOT, memo\n"
    + shire.variable("in_memory", f"return {shire.ONE}memo('other', lambda: 4)")
    + shire.variable("in_a_file", f"return {shire.ONE}int((ROOT / 'docs/left.txt').read_text())"),
}


@pytest.mark.parametrize(("order", "also"), [("reform", set()), ("file", {"in_memory"})])
def test_what_a_python_test_leaves_reaches_a_yaml_case_only_if_it_can(project, order, also):
    for name, content in LEFT_BY_PYTHON_TESTS.items():
        project.write(name, content)
    project.lowtide(f"run u --order {order} --workers 1 --record --out old").exited(0)
    apply(project, shire.parameter("duty"))
    result = project.lowtide(f"run u --order {order} --affected-since old")
    assert selected(result) == {"test_fills", "test_writes", "in_a_file", *also}


def test_resume_finishes_a_killed_run_of_the_affected_cases(project):
    waits = (
        "while __import__('os').path.exists('docs/hold'): open('docs/held', 'w').close()\n        "
    )
    apply(project, shire.edit("shire/variables/net.py", "return person(", waits + "return person("))
    apply(project, shire.edit("shire/variables/rent.py", "share", "share * 1"))
    hold = project.write("docs/hold", "")
    with project.start("lowtide run t --affected-since old --out old") as running:
        wait_until((project.root / "docs/held").exists)
        running.kill()
    hold.unlink()
    result = project.lowtide("run --resume --out old").exited(0)
    assert selected(result) - {"total"} == {"rent", "net", "reformed"}
    apply(project, shire.parameter("stamp"))
    assert selected(project.lowtide("run t --affected-since old").exited(1)) == {"raw"}


def test_a_record_of_version_1_opens_and_selects_everything(project):
    stored = REPOSITORY / "tests/released/format-1-record"
    (file,) = stored.glob("records/*")
    record = Record.from_bytes(file.read_bytes())
    rows = [{record.head.columns[n] for n in np.flatnonzero(flags)} for flags in record.rows()]
    assert [each.id for each in record.head.cases] == ["a.yaml::0", "a.yaml::1"]
    assert {"formula tax", "parameter tax.rate"} <= rows[-2]
    result = project.lowtide(f"run t --affected-since {stored}").exited(0)
    assert (set(result.outcomes), "has version 1" in result.text) == ({"passed"}, True)


@pytest.mark.parametrize(
    ("code", "reads"),
    [
        ("globals()[name] = 1", False),
        ("globals()[a] = globals()[b] = 1", False),
        ("globals()[a] = globals()[b]", True),
        ("globals()[name] += 1", True),
        ("globals()[name].rate = 1", True),
        ("globals()[a][b] = 1", True),
        ("get = globals; globals()[name] = get()", True),
        ("globals()[name] = eval(text)", True),
    ],
)
def test_to_set_a_global_by_its_name_is_to_read_no_other(tmp_path, code, reads):
    (file := tmp_path / "a.py").write_text(code)
    assert Outline(str(file)).pieces["<module>"].reads_any_global == reads


def test_a_loop_that_makes_globals_depends_on_the_others_only_if_it_can_read_them(project):
    makes = "OTHER = 1\nfor name in 'ab':\n    globals()[name] = 1\n"
    for loop, is_everything in ((makes, False), (makes.replace("] =", "] = globals() and"), True)):
        project.write("shire/variables/made.py", loop)
        project.lowtide("run t/a.yaml --record --out old").exited(0)
        apply(project, shire.edit("shire/variables/made.py", "OTHER = 1", "OTHER = 2"))
        result = project.lowtide("run t/a.yaml --affected-since old").exited(0)
        assert bool(result.run["selection"]["everything"]) == is_everything


@slow_on_policyengine
@pytest.mark.engine
def test_a_logger_that_is_named_after_a_variables_module_selects_nothing(project):
    formula = shire.variable("logs", f"log.debug(NAMES)\nreturn {shire.ONE}10")
    logger = "import logging\nlog, NAMES = logging.getLogger(__name__), [__name__]\n"
    project.write("shire/variables/logs.py", shire.HEAD + logger + formula)
    project.write("u/a.yaml", [case("logs", output={"logs": 10})])
    project.lowtide("run u --record --out old").exited(0)
    assert reasons(project.lowtide("run u --affected-since old").exited(0)) == {}


@slow_on_policyengine
@pytest.mark.engine
def test_a_module_that_loads_again_for_a_new_system_leaves_nothing_for_other_cases(project):
    table = "STEPS = tuple(sum(n for n in range(m)) for m in sorted([5, 1], key=lambda m: m))\n"
    formula = shire.variable("steps", f"return {shire.ONE}STEPS[1]")
    project.write("shire/variables/steps.py", shire.HEAD + table + formula)
    project.write("u/a.yaml", [case("steps", output={"steps": 10})])
    project.write("u/test_b.py", "import shire\ndef test_b(): shire.CountryTaxBenefitSystem()\n")
    project.lowtide("run u --record --out old").exited(0)
    apply(project, shire.parameter("duty"))
    assert selected(project.lowtide("run u --affected-since old").exited(0)) == {"test_b"}


def test_the_first_case_inside_a_package_depends_only_on_what_pytest_looks_for_there(project):
    project.write("shire/tests/a.yaml", [case("first", output={"salary": 1000})])
    project.lowtide("run shire/tests --record --out old").exited(0)
    apply(project, shire.edit("shire/helpers.py", "FLOOR = 3", "FLOOR = 4"))
    assert reasons(project.lowtide("run shire/tests --affected-since old").exited(0)) == {}
    apply(project, {"shire/__init__.py": lambda text: f"{text}\ndef setup_module(): 1 / 0\n"})
    result = project.lowtide("run shire/tests --affected-since old").exited(1)
    assert "shire/__init__.py" in reasons(result)["first"]


def test_a_conftest_that_keeps_the_systems_address_selects_nothing(project):
    project.write(
        "t/conftest.py",
        "import sys\nOWNERS = {n.partition('_')[0] for n in sys.modules if n[0].isdigit()}\n"
        "def pytest_runtest_setup(item): assert OWNERS\n",
    )
    project.lowtide("run t --record --out old").exited(0)
    assert selected(project.lowtide("run t --affected-since old").exited(0)) == set()


def test_runs_chain_and_keep_what_failed(project):
    project.write("t/test_c.py", "def test_c(): pass\n")
    project.write("t/b.yaml", [case("new", output={"net": 0}), *shire.FILES["t/b.yaml"]])
    apply(project, shire.edit("shire/variables/helped.py", "halve(", "1 * halve("))
    first = project.lowtide("run t --affected-since old").exited(1)
    assert reasons(first) == {
        "helped": "formula helped",
        "new": "new or edited",
        "test_c": "new or edited",
    }
    apply(project, shire.parameter("stamp"))
    second = project.lowtide("run t --affected-since lowtide-results").exited(1)
    assert selected(second) == {"raw", "new", "test_c"}


@pytest.mark.engine
@slow_on_policyengine
def test_a_case_that_changed_a_shared_system_runs_unless_it_only_made_an_alias(project):
    spare = "person.simulation.tax_benefit_system.parameters.spare"
    body = f"{spare}.update(period='year:2000:50', value=2)\nreturn {shire.ONE}0"
    bodies = {
        "aliases": f"parameters(period).rent.part = parameters(period).tithe\nreturn {shire.ONE}0",
        "hides": f"parameters(period).grants.a = 5\nreturn {shire.ONE}0",
        "edits": body,
    }
    for name, body in bodies.items():
        project.write(f"shire/variables/{name}.py", shire.HEAD + shire.variable(name, body))
    lists = f"len(person.simulation.tax_benefit_system.variables)\nreturn {shire.ONE}0"
    project.write("shire/variables/lists.py", shire.HEAD + shire.variable("lists", lists))
    project.write("t/z.yaml", [case(name, output={name: 0}) for name in ("lists", *bodies)])
    # On older engines a worker's first case leaves a copy of Shire's own node type for the others.
    cases = project.lowtide("run t/z.yaml --workers 1 --record --out old").exited(0).run["cases"]
    assert {each["name"] for each in cases if "changed_shared" in each} == set(bodies)
    result = project.lowtide("run t/z.yaml --workers 1 --affected-since old").exited(0)
    assert reasons(result) == dict.fromkeys(["hides", "edits"], "changed a shared system")
    apply(project, shire.parameter("tithe"))
    chosen = selected(project.lowtide("run t/z.yaml --affected-since old"))
    assert chosen & {"aliases", "lists"} == {"aliases"}


@slow_on_policyengine
@pytest.mark.engine
def test_a_clone_method_that_lists_the_variables_does_not_tie_every_case_to_them(project):
    method = "    def clone(self):\n        list(self.variables)\n        return super().clone()\n"
    apply(project, shire.edit("shire/__init__.py", "    def earlier(", method + "    def earlier("))
    project.lowtide("run t --record --out old").exited(0)
    project.write("shire/variables/added.py", shire.HEAD + shire.variable("added"))
    result = project.lowtide("run t --affected-since old").exited(0)
    assert not result.run["selection"]["everything"]
    assert "rent" not in selected(result)


def test_affected_says_why_and_what_no_case_reads_and_runs_nothing(project):
    apply(project, shire.parameter("rent/share") | shire.parameter("spare"))
    apply(project, shire.edit("shire/variables/unread.py", "+ 1", "+ 2"))
    text = project.lowtide("affected old t").exited(0).text
    assert "t/a.yaml:1 rent: parameter rent.share" in text
    unread = text.partition("read by no case")[2].partition("Cases that would run")[0]
    assert unread.split()[-4:] == ["formula", "unread", "parameter", "spare"]
    assert not (project.root / "lowtide-results").exists()


@policyengine_only
@pytest.mark.engine
def test_a_formula_that_defined_for_kept_from_running_is_no_dependency(project):
    apply(project, shire.edit("shire/variables/gated.py", "+ 1", "+ 2"))
    result = project.lowtide("run t --affected-since old").exited(0)
    assert (selected(result), result.run["selection"]["unread"]) == (set(), ["formula gated"])


@pytest.mark.engine
def test_a_cache_ties_only_the_cases_that_turned_to_its_helper(project):
    apply(project, shire.parameter("tithe"))
    assert selected(project.lowtide("run t --affected-since old").exited(1)) == {"memoised"}


def test_a_label_is_a_dependency_only_where_a_formula_could_read_it(project):
    system = "person.simulation.tax_benefit_system"
    body = f"return {shire.ONE}len({system}.get_variable('salary').label)"
    project.write("shire/variables/worded.py", shire.HEAD + shire.variable("worded", body))
    project.write("t/c.yaml", [case("worded", output={"worded": 6})])
    project.lowtide("run t --record --out old").exited(0)
    apply(project, shire.edit("shire/variables/salary.py", "label", "reference = 'x'\n    label"))
    assert selected(project.lowtide("run t --affected-since old").exited(0)) == set()
    apply(project, shire.edit("shire/variables/salary.py", "'salary'", "'wage'"))
    assert "worded" in selected(project.lowtide("run t --affected-since old").exited(1))


def selected_by_a_new_tithe(project, bodies):
    """Of a case for each of these formulas, which all give 10 until then."""
    for name, body in bodies.items():
        project.write(f"shire/variables/{name}.py", shire.HEAD + shire.variable(name, body))
    project.write("u/a.yaml", [case(name, output={name: 10}) for name in bodies])
    project.lowtide("run u --record --out old --workers 1").exited(0)
    apply(project, shire.parameter("tithe"))
    return selected(project.lowtide("run u --affected-since old").exited(1))


@slow_on_policyengine
@pytest.mark.engine
def test_a_value_that_is_kept_among_the_systems_own_descriptions_ties_its_readers(project):
    attribute = "variable_module_metadata" if IS_POLICYENGINE else "open_api_config"
    kept = f"person.simulation.tax_benefit_system.{attribute}"
    bodies = {
        "keeps": f"{kept}['tithe'] = parameters(period).tithe\nreturn {shire.ONE}10",
        "takes": f"return {shire.ONE}{kept}['tithe']",
    }
    assert "takes" in selected_by_a_new_tithe(project, bodies)


@slow_on_policyengine
@pytest.mark.engine
def test_an_attribute_that_is_set_on_the_shared_tree_ties_only_the_cases_that_get_it(project):
    tree, mark = "person.simulation.tax_benefit_system.parameters", "'_kram'[::-1]"
    bodies = {
        "sets": f"setattr({tree}, {mark}, parameters(period).tithe)\nreturn {shire.ONE}10",
        "gets": f"return {shire.ONE}getattr({tree}, {mark})",
        "lists": f"return {shire.ONE}vars({tree})[{mark}]",
        "ignores": f"return {shire.ONE}10",
    }
    assert selected_by_a_new_tithe(project, bodies) == {"sets", "gets", "lists"}


@slow_on_policyengine
@pytest.mark.engine
def test_building_from_entities_reads_only_the_variables_that_are_given(project):
    situation = {
        "persons": {"a": {"salary": 1000, "allowance": 1}},
        "household": {"members": ["a"]},
    }
    project.write("t/c.yaml", [case("listed", input=situation, output={"rent": 250})])
    project.lowtide("run t/c.yaml --record --out old").exited(0)
    apply(project, shire.edit("shire/variables/zone.py", "Zone.north", "Zone.south"))
    assert selected(project.lowtide("run t/c.yaml --affected-since old").exited(0)) == set()
    apply(project, shire.edit("shire/variables/allowance.py", "Person", "Household"))
    assert selected(project.lowtide("run t/c.yaml --affected-since old").exited(1)) == {"listed"}


@pytest.mark.parametrize("fault", ["holds no record", "is damaged", "has version 3"])
def test_without_a_usable_record_everything_runs(project, fault):
    (file,) = project.root.glob("old/records/*")
    newer = io.BytesIO()
    np.savez(newer, head=np.frombuffer(b'{"version": 3}', np.uint8))
    file.write_bytes(file.read_bytes()[:-200] if "damaged" in fault else newer.getvalue())
    result = project.lowtide(f"run t --affected-since {'nowhere' if 'no' in fault else 'old'}")
    assert (set(result.exited(0).outcomes), fault in result.text) == ({"passed"}, True)


def test_a_country_that_cannot_be_fingerprinted_says_that_it_left_no_record(project):
    odd = "type('Odd', (), {'__repr__': None})()"
    apply(project, shire.edit("shire/views.py", "target, {}", f"target, {{'odd': {odd}}}"))
    text = project.lowtide("run t --record").exited(0).text
    assert "no record was made: the loaded country could not be fingerprinted: TypeError" in text
    assert not (project.root / "lowtide-results/records").exists()


def test_shards_divide_the_selected_work_and_their_records_merge(project):
    apply(project, shire.edit("shire/variables/rent.py", "share", "share * 1"))
    ran = []
    for number in (1, 2):
        shard = project.lowtide(
            f"run t --affected-since old --shard {number}/2 --out shards/{number}"
        )
        ran.append(shard.exited(0).outcomes.count("passed"))
    assert min(ran) >= 1
    merged = project.call("report shards --out merged").exited(0)
    assert (len(merged.outcomes), merged.outcomes.count("passed")) == (
        len(shire.CASES) + 2,
        sum(ran),
    )
    apply(project, shire.parameter("fee"))
    assert selected(project.lowtide("run t --affected-since merged").exited(1)) == {"cached"}
    project.lowtide("run t --shard 2/2 --out shards/2")
    assert "selected different cases" in project.call("report shards --out merged").exited(3).text


def test_a_case_that_stores_the_value_of_the_case_before_still_passes_on_what_it_read(project):
    bodies = {
        "puts_by": f"KEPT[:] = [parameters(period).tithe]\nreturn {shire.ONE}10",
        "takes_out": f"return {shire.ONE}KEPT[0]",
    }
    text = "".join(shire.variable(name, body) for name, body in bodies.items())
    project.write("shire/variables/kept.py", f"{shire.HEAD}KEPT = [0]\n{text}")
    project.write("shire/parameters/tithe.yaml", shire.value(10))
    periods = [("puts_by", "2020-01"), ("puts_by", "2022-01"), ("takes_out", "2020-01")]
    project.write("t/c.yaml", [case(x, period=y, output={x: 10}) for x, y in periods])
    project.lowtide("run t/c.yaml --workers 1 --record --out old").exited(0)
    values = shire.value(10)["values"] | {"2021-01-01": {"value": 11}}
    project.write("shire/parameters/tithe.yaml", {"values": values})
    assert "takes_out" in selected(project.lowtide("run t/c.yaml --workers 1 --affected-since old"))
