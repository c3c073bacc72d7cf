"""`lowtide vectors` names each formula that is right for one household and wrong for many."""

import random
import re
import signal

import pytest

from marsh_files import (
    ZONE,
    add_a_formula_that_edits_tax,
    add_variable,
    marsh,
    marsh_case,
    replace_in,
)
from shire_files import ENGINE, ENUMS, variable
from support import ENGINE_COMMAND, Project, policyengine_only, slow_on_policyengine, wait_until

pytestmark = pytest.mark.engine

HEAD = f"""import datetime
import numpy as np
from {ENGINE}.entities import build_entity
from {ENGINE}.model_api import *
from {ENGINE}.taxbenefitsystems import TaxBenefitSystem
from {ENUMS} import Enum
Person = build_entity('person', 'persons', '', is_person=True)
Household = build_entity('household', 'households', '', roles=[
    {{'key': 'parent', 'plural': 'parents', 'max': 2, 'subroles': ['first', 'second']}},
    {{'key': 'child', 'plural': 'children'}},
])
class Tenure(Enum):
    owner = 'owner'
    tenant = 'tenant'
"""
SYSTEM = """class CountryTaxBenefitSystem(TaxBenefitSystem):
    def __init__(self):
        super().__init__([Person, Household])
        self.add_variables(*Variable.__subclasses__())
        self.load_parameters(__path__[0] + '/parameters')
    def get_package_metadata(self):
        return {'name': 'fen', 'version': '1', 'repository_url': '', 'location': ''}
"""
PAY = "person('pay', period)"
# Each formula with its fault, and corrected.
FAULTS = {
    "uses_any": (f"{PAY} * 0 + np.any({PAY} > 500)", f"1.0 * ({PAY} > 500)"),
    "uses_max": (f"{PAY} * 0 + np.max({PAY})", PAY),
    "uses_sum": (f"{PAY} * 0 + sum({PAY})", PAY),
    "takes_first": (f"{PAY} * 0 + {PAY}[0]", PAY),
    "takes_last": (f"{PAY} * 0 + {PAY}[-1]", PAY),
    "uses_if": (f"{PAY} if {PAY} > 0 else {PAY} * 0", PAY),
    "wrong_entity": (
        f"{PAY} + person.simulation.calculate('rent', period)",
        f"{PAY} + person.household('rent', period)",
    ),
}
RAISING = ("uses_if", "wrong_entity")
SOUND = {
    "downstream": "person('uses_max', period) * 2",
    "rank": f"np.argsort(np.argsort({PAY}))",
    "not_for_couples": "person.filled_array(1 / int(not person.has_role(Household.SECOND).any()))",
    "size": "person.filled_array(1.0)",
    # It would raise if another household were given the default size, and not its formula's.
    "by_size": f"{PAY} + 0 * (1 // int(person('size', period).min()) if {PAY}.any() else 0)",
    "after_rank": "person('rank', period) + 1",
    "drawn": "person.filled_array(int.from_bytes(__import__('os').urandom(3)) / 2**24)",
    "mixed": "person.has_role(Household.SECOND) + 10.0 * (person('town', period) == 'Ely')"
    " + 100 * (person.household('tenure', period) == Tenure.tenant)"
    " + 1000 * (person('born', period) < np.datetime64('1960-01-01'))"
    f" + person.household.sum(person.household.members('pay', period)).max() * 0 + {PAY}",
}
FAMILY = {
    "persons": {
        "child": {"town": "Ely"},
        "bo": {"born": "1950-02-03", "pay": {"2020": 1200}},
        "al": {},
    },
    "household": {"children": ["child"], "parents": ["al", "bo"], "tenure": "tenant"},
}


def write_country(project, *, corrected):
    write_formulas(project, {name: pair[corrected] for name, pair in FAULTS.items()} | SOUND)


def write_formulas(project, formulas):
    classes = [
        variable("pay", set_input="set_input_divide_by_period"),
        variable("rent", entity="Household"),
        variable("town", value_type="str"),
        variable("born", value_type="datetime.date", definition_period="ETERNITY"),
        variable(
            "tenure",
            entity="Household",
            value_type="Enum",
            possible_values="Tenure",
            default_value="Tenure.owner",
        ),
        *(variable(name, f"return {text}") for name, text in formulas.items()),
    ]
    system = SYSTEM.replace(
        "Variable.__subclasses__()",
        "(v for v in Variable.__subclasses__() if v.__module__ == __name__)",
    )
    project.write("fen/__init__.py", HEAD + "".join(classes) + system)
    project.write("fen/parameters/unused.yaml", {"values": {"2000-01-01": {"value": 1}}})


