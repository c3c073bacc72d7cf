"""Lazy parameter copies against the engine's own, over random trees, edits and chains."""

import copy
import itertools

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lowtide.core.engines import load_engine
from lowtide.core.engines.lazy.copies import CheapCopies, UnrecognisedError, describe
from lowtide.core.engines.lazy.nodes import LazyTrees
from lowtide.core.engines.trees import Histories
from support import ENGINE, case, openfisca_only, policyengine_only, reformed

pytestmark = pytest.mark.engine

DATES = ["2000-01-01", "2010-01-01", "2015-06-01"]


def leaves(values):
    dated = st.dictionaries(st.sampled_from(DATES), values.map(lambda v: {"value": v}), min_size=1)
    return dated.map(lambda entries: {"values": entries, "metadata": {"tags": ["t"]}})


numbers = st.integers(0, 9)
brackets = st.fixed_dictionaries({"threshold": leaves(numbers), "rate": leaves(numbers)})
scales = st.lists(brackets, min_size=1, max_size=2).map(lambda each: {"brackets": each})
names = st.sampled_from(["a", "b", "c", "value"])
subtrees = st.recursive(
    leaves(st.lists(st.just("x"), max_size=2) | numbers | st.just([["x"]])) | scales,
    lambda inner: st.dictionaries(names, inner, min_size=1, max_size=3),
    max_leaves=6,
)
trees = st.dictionaries(names, subtrees, min_size=1, max_size=3)

EDITS = ["update", "assign", "pop", "label", "add", "remove", "read", "graft", "by_hand"]
EDITS += ["append", "append_to_what_is_read", "deep_copy"] * 2
edits = st.tuples(st.sampled_from(EDITS), st.lists(st.integers(0, 5), max_size=4), numbers)
steps = st.tuples(st.sampled_from(["own", "modify", "baseline"]), st.lists(edits, max_size=5))
reforms = st.tuples(st.integers(0, 9), st.booleans(), st.lists(steps, max_size=3))


def descend(node, route):
    """Follows the route, or goes on to a leaf if it is None. Fills only what it passes."""
    for turn in itertools.repeat(0) if route is None else route:
        children = list(getattr(node, "children", {}).values()) or getattr(node, "brackets", [])
        if not children:
            break
        node = children[turn % len(children)]
    return node


def read(value):
    if hasattr(type(value), "add_child"):
        return {name: read(value[name]) for name in value}
    return copy.deepcopy(vars(value) if hasattr(value, "thresholds") else value)


def copy_by_hand(node):
    """As policyengine-us does, with `type` and `__dict__` rather than `clone`."""
    twin = object.__new__(type(node))
    twin.__dict__.update(node.__dict__)
    return twin


def edit(tree, kind, route, number, *, is_deep, seen):
    node = descend(tree, route)
    leaf = descend(node, None)
    is_inner = type(node).__name__ == "ParameterNode"
    if kind == "read":
        seen.append([read(node(date)) for date in DATES])
        seen.append(repr(leaf(DATES[1])))
    elif kind == "label":
        node.metadata["label"] = number
    elif kind == "by_hand":
        seen.append(type(copy_by_hand(node).parent).__name__)
        seen.append(repr(copy_by_hand(leaf.values_list[-1])))
    elif kind in ("add", "graft") and is_inner and f"n{number}" not in node.children:
        node.add_child(f"n{number}", (leaf if kind == "add" else node).clone())
    elif kind == "remove" and is_inner and len(node.children) > 1:
        delattr(node, node.children.popitem()[0])
    elif kind == "update":
        leaf.update(period=f"year:{2005 + number}:3", value=number)
    elif kind == "assign":
        leaf.values_list[0].value = number
    elif kind == "pop" and len(leaf.values_list) > 1:
        leaf.values_list.pop()
    elif kind == "deep_copy" and f"old{number}" not in tree.children:
        tree.add_child(f"old{number}", copy.deepcopy(node))
    elif kind.startswith("append"):
        value = leaf.values_list[0].value if kind == "append" else leaf("2020-01-01")
        if isinstance(value, list):
            (value[0] if value and isinstance(value[0], list) else value).append(number)
        if is_deep:
            leaf.metadata.setdefault("tags", []).append(number)


def play(engine, data, chain, *, lazy):
    baseline = engine.load_system("tideland", [], [])
    baseline.parameters = template = engine.node_type("", data=copy.deepcopy(data))
    seen = []
    copies = CheapCopies(engine, baseline) if lazy else None
    if copies:
        baseline.parameters, patches = copies.copy(), copies.on()
    try:
        systems = [baseline.clone()]
        for source, clone_first, reform_steps in chain:
            base = systems[source % len(systems)]
            reform = make_reform(engine, reform_steps, seen)
            systems.append(reform(base.clone() if clone_first else base))
        values = [read(each.get_parameters_at_instant(DATES[2])) for each in systems]
        found = [seen, values, [describe(each.parameters) for each in (baseline.clone(), *systems)]]
    finally:
        if copies:
            patches.undo()
    # The engine's clone shares lists with the template, so it too may have changed.
    return [*found, describe(template)]


def make_reform(engine, reform_steps, seen):
    def apply(self):
        for where, changes in reform_steps:

            def change(tree, changes=changes, where=where):
                for each in changes:
                    edit(tree, *each, is_deep=where == "modify", seen=seen)
                return tree

            if where == "modify":
                self.modify_parameters(change)
            else:
                change(self.parameters if where == "own" else self.baseline.parameters)

    return type("Random", (engine.find("reforms", "Reform"),), {"apply": apply})


