"""Each shortcut in the engine gives what the engine's own function gives."""

import copy
import functools
import gc
import operator
import random
import weakref

import numpy as np
import pytest

from lowtide.core.engines import load_engine
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shortcuts import (
    FROM_THE_CACHE,
    IN_CASES,
    WHILE_LOADING_FROM_THE_CACHE,
    Shortcuts,
    periods,
)
from lowtide.core.engines.shortcuts.cached import Uprating
from lowtide.core.engines.shortcuts.cloning import Cloning
from lowtide.core.engines.shortcuts.lookups import EnumDecoding, TableIndexing
from lowtide.core.engines.shortcuts.periods import PeriodArithmetic
from lowtide.core.engines.shortcuts.randomness import RandomnessSearch
from lowtide.core.engines.shortcuts.registering import LateRegistering
from lowtide.core.engines.shortcuts.shortcut import outcome_of
from lowtide.core.engines.shortcuts.store import Store
from lowtide.core.engines.shortcuts.trees_by_date import TreesByDate
from support import ENGINE, policyengine_only

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def engine():
    return load_engine(ENGINE)


def turned_on(kind, engine):
    if not kind.suits(engine):
        pytest.skip(f"this engine needs no shortcut for {kind.subject}")
    patches = Patches()
    kind(engine, Store()).apply(patches)
    return patches


def assert_agrees(kind, engine, calls):
    with turned_on(kind, engine):
        found = [outcome_of(call) for call in calls * 2]
    expected = [outcome_of(call) for call in calls]
    assert found == expected * 2
    assert any(not each.startswith("raised") for each in expected)


def history(chance, values=(None, 0, 1, 2.5, 40)):
    years = chance.sample(range(2000, 2010), chance.randint(1, 3))
    return {f"{year}-01-01": {"value": chance.choice(values)} for year in years}


def random_tree(chance, depth=3):
    if depth == 0 or chance.random() < 0.3:
        if chance.random() < 0.7:
            return {"values": history(chance, (None, 1, 2.5, True, [1, 2]))}
        key = chance.choice(["rate", "amount"])
        count = chance.randint(1, 3)
        return {
            "brackets": [{"threshold": history(chance), key: history(chance)} for _ in range(count)]
        }
    return {name: random_tree(chance, depth - 1) for name in chance.sample("abcde", 3)}


def small_tree(engine):
    bracket = {"threshold": {"2000-01-01": {"value": 0}}, "rate": {"2000-01-01": {"value": 0.1}}}
    tax = {"cap": {"values": {"2000-01-01": {"value": 5}}}, "scale": {"brackets": [bracket]}}
    return engine.node_type("", data={"tax": tax, "spare": copy.deepcopy(tax)})


def warm_up(tree):
    for year in range(2001, 2005):
        tree(f"{year}-01-01")


def test_every_shortcut_that_suits_the_installed_engine_passes_its_own_check(engine):
    shortcuts = Shortcuts(engine, (*FROM_THE_CACHE, *WHILE_LOADING_FROM_THE_CACHE, *IN_CASES))
    assert shortcuts.notes == []
    assert shortcuts.chosen


def test_a_shortcut_that_disagrees_with_the_engine_turns_itself_off(engine, monkeypatch):
    monkeypatch.setattr(periods, "_by_identity", lambda function: lambda period: "2000")
    shortcuts = Shortcuts(engine, [PeriodArithmetic])
    assert shortcuts.chosen == []
    assert "disagrees" in shortcuts.notes[0]


def test_a_function_that_the_country_has_replaced_is_not_remembered(engine, monkeypatch):
    period = engine.find("periods", "Period")
    offset = period.offset
    monkeypatch.setattr(period, "offset", functools.wraps(offset)(lambda *given: offset(*given)))
    assert "replaced" in Shortcuts(engine, [PeriodArithmetic]).notes[0]


def test_period_arithmetic_agrees_on_random_periods(engine, monkeypatch):
    monkeypatch.setattr(periods, "_MOST_RESULTS", 16)
    chance, module, calls = random.Random(1), engine.find("periods"), []
    for _ in range(200):
        month, day = chance.randint(1, 13), chance.choice([1, 29, 31])
        date = f"{chance.randint(2019, 2021)}-{month:02}-{day:02}"
        prefix, suffix = chance.choice(
            [("", ""), ("month:", ":3"), ("year:", ":2"), ("day:", ":9")]
        )
        text = prefix + date[: chance.choice([4, 7, 10])] + suffix
        calls += [functools.partial(parse, text) for parse in (module.period, module.instant)]
        if outcome_of(calls[-2]).startswith("raised"):
            continue
        period = module.period(text)
        # These equal the period, but their parts have other types.
        twins = [(str(period[0]), *period[1:]), (*period[:2], float(period[2]))]
        for each in (period, *map(module.Period, twins)):
            step = chance.choice([1, 1.0, True, -13, "first-of", "last-of", [1]])
            unit = chance.choice(["day", "month", "year", "moon"])
            calls += [
                functools.partial(operator.methodcaller("offset", step, unit), each),
                functools.partial(operator.methodcaller("offset", 1, unit=unit), each),
                functools.partial(operator.methodcaller("offset", step, unit), each.start),
                functools.partial(operator.methodcaller("get_subperiods", "month"), each),
                functools.partial(str, each),
                functools.partial(getattr, each, chance.choice(periods._OF_A_PERIOD[3:])),
            ]
    assert_agrees(PeriodArithmetic, engine, calls)