def fen_case(name, given, **output):
    return {"name": name, "period": "2020-01", "input": given, "output": output}


def at(root):
    project = Project(root)
    project.write("pyproject.toml", '[tool.lowtide]\ncountry = "fen"\nvectors-ignore = ["rank"]\n')
    project.env |= {"PYTHONPATH": str(root), "PYTHONDONTWRITEBYTECODE": "1"}
    return project


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    project = at(tmp_path_factory.mktemp("fen"))
    write_country(project, corrected=False)
    for name in (*FAULTS, "downstream"):
        expected = {"uses_any": (0, 1), "downstream": (200, 2000)}.get(name, (100, 1000))
        pairs = zip((100, 1000), expected, strict=True)
        project.write(
            f"t/{name}.yaml",
            [fen_case(f"pay {p}", {"pay": p, "town": "Ely"}, **{name: e}) for p, e in pairs],
        )
    # With no other case in its file, and so only default households for partners.
    project.write("t/uses_any.yaml", [fen_case("pay 1000", {"pay": 1000}, uses_any=1)])
    nameless = [fen_case("", {"pay": p}, uses_sum=p) for p in (0, 9)]
    project.write("t/uses_sum.yaml", nameless)
    sound = [
        fen_case("family", FAMILY, mixed=[110, 1201, 100]),
        fen_case("short", {"town": "Ely"}, mixed=10, after_rank=1),
        fen_case("single", {}, not_for_couples=1),
        fen_case("sized", {"pay": 5, "size": 2}, by_size=5),
        fen_case("drawn", {}, drawn=0.5) | {"absolute_error_margin": 0.5},
        fen_case("given", {"pay": 5, "mixed": 7}, mixed=7),
    ]
    project.write("t/valid.yaml", sound)
    return project, project.call("vectors t --out found").exited(1)


def test_each_fault_is_named_at_its_formula_in_a_suite_that_passes(faulty):
    project, result = faulty
    project.call("run t").exited(0)
    found = {each["name"]: each for each in result.data["findings"]}
    assert {name: each["rule"] for name, each in found.items()} == {
        name: "fails-on-many" if name in RAISING else "depends-on-others" for name in FAULTS
    }
    lines = (project.root / "fen/__init__.py").read_text().splitlines()
    for name, each in found.items():
        assert (each["path"], FAULTS[name][0] in lines[each["line"]]) == ("fen/__init__.py", True)
        example = (result.out / f"examples/{name}.yaml").read_text()
        assert ("pay:" in example, "town:" in example) == (True, False)
    assert re.search("in case 1 of t/uses_sum.yaml, .* case 2 of", found["uses_sum"]["message"])
    assert set(result.outcomes) == {"passed"}
    assert "7 findings. 21 of 21 cases could be checked." in result.text


@slow_on_policyengine
def test_each_example_fails_under_the_engine_and_passes_once_corrected(faulty, tmp_path):
    project, result = faulty
    engine = [*ENGINE_COMMAND, result.out / "examples", "-c", "fen"]
    assert f"= {len(FAULTS)} failed" in project.shell(engine).text

    corrected = at(tmp_path)
    write_country(corrected, corrected=True)
    corrected.call(f"run {result.out}/examples --out examples").exited(0)
    corrected.write(
        "t/odd.yaml", [fen_case("typo", {"pai": 1}, pay=1), fen_case("wrong", {}, pay=1)]
    )
    corrected.write("t/test_never_imported.py", "raise SystemExit")
    again = corrected.call(f"vectors {project.root}/t t").exited(0)
    assert again.data["findings"] == []
    assert "Not checked, because the engine cannot build it (" in again.text
    # Its cases were not judged, so it must never be finished as a run.
    corrected.call("run t --resume").refused("can be resumed")


