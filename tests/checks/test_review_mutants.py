"""`lowtide review` finds the mistakes that no case would notice, and writes the case that would."""

import ast

import pytest
import yaml

from lowtide.checks.review.events import ModelChanges, Reviewed, TriedMutant
from lowtide.checks.review.mistakes import mistakes_in, with_mistake
from lowtide.checks.review.whole import join
from lowtide.checks.review.wording import what_mutants_show
from marsh_files import PAY, add_variable, marsh, marsh_case, replace_in
from shire_files import value
from support import ENGINE_COMMAND, linux_only, policyengine_only

RELIEF = f"""pay = {PAY}
is_poor = pay < parameters(period).aid.limit
return is_poor * parameters(period).aid.scale.calc(pay)"""


@pytest.fixture
def project(tmp_path):
    project = marsh(tmp_path)
    project.write("t/a.yaml", [marsh_case("tax", {"pay": 1000}, tax=100)])
    project.write(".gitignore", "lowtide-results\nshards\n")
    project.commit()
    return project


def add_relief(project):
    add_variable(project, "relief", RELIEF)
    project.write("marsh/parameters/aid/limit.yaml", value(8000))
    scale = [{"threshold": value(x), "rate": value(y)} for x, y in ((0, 0.5), (3000, 0.25))]
    project.write("marsh/parameters/aid/scale.yaml", {"brackets": scale})
    project.write("t/b.yaml", [marsh_case("poor", {"pay": 1000}, relief=500)])
    project.write("t/c.yaml", [marsh_case("rich", {"pay": 9000}, relief=0)])


def outcomes(result):
    return {each["what"]: each["outcome"] for each in result.data["review"]["mutants"]}


def examples(result):
    found = (each for each in result.data["findings"] if each.get("example"))
    return {each["message"].partition(". This")[0]: each["example"] for each in found}


def passes(project, text):
    project.write("example.yaml", text)
    return project.shell([*ENGINE_COMMAND, "example.yaml", "-c", "marsh"]).code == 0


@pytest.mark.engine
@pytest.mark.parametrize("option", ["", "--no-fork"])
def test_a_survivor_gets_a_case_that_the_engine_passes_and_that_fails_on_it(project, option):
    add_relief(project)
    status = project.shell("git status --short").text
    result = project.call(f"review t {option}", GITHUB_ACTIONS="true").exited(0)
    assert outcomes(result) == {
        "`<=` in place of `<`": "survived",
        "dropping `is_poor`": "noticed",
        "dropping `parameters(period).aid.scale.calc(pay)`": "noticed",
        "8,800 in place of 8,000": "survived",
        "0.55 in place of 0.5": "noticed",
        "3,300 in place of 3,000": "survived",
        "0.275 in place of 0.25": "survived",
    }
    assert "Of 7 wrong versions of the change: 3 noticed, 4 survived.\n" in result.text
    assert "::warning file=marsh/variables/relief.py,line=9,title=mutant-survives::" in result.text
    assert (
        "relief.py:9  No case would notice `<=` in place of `<`.\n"
        '  This one would: "poor", with pay 8,000 for 1,000 (examples/relief.yaml)'
    ) in result.text
    assert project.shell("git status --short").text == status
    example = (result.out / "examples/relief.yaml").read_text()
    assert example == examples(result)["No case would notice `<=` in place of `<`"]
    assert yaml.safe_load(example) == [marsh_case("poor, with pay 8,000", {"pay": 8000}, relief=0)]
    if not option:
        assert passes(project, "".join(examples(result).values()))
        # No mutant has reached the record, which still serves to skip every case.
        assert set(project.call("review t").outcomes) == {"unaffected"}
        replace_in(project, "marsh/variables/relief.py", "pay <", "pay <=")
        assert not passes(project, example)