@pytest.fixture(scope="module")
def engine():
    return load_engine(ENGINE)


@policyengine_only
@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(data=trees, chain=st.lists(reforms, min_size=1, max_size=4))
@example(
    data={"a": {"b": {"values": {DATES[0]: {"value": ["x"]}}}}},
    chain=[(0, False, [("modify", [("deep_copy", [0], 1), ("append", [0], 2)])])],
)
@example(
    data={"a": {"values": {DATES[0]: {"value": ["x"]}}}},
    chain=[(0, False, [("modify", []), ("baseline", [("append", [0], 2)])])],
)
@example(
    data={"a": {"values": {DATES[0]: {"value": []}}, "metadata": {"tags": ["t"]}}},
    chain=[
        (0, False, [("own", [("pop", [], 0)])]),
        (1, False, [("modify", [])]),
        (2, False, [("modify", [("append", [], 0)])]),
    ],
)
def test_every_tree_equals_the_engines_own(engine, data, chain):
    assert play(engine, data, chain, lazy=True) == play(engine, data, chain, lazy=False)


@policyengine_only
def test_the_comparison_and_the_start_up_check_notice_a_faulty_copy(engine, monkeypatch):
    data = {"a": {"values": {DATES[0]: {"value": ["x"]}}}}
    chain = [(0, False, [("modify", [("append", [0], 1)])])]
    monkeypatch.setattr(
        "lowtide.core.engines.lazy.at_instant.MutableValues.value", lambda self, value: value
    )
    with pytest.raises(UnrecognisedError, match="differ"):
        play(engine, data, chain, lazy=True)
    monkeypatch.setattr(CheapCopies, "_check_against_the_engine", lambda self: None)
    assert play(engine, data, chain, lazy=True) != play(engine, data, chain, lazy=False)


@policyengine_only
def test_what_is_not_used_is_not_copied(engine):
    leaf = {"values": {DATES[0]: {"value": 1}}}
    template = engine.node_type("", data={"used": {"rate": leaf}, "unused": {"rate": leaf}})
    lazy = LazyTrees(engine.find("parameters"))
    tree = copy.deepcopy(lazy.copy_of(template).clone())
    assert tree.used.rate(DATES[1]) == 1
    assert isinstance(tree.unused, engine.node_type)
    assert [lazy.is_lazy(node) for node in (tree.used, tree.used.rate, tree.unused)] == [
        False,
        True,
        True,
    ]


@policyengine_only
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(years=st.lists(st.integers(2001, 2012), min_size=1, max_size=12), in_order=st.booleans())
def test_a_history_is_read_as_the_engine_reads_it(engine, years, in_order):
    template = engine.node_type("", data={"leaf": {"values": {DATES[0]: {"value": 0}}}})
    entry = engine.find("parameters", "ParameterAtInstant")
    template.leaf.values_list = [
        entry("leaf", f"{year}-01-01", data={"value": position})
        for position, year in enumerate(sorted(years, reverse=True) if in_order else years)
    ]
    histories = Histories(template)
    for day in (f"{year}-{end}" for year in range(2000, 2014) for end in ("01-01", "12-31")):
        assert histories.value_at(template.leaf, day) == template.leaf(day)


@policyengine_only
def test_a_node_with_its_own_clone_is_copied_its_own_way(engine):
    class Odd(engine.node_type):
        def clone(self):
            twin = super().clone()
            twin.description = "cloned"
            return twin

    template = engine.node_type("", data={})
    template.add_child("odd", Odd("odd", data={}))
    tree = LazyTrees(engine.find("parameters")).copy_of(template)
    assert (type(tree.odd), tree.odd.description, tree.odd.parent) == (Odd, "cloned", tree)


@policyengine_only
def test_every_report_says_which_copies_were_used(project):
    project.write("a.yaml", [reformed(20), case()])
    for flag, copies in (("", "lazy"), ("--exact", "exact")):
        result = project.lowtide(f"run a.yaml {flag}").exited(0)
        assert result.run["copies"] == copies
        assert f'name="copies" value="{copies}"' in (result.out / "junit.xml").read_text()
        for name in ("summary.md", "report.html"):
            assert f"Reform copies: {copies}" in (result.out / name).read_text()


@policyengine_only
def test_an_engine_that_copies_in_an_unknown_way_gets_exact_copies(project):
    project.write("t/a.yaml", [reformed(20)])
    project.write(
        "t/conftest.py",
        "from policyengine_core.parameters import Parameter\n"
        "clone = Parameter.clone\n"
        "def counting(self):\n"
        "    twin = clone(self)\n"
        "    twin.generation = getattr(self, 'generation', 0) + 1\n"
        "    return twin\n"
        "Parameter.clone = counting\n",
    )
    result = project.lowtide("run t").exited(0)
    assert result.run["copies"] == "exact"
    assert "fell back to exact copies" in result.text


@openfisca_only
def test_openfisca_gets_exact_copies(project):
    project.write("a.yaml", [reformed(20)])
    result = project.lowtide("run a.yaml").exited(0)
    assert result.run["copies"] == "exact"
    assert "copies" not in result.text.replace(str(project.root), "")