@slow_on_policyengine
def test_only_a_new_finding_fails_and_shards_merge(faulty):
    project, _ = faulty
    command = "vectors t/uses_max.yaml t/uses_sum.yaml"
    project.call(f"{command} --shard 1/2 --baseline found --out shards/1").exited(0)
    project.call(f"{command} --shard 2/2 --baseline found --out shards/2").exited(0)
    merged = project.call("report shards --out merged").exited(0)
    assert "0 new findings, and 2 that the baseline has" in merged.text
    text = (
        project.call("vectors t/uses_if.yaml t/uses_sum.yaml --baseline merged --out o")
        .exited(1)
        .text
    )
    assert ("fails-on-many: uses_if" in text, "others: uses_sum" in text) == (True, False)
    project.call("vectors t --baseline nowhere").refused("cannot read")


@slow_on_policyengine
def test_cases_share_a_simulation_only_where_no_input_hides_a_fault(tmp_path):
    project = at(tmp_path)
    last_year = "person('pay', period.offset(-1, 'year'))"
    formulas = {
        "counted": f"{PAY} + 0 * open('sizes', 'a').write(f'{{person.count}} ')",
        "late": f"{PAY} + 0 * person('counted', period)",
        "size": f"{SOUND['size']} + 0 * person('counted', period)",
        "by_size": f"0 * person('counted', period) + {SOUND['by_size']}",
        "given": FAULTS["uses_max"][0],
        "after_given": "person('given', period)",
        "unseen": f"np.max({PAY}) + {PAY} * len(person.get_holder('town').get_known_periods())",
        "rare": f"np.where({last_year} == 7, np.max({PAY}), 0)",
    }
    write_formulas(project, formulas)
    outputs = ["counted"] * 5 + ["late"]
    alike = [fen_case(f"{n}", {"pay": n}, **{name: n}) for n, name in enumerate(outputs)]
    project.write("t/alike.yaml", alike)
    project.call("vectors t --workers 1").exited(0)
    sizes = (project.root / "sizes").read_text().split()
    assert (sizes.count("1"), len(sizes)) == (6, 7)

    # The first try raises, as the other households have a size of 0. One more gives them theirs.
    sized = [fen_case(f"{n}", {"pay": n, "size": 2}, by_size=n) for n in range(1, 7)]
    project.write("v/sized.yaml", sized)
    (project.root / "sizes").unlink()
    project.call("vectors v --workers 1").exited(0)
    sizes = (project.root / "sizes").read_text().split()
    assert (sizes.count("1"), len(sizes)) == (6, 9)

    hides = [fen_case(f"{n}", {"pay": n, "given": n}, after_given=n) for n in (1, 2)]
    project.write("u/hidden.yaml", [*hides, fen_case("3", {"pay": 1}, after_given=3)])
    last = fen_case("last", {"pay": {"2019-01": 7, "2020-01": 1}}, rare=1)
    project.write("u/rare.yaml", [fen_case(f"{n}", {"pay": n}, rare=0) for n in (8, 9)] + [last])
    project.write("u/unseen.yaml", [fen_case("1", {"pay": 1, "town": "Ely"}, unseen=2)])
    result = project.call("vectors u --workers 1").exited(1)
    assert {each["name"] for each in result.data["findings"]} == {"given", "rare", "unseen"}
    assert "town:" in (result.out / "examples/unseen.yaml").read_text()


@slow_on_policyengine
def test_a_formula_that_raises_hides_no_other_fault_and_is_not_counted_as_a_check(tmp_path):
    project = at(tmp_path)
    both = "person('uses_if', period) + person('uses_max', period)"
    formulas = {name: FAULTS[name][0] for name in ("uses_if", "uses_max")} | {"both": both}
    # Nothing is stored for it, so there is no value to give as an input.
    formulas["scalar"] = f"person.filled_array(float({PAY}.item()))"
    formulas["forgets"] = (
        "[person('scalar', period), person.simulation.delete_arrays('scalar', period)][0]"
    )
    write_formulas(project, formulas)
    project.write("t/both.yaml", [fen_case(f"{n}", {"pay": n}, both=2 * n) for n in (1, 2)])
    project.write("t/forgets.yaml", [fen_case("1", {"pay": 1}, forgets=1)])
    result = project.call("vectors t").exited(1)
    assert {each["name"] for each in result.data["findings"]} == {"uses_if", "uses_max", "scalar"}
    assert "2 of 3 cases could be checked" in result.text
    assert "because scalar raises an error for many households" in result.text