def test_an_unreached_bracket_gets_a_case_and_a_failing_case_notices_nothing(project):
    add_relief(project)
    project.write("t/c.yaml", [marsh_case("wrong", {"pay": 1}, relief=77)])
    result = project.call("review t").exited(1)
    assert "0.275 in place of 0.25" not in outcomes(result)
    assert outcomes(result)["dropping `is_poor`"] == "survived"
    assert "tried on the cases that pass" in result.text
    (unread,) = (x for x in result.data["findings"] if x.get("name") == "aid.scale[1].rate")
    assert unread["rule"] == "value-never-read"
    assert yaml.safe_load(unread["example"])[0]["input"]["pay"] > 3000


def test_a_mutant_survives_only_if_no_shard_notices_it(project):
    add_relief(project)
    for shard in (1, 2, 3):
        project.call(f"review t --shard {shard}/3 --out shards/{shard}").exited(0)
    merged = project.call("report shards").exited(0)
    assert "Of 7 wrong versions of the change: 3 noticed, 4 survived.\n" in merged.text
    assert (merged.out / "examples/relief.yaml").exists()


def test_one_that_a_shard_had_no_time_for_was_not_tried():
    def shard(outcome):
        mutant = TriedMutant("a.py", 1, "a", "dropping `b`", outcome)
        return Reviewed("main", "0", ModelChanges(), mutants=[mutant])

    assert join([shard("survived"), shard("not tried")]).mutants[0].outcome == "not tried"


@linux_only
def test_a_mutant_that_hangs_crashes_or_fills_the_memory_is_noticed(project):
    body = """size, held = 1, []
if size < 1: __import__('time').sleep(600)
if size > 1: __import__('os').abort()
if 1 < size:
    while True: held.append(b'x' * 2**24)
return person('pay', period)"""
    add_variable(project, "risky", body)
    project.write("t/b.yaml", [marsh_case("risky", {"pay": 1}, risky=1)])
    result = project.lowtide("review t --memory 1GiB").exited(0)
    assert [each["outcome"] for each in result.data["review"]["mutants"]] == ["noticed"] * 3


@pytest.mark.engine
@pytest.mark.parametrize("option", ["", "--no-fork"])
def test_a_mutant_behind_a_memo_or_an_edited_array_is_run_and_not_screened_out(project, option):
    helper = """@__import__('functools').cache
def share(): return 3 - 1
KEPT = {}
def factor():
    if not KEPT:
        KEPT['factor'] = 7 + 2
    return KEPT['factor']
FLOOR ="""
    replace_in(project, "marsh/api.py", "FLOOR =", helper)
    add_variable(project, "shared", f"return share() * {PAY}")
    add_variable(project, "grows", "total = person('tax', period)\ntotal += 5\nreturn total")
    add_variable(project, "kept", "return person.filled_array(factor())")
    project.write("t/b.yaml", [marsh_case("all", {"pay": 10}, shared=20, grows=6, kept=9)])
    found = outcomes(project.call(f"review t --workers 1 {option}").exited(0))
    assert {"dropping `1`", "dropping `2`", "dropping `5`"} <= found.keys()
    assert [what for what in found if found[what] != "noticed"] == []


def test_unchanged_files_are_tried_on_request_and_time_is_a_limit(project):
    assert outcomes(project.call("review t").exited(0)) == {}
    asked = "review t --mutate marsh/variables/tax marsh/parameters/tax/rate.yaml"
    assert outcomes(project.call(asked).exited(0))["0.11 in place of 0.1"] == "noticed"
    late = project.call(f"{asked} --mutation-time 0.000001").exited(0)
    assert "0 noticed, 0 survived, 3 not tried in the time" in late.text
    project.call(f"{asked} --mutation-time 0").refused("--mutate")
    project.call("review t --mutate nowhere").refused("no such file")
    project.call("review t --mutate t").refused("no file of the model")


@policyengine_only
@pytest.mark.engine
def test_an_entry_of_adds_and_defined_for_are_dropped(project):
    add_variable(project, "sums", adds="['tax', 'prize']", defined_for="'is_rich'")
    project.write("t/b.yaml", [marsh_case("sums", {"pay": 1000}, sums=100)])
    result = project.call("review t").exited(0)
    assert outcomes(result)["dropping `tax` from `adds`"] == "noticed"
    assert set(examples(result)) == {
        "No case would notice dropping `prize` from `adds`",
        "No case would notice dropping `defined_for`",
    }