def test_each_caller_gets_its_own_list_of_subperiods(engine):
    year = engine.find("periods").period("2020")
    with turned_on(PeriodArithmetic, engine):
        year.get_subperiods("month").clear()
        assert len(year.get_subperiods("month")) == 12


def test_late_nodes_agree_on_random_trees(engine):
    chance, calls = random.Random(2), []
    for _ in range(20):
        tree = engine.node_type("", data={"top": random_tree(chance), "next": random_tree(chance)})
        calls += [functools.partial(tree, f"{year}-06-01") for year in range(1999, 2011)]
    with turned_on(TreesByDate, engine):
        late = [call() for call in calls]
    assert sum(type(each) is not engine.at_instant_type for each in late) == 20 * 10
    assert list(map(repr, late)) == [repr(call()) for call in calls]


EDITS = {
    "an update": lambda tax: tax.cap.update(period="year:2000:50", value=6),
    "a value": lambda tax: setattr(tax.cap.values_list[0], "value", 5.0),
    "a date": lambda tax: setattr(tax.cap.values_list[0], "instant_str", "2040-01-01"),
    "a history": lambda tax: tax.cap.values_list.clear(),
    "another history": lambda tax: setattr(tax.cap, "values_list", []),
    "a child": lambda tax: tax.children.pop("cap"),
    "the order": lambda tax: tax.children.update(cap=tax.children.pop("cap")),
    "a bracket": lambda tax: tax.scale.brackets.clear(),
    "a scale's type": lambda tax: tax.scale.metadata.update(type="single_amount"),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_reaches_later_dates_and_not_those_already_asked_for(engine, edit):
    tree = small_tree(engine)
    before = repr(tree("2020-01-01"))
    with turned_on(TreesByDate, engine):
        warm_up(tree)
        unread = tree("2020-01-01")
        assert type(unread) is not engine.at_instant_type
        edit(tree.tax)
        after = tree("2020-01-01")
        assert repr(unread) == before
    assert repr(after) == repr(tree("2020-01-01")) != before


def test_an_error_in_a_scale_that_nobody_reads_is_still_raised(engine):
    tree = small_tree(engine)
    bracket = tree.spare.scale.brackets[0].clone()
    bracket.threshold.update(period="year:2020:5", value=[10_000])
    tree.spare.scale.brackets.append(bracket)
    with turned_on(TreesByDate, engine):
        warm_up(tree)
        with pytest.raises(TypeError):
            tree("2020-01-01")


def test_a_late_node_can_be_copied_listed_and_edited(engine):
    def uses(tree):
        nodes = [tree("2020-01-01").tax for _ in range(5)]
        nodes[0].cap = 9
        return nodes[0].cap, list(nodes[1]), dir(nodes[2]), repr(vars(nodes[3])), nodes[4].__class__

    tree = small_tree(engine)
    with turned_on(TreesByDate, engine):
        warm_up(tree)
        found = uses(tree)
    assert found == uses(tree)


def test_a_frozen_copy_keeps_no_tree_alive(engine):
    with turned_on(TreesByDate, engine):
        tree = small_tree(engine)
        warm_up(tree)
        reference = weakref.ref(tree)
        del tree
        gc.collect()
        assert reference() is None


def test_the_search_for_randomness_agrees_on_random_formulas(engine):
    names = {"np": np, "dice": random, "draw": np.random.rand, "rate": 0.1}
    words = ["np.random", "dice", "draw", "rate", "np.pi", "rate.draw", "rate.random", "given"]
    chance, calls = random.Random(5), []

    def search(formula):
        return engine.find("variables.formula_randomness")._referenced_randomness(formula)

    for _ in range(100):
        maker = eval(f"lambda given: lambda: ({', '.join(chance.choices(words, k=2))})", names)
        calls.append(functools.partial(search, maker(chance.choice([1, random]))))
    assert_agrees(RandomnessSearch, engine, calls)


def every_entry(tree):
    leaves = (each for each in tree.get_descendants() if hasattr(each, "values_list"))
    return [[(type(entry), vars(entry)) for entry in leaf.values_list] for leaf in leaves]


def test_uprating_agrees_on_random_histories_and_indexes(engine):
    chance, calls = random.Random(6), []

    def uprated(data):
        tree = engine.node_type("", data=copy.deepcopy(data))
        engine.find("parameters.operations.uprate_parameters").uprate_parameters(tree)
        return every_entry(tree)

    def uprating(index):
        rounding = {
            "type": chance.choice(["nearest", "upwards"]),
            "interval": chance.choice([1, 5]),
        }
        more = chance.choice([{"rounding": rounding}, {"start_instant": "2005-01-01"}, {}])
        return chance.choice([index, {"parameter": index} | more])

    for _ in range(60):
        data = {"index": {"values": history(chance, (1, 2, 2.5)) | {"1999-01-01": 1}}}
        for name, indexes in (("a", ["index"]), ("b", ["index", "a"]), ("c", ["index", "b"])):
            metadata = {"uprating": uprating(chance.choice(indexes))}
            data[name] = {"values": history(chance, (1, 1.0, 40)), "metadata": metadata}
        calls.append(functools.partial(uprated, data))
    assert_agrees(Uprating, engine, calls)


def test_a_clone_equals_the_engines_and_shares_nothing_with_its_original(engine):
    chance = random.Random(7)
    trees = [engine.node_type("", data={"top": random_tree(chance)}) for _ in range(10)]
    assert_agrees(Cloning, engine, [lambda x=x: every_entry(x.clone()) for x in trees])
    tree = small_tree(engine)
    tree.tax.cap.metadata["reference"] = [{"title": "An act"}]
    with turned_on(Cloning, engine):
        tree.clone().tax.cap.metadata["reference"][0].clear()
    assert tree.tax.cap.metadata["reference"] == [{"title": "An act"}]


@policyengine_only
def test_decoding_agrees_on_random_codes(engine):
    chance, enums, calls = random.Random(8), engine.find("enums"), []
    kinds = [enums.Enum("Zone", {name: name for name in names}) for names in ("ab", ["a" * 9, "b"])]
    for _ in range(100):
        codes = np.array(chance.choices([0, 0, 1, 1, 2, -1], k=chance.randint(0, 3)), np.int16)
        array = enums.EnumArray(codes, chance.choice(kinds))
        calls += [lambda x=array: x.decode(), lambda x=array: x.decode_to_str()]
    assert_agrees(EnumDecoding, engine, calls)


@policyengine_only
def test_indexing_agrees_on_random_keys_and_each_caller_may_edit_its_result(engine):
    chance, calls = random.Random(9), []

    def picked(node, keys):
        for key in keys:
            node = node[key]
        found = repr(array := getattr(node, "vector", node)), type(node)
        array[:] = 0
        return found

    def table(depth):
        if not depth:
            return {"2000-01-01": chance.randint(1, 3)}
        return {name: table(depth - 1) for name in chance.sample(["1", "2", "True"], 2)}

    for _ in range(40):
        node = engine.node_type("", data=table(2))("2020-01-01")
        for _ in range(10):
            keys = [chance.choices([1, 2, "1", True], k=2) for _ in range(chance.randint(1, 2))]
            keys = [np.array(key, chance.choice([object, None])) for key in keys]
            # Of several missing keys, the engine names any.
            if "NotFound" not in outcome_of(call := functools.partial(picked, node, keys)):
                calls.append(call)
    assert_agrees(TableIndexing, engine, calls)


@policyengine_only
def test_late_registering_serves_axes_and_still_refuses_a_variable_of_an_unknown_entity(engine):
    template = engine.find("country_template")
    axes = [[{"name": "salary", "count": 2, "min": 0, "max": 9, "period": "2020-01"}]]

    def salaries(system):
        builder = engine.find("simulations").SimulationBuilder()
        simulation = builder.build_from_dict(system, {"persons": {"ann": {}}, "axes": axes})
        return list(simulation.get_array("salary", "2020-01")), len(builder.variable_entities)

    sound, broken = (template.CountryTaxBenefitSystem() for _ in range(2))
    broken.variables["age"].entity = engine.find("entities").Entity("firm", "firms", "", "")
    with turned_on(LateRegistering, engine):
        found = salaries(sound), outcome_of(lambda: salaries(broken))
    assert salaries(sound) == ([0, 9], len(sound.variables))
    assert found == (([0, 9], 0), "raised KeyError: 'firm'")
    assert outcome_of(lambda: salaries(broken)) == found[1]