@slow_on_policyengine
@pytest.mark.parametrize(("command", "resumes"), [("run", True), ("vectors", False)])
def test_an_interrupted_command_offers_resume_only_if_it_would_work(tmp_path, command, resumes):
    project = at(tmp_path)
    write_formulas(project, {"waits": "[open('waiting', 'w'), __import__('time').sleep(100)]"})
    project.write("t/a.yaml", [fen_case(f"{n}", {"pay": n}, waits=0) for n in (1, 2)])
    process = project.start(f"lowtide {command} t --workers 1")
    wait_until((project.root / "waiting").exists)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=30)
    summary = (project.root / "lowtide-results/summary.md").read_text()
    assert "did not run" in summary
    assert ("--resume" in summary) == resumes


@policyengine_only
def test_a_value_that_the_country_stores_under_another_branch_is_no_input(tmp_path):
    project = at(tmp_path)
    write_formulas(project, {"net": PAY})
    file = project.root / "fen/__init__.py"
    stores = "lambda holder, period, array: holder._set(period, array, 'aside')"
    file.write_text(file.read_text().replace("set_input_divide_by_period", stores))
    project.write("t/a.yaml", [fen_case("aside", {"pay": {"2020": 12}}, net=0)])
    assert project.call("vectors t").exited(0).outcomes == ["passed"]


BRANCHES = """
def in_branch(simulation, name, period, pay):
    branch = simulation.get_branch(name)
    branch.set_input('pay', period, pay)
    return branch
def use_branch(person, period, name):
    pay, top = person('pay', period), person.simulation
    first = top.get_branch(name)
    first.calculate('pay', period)
    if person.count > 1:
        first.calculate('net', period)
    return pay, top
def nested(person, period):
    pay, top = use_branch(person, period, 'inner')
    return in_branch(top, 'outer', period, pay * 0).get_branch('inner').calculate('net', period)
def made_again(person, period):
    pay, top = use_branch(person, period, 'twice')
    del top.branches['twice']
    return in_branch(top, 'twice', period, pay * 0).calculate('net', period)
"""


@policyengine_only
def test_two_branches_with_one_name_are_kept_apart(tmp_path):
    project = at(tmp_path)
    valid = {name: f"{name}(person, period)" for name in ("nested", "made_again")}
    formulas = {f"uses_{name}": text for name, text in valid.items()}
    branch = f"in_branch(person.simulation, 'b', period, {PAY})"
    formulas["spoilt"] = f"{branch}.get_branch('inner').calculate('uses_max', period)"
    write_formulas(project, formulas | {"net": PAY, "uses_max": FAULTS["uses_max"][0]})
    file = project.root / "fen/__init__.py"
    file.write_text(file.read_text() + BRANCHES)
    for name in formulas:
        project.write(f"t/{name}.yaml", [fen_case(name, {"pay": 5}, **{name: 0})])
    result = project.call("vectors t").exited(1)
    assert [each["name"] for each in result.data["findings"]] == ["uses_max"]
    assert "3 of 3 cases could be checked" in result.text


def correct_formula(dice, names, depth=3):
    """Draw an expression that reaches other people only through a person's own household."""
    if not depth:
        return dice.choice(
            [f"person({dice.choice(names)!r}, period)", "person.household('rent', period)"]
        )
    a, b = (correct_formula(dice, names, depth - 1) for _ in range(2))
    return dice.choice(
        [
            f"({a} * 0.37 - {b})",
            f"np.where({a} > {b}, {a}, 1.5)",
            f"np.sqrt(np.abs({a})) / (1 + np.abs({b}))",
            f"np.log1p(np.maximum({a}, 0))",
            f"person.household.sum({a})",
            f"person.household.max({a})",
            f"({a} * person.has_role(Household.CHILD) + person.household.nb_persons())",
        ]
    )


@slow_on_policyengine
def test_a_generated_country_has_no_finding_until_one_formula_is_spoilt(tmp_path):
    project, dice = at(tmp_path), random.Random(1)
    formulas = {}
    for number in range(25):
        formulas[f"v{number}"] = correct_formula(dice, ["pay", *formulas])
    for name in formulas:
        cases = []
        for size in dice.sample(range(1, 5), 2):
            people = {f"p{n}": {"pay": dice.uniform(-1e3, 1e5)} for n in range(size)}
            ids = dice.sample(list(people), size)
            home = {"parents": ids[:2], "children": ids[2:], "rent": dice.randrange(900)}
            cases.append(fen_case(name, {"persons": people, "household": home}, **{name: 0}))
        project.write(f"t/{name}.yaml", cases)

    def findings():
        write_formulas(project, formulas)
        result = project.call("vectors t")
        assert set(result.outcomes) == {"passed"}
        return [each["name"] for each in result.data["findings"]]

    assert findings() == []
    formulas["v9"] += f" + np.mean({PAY})"
    assert findings() == ["v9"]