@policyengine_only
@pytest.mark.engine
def test_a_state_and_a_variable_that_is_only_given_get_no_mutant(project):
    add_variable(project, "TX", value_type="bool", default_value=True)
    add_variable(project, "texan", adds="['tax']", defined_for="'TX'")
    add_variable(project, "stated", adds="['tax']", defined_for="'is_rich'")
    project.write("t/b.yaml", [marsh_case("b", {"pay": 1000, "stated": 1}, texan=100, stated=1)])
    assert outcomes(project.call("review t").exited(0)) == {"dropping `tax` from `adds`": "noticed"}


def test_an_entry_of_a_list_in_a_module_or_a_parameter_is_dropped(project):
    replace_in(project, "marsh/api.py", "FLOOR =", "PARTS = ['tax', 'prize']\nFLOOR =")
    project.write("marsh/parameters/parts.yaml", value(["toll", "bonus"]))
    add_variable(project, "first", "return sum(person(name, period) for name in PARTS)")
    add_variable(
        project, "second", "return sum(person(x, period) for x in parameters(period).parts)"
    )
    project.write("t/b.yaml", [marsh_case("lists", {"pay": 1000}, first=100, second=10)])
    result = project.call("review t").exited(0)
    assert set(examples(result)) == {
        f"No case would notice dropping `{x}`" for x in ("prize", "bonus")
    }
    assert list(outcomes(result).values()).count("noticed") == 2


def mutated(new, old=None):
    def parsed(body):
        return ast.parse(f"def f():\n    {body}\n").body[0]

    lines = f"def f():\n    {new}\n".encode().splitlines(keepends=True)
    found = mistakes_in(parsed(new), old and parsed(old), range(9))
    texts = (with_mistake(lines, parsed(new), each) for each in found)
    return {"; ".join(map(ast.unparse, ast.parse(text).body[0].body)) for text in texts}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("'é' >= b", {"'é' > b"}),
        ("a & b", {"a", "b", "a | b"}),
        ("a - b", {"a", "a + b"}),
        ("max_(a, 0)", {"a", "min_(a, 0)"}),
        ("where(a, b, c)", {"where(a, c, b)"}),
        ("np.ceil(a)", {"np.floor(a)"}),
        ("unit.any(a)", {"unit.all(a)"}),
        ("add(['a', 'b'])", {"add(['a'])", "add(['b'])"}),
    ],
)
def test_each_kind_of_mistake(line, expected):
    assert mutated(f"return {line}") == {f"return {each}" for each in expected}


def test_only_what_changed_and_its_direct_uses_get_mistakes():
    rest = "z = c < d; return x < z"
    assert mutated(f"x = f(b); {rest}", f"x = f(a); {rest}") == {
        f"x = f(a); {rest}",
        "x = f(b); z = c < d; return x <= z",
    }


@pytest.mark.parametrize(("is_searched", "words"), [(True, "harmless"), (False, "time ran out")])
def test_a_survivor_is_called_perhaps_harmless_only_after_a_whole_search(is_searched, words):
    mutant = TriedMutant("a.py", 1, "a", "", "survived", was_searched_fully=is_searched)
    assert words in what_mutants_show(Reviewed("main", "", ModelChanges(), mutants=[mutant]))


def test_an_input_of_an_entity_that_shares_its_name_with_a_variable_keeps_its_own_name(project):
    add_variable(project, "household", value_type="int")
    project.commit()
    add_variable(project, "rent", entity="Household")
    add_variable(project, "is_dear", "return person.household('rent', period) > 500")
    given = {"persons": {"ann": {}}, "household": {"members": ["ann"], "rent": 100}}
    project.write("t/b.yaml", [marsh_case("cheap", given, is_dear=0)])
    assert "with rent 500 for 100" in project.call("review t").exited(0).text