def test_an_entity_whose_key_is_its_plural_is_checked(tmp_path):
    project = marsh(tmp_path)
    replace_in(project, "marsh/api.py", "'household', 'households'", "'foyers', 'foyers'")
    add_variable(project, "top", f"return {PAY} * 0 + np.max({PAY})")
    project.write("t/a.yaml", [marsh_case(str(pay), {"pay": pay}, top=pay) for pay in (1, 9)])
    result = project.call("vectors t").exited(1)
    assert "1 finding. 2 of 2 cases could be checked." in result.text


@slow_on_policyengine
def test_a_run_that_could_check_nothing_does_not_pass_and_says_why(tmp_path):
    project = marsh(tmp_path)
    project.write("t/a.yaml", [marsh_case("typo", {"pai": 1}, pay=1)])
    result = project.call("vectors t").exited(5)
    assert "Nothing was checked" in result.text
    assert re.search(r"cannot build it \(\w+Error: ", result.text)


# For each type: the variable's attributes, and what it is above and below the threshold.
TYPES = {
    "float": ({}, 1.5, 0.5),
    "int": ({"value_type": "int"}, 3, 2),
    "bool": ({"value_type": "bool"}, True, False),
    "text": ({"value_type": "str"}, "no", "12"),
    "enum": (ZONE, "fen", "town"),
    "date": ({"value_type": "date"}, "2021-02-03", "2020-01-01"),
}


@slow_on_policyengine
def test_the_example_for_each_type_fails_before_the_fix_and_passes_after_it(tmp_path):
    project = marsh(tmp_path)

    def write_formulas(condition):
        for name, (attributes, high, low) in TYPES.items():
            cast = ".astype('datetime64[D]')" if name == "date" else ""
            body = f"return np.where({condition}, {high!r}, {low!r}){cast}"
            add_variable(project, f"a_{name}", body, **attributes)

    write_formulas(f"{PAY} * 0 + np.max({PAY}) > 500")
    for name, (_, high, low) in TYPES.items():
        pairs = ((1000, high), (100, low))
        cases = [marsh_case(name, {"pay": pay}, **{f"a_{name}": x}) for pay, x in pairs]
        project.write(f"t/{name}.yaml", cases)
    assert len(project.call("vectors t --out found").exited(1).data["findings"]) == len(TYPES)
    assert project.call("run found/examples").outcomes == ["failed"] * len(TYPES)
    write_formulas(f"{PAY} > 500")
    assert project.call("run found/examples").outcomes == ["passed"] * len(TYPES)


def test_a_formula_that_edits_another_variables_result_is_named(tmp_path):
    project = marsh(tmp_path)
    add_a_formula_that_edits_tax(project)
    add_variable(project, "copies", "total = person('tax', period) * 1\ntotal += 50\nreturn total")
    add_variable(project, "outer", "return person('gross', period)")
    project.write("t/a.yaml", [marsh_case("a", {"pay": 1000}, copies=150, outer=150)])
    (finding,) = project.call("vectors t").exited(1).data["findings"]
    place = finding["rule"], finding["name"], finding["path"]
    assert place == ("edits-a-result", "gross", "marsh/variables/gross.py")
    assert "tax" in finding["message"]


def test_a_difference_that_starts_as_the_rounding_of_a_scale_is_no_finding(tmp_path):
    project = marsh(tmp_path)
    # Whether numpy's own rounding differs depends on the processor, so this stand-in makes sure.
    unsteady = "dot = np.dot\nnp.dot = lambda a, b: dot(a, b) - 1e-9 * (dot(a, b).size == 1)\n"
    replace_in(project, "marsh/api.py", "FLOOR = 3", unsteady + "FLOOR = 3")
    floored = "np.floor(parameters(period).tax.bands.calc(person('pay', period)))"
    add_variable(project, "floored", f"return {floored}")
    add_variable(project, "wrong", f"return {floored} + person('pay', period).size")
    project.write("t/a.yaml", [marsh_case("a", {"pay": 1000}, floored=9, wrong=10)])
    assert [each["name"] for each in project.call("vectors t").data["findings"]] == ["wrong"]
