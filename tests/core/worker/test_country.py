"""Each shortcut checks its own precondition, and so gives the verdict of the engine's command."""

import random

import pytest

from marsh_files import marsh, marsh_case, replace_in
from shire_files import variable
from support import (
    COUNTRIES,
    ENGINE,
    ENGINE_COMMAND,
    IS_POLICYENGINE,
    linux_only,
    policyengine_only,
    slow_on_policyengine,
)

pytestmark = pytest.mark.engine

ZERO = "person('pay', period) * 0"
TREE = "person.simulation.tax_benefit_system.parameters"


@pytest.fixture
def project(tmp_path):
    project = marsh(tmp_path)
    if IS_POLICYENGINE:
        append_to(project, "marsh/__init__.py", "system = CountryTaxBenefitSystem()")
    return project


def append_to(project, name, text):
    project.write(name, (project.root / name).read_text() + text + "\n")


def add_formulas(project, heading="", **bodies):
    """Add a variable for each body, all in one file that starts with `heading`."""
    classes = "".join(variable(name, body) for name, body in bodies.items())
    project.write("marsh/variables/added.py", f"from marsh.api import *\n{heading}\n{classes}")


def expecting(**outputs):
    return [marsh_case(name, {"pay": 1000}, **{name: value}) for name, value in outputs.items()]


def under_the_engine(project):
    return project.shell([*ENGINE_COMMAND, "t", "-c", "marsh"])


def manifest_of(result):
    (manifest,) = result.events("manifest")
    return manifest


@policyengine_only
@pytest.mark.parametrize("way", ["", "--record"])
def test_a_build_that_only_fills_a_cache_is_made_once(project, way):
    append_to(
        project, "marsh/api.py", "import functools\n@functools.cache\ndef table(): return [1]"
    )
    add_formulas(project, "table()", zero=f"return {ZERO}")
    project.write("t/a.yaml", expecting(zero=0))
    assert manifest_of(project.call(f"run t {way}").exited(0))["loaded_once"]


@policyengine_only
@pytest.mark.parametrize("start", ["['pay']", "[]"])
def test_a_build_that_changes_a_modules_list_is_made_twice(project, start):
    project.write("marsh/lists.py", f"SOURCES = {start}\n")
    heading = "from marsh.lists import SOURCES\nSOURCES += ['levy']"
    add_formulas(project, heading, levies=f"return {ZERO} + SOURCES.count('levy')")
    project.write("t/a.yaml", expecting(levies=1))
    under_the_engine(project).exited(1)
    assert "building it changed marsh.lists.SOURCES" in project.call("run t").exited(1).text


@policyengine_only
def test_a_build_that_only_initialises_a_cache_is_made_once(project):
    append_to(project, "marsh/api.py", "KEPT = None")
    add_formulas(project, "import marsh.api\nmarsh.api.KEPT = {'a': 1}")
    project.write("t/a.yaml", expecting(tax=100))
    assert manifest_of(project.call("run t").exited(0))["loaded_once"]


@policyengine_only
def test_a_parameter_that_is_kept_in_a_list_can_be_edited_as_under_the_engine(project):
    append_to(project, "marsh/__init__.py", "HELD = [system.parameters.tax.rate]")
    edit = "import marsh\nmarsh.HELD[0].update(period='year:2000:50', value=0.9)"
    add_formulas(project, edits=f"{edit}\nreturn person('tax', period)")
    project.write("t/a.yaml", expecting(edits=100))
    assert "keeps a part of the parameter tree" in project.call("run t").exited(0).text


@policyengine_only
def test_a_global_that_holds_the_whole_tree_is_no_changed_value(project):
    append_to(project, "marsh/__init__.py", "parameters = system.parameters")
    project.write("t/a.yaml", expecting(tax=100))
    assert manifest_of(project.call("run t").exited(0))["loaded_once"]


def test_what_a_recording_patches_on_the_countrys_class_is_no_changed_value(project):
    replace_in(project, "marsh/__init__.py", "    def __init__", PATCHED + "    def __init__")
    project.write("t/a.yaml", expecting(tax=100))
    assert "changed_shared" not in project.call("run t --record").exited(0).run["cases"][0]


PATCHED = """    open_api_config = 'a file'
    def clone(self):
        return super().clone()
"""
SHARED = """import collections, functools, types
SOURCES, RATES, ZONES, LOG, COUNT = ['pay'], {'a': 1}, {'fen'}, [], 0
NESTED, ARRAY, SPACE = {'a': ([1],)}, np.ones(3), types.SimpleNamespace(a=1)
MEMO, TABLE, SEEN, LOADED = {}, None, set(), []
IS_LOADED, CALLS, TALLY, HISTORY, BUILT, STEP = False, 0, {'a': 0}, {'a': [0]}, {}, 0
class Rules: limit = 1
class Counter:
    def __init__(self): self.count = 0
    def step(self): self.count += 1
COUNTER = Counter()
def remember(value, so_far=[0]):
    so_far.append(value)
def built(): return BUILT.setdefault('a', np.ones(2))
@functools.lru_cache(maxsize=4)
def cached(): return np.ones(2)
def reads_them():
    return SOURCES, RATES, ZONES, LOG, NESTED, ARRAY, SPACE.a, Rules.limit, LOADED, cached()
"""
CHANGES = {
    "appends": ("SOURCES.append('rent')", "marsh.api.SOURCES"),
    "edits_a_key": ("RATES['a'] = 2", "marsh.api.RATES"),
    "removes_a_member": ("ZONES.discard('fen')", "marsh.api.ZONES"),
    "grows": ("LOG.append(1)", "marsh.api.LOG"),
    "goes_deep": ("NESTED['a'][0].pop()", "marsh.api.NESTED['a'][0]"),
    "edits_an_array": ("ARRAY[0] = 5", "marsh.api.ARRAY"),
    "edits_an_object": ("SPACE.a = 2", "marsh.api.SPACE.a"),
    "edits_a_class": ("Rules.limit = 2", "marsh.api.Rules.limit"),
    "edits_a_memos_value": ("built()[0] += 1", "marsh.api.BUILT['a']"),
    "edits_a_cached_result": ("table = cached()\ntable *= 2", "marsh.api.cached()"),
    "depends_on_its_count": (
        f"global STEP\nSTEP += 1\nreturn {ZERO} + STEP - 1",
        "marsh.variables.added.STEP",
    ),
    "edits_a_rate": (f"{TREE}.tax.rate.update(period='year:2000:50', value=0.5)", "tax.rate"),
    "edits_a_scale": ("parameters(period).tax.bands.rates[0] += 1", "tax.bands"),
}
HARMLESS = {
    "memoises": "MEMO[str(period)] = 1",
    "loads": "global TABLE\nTABLE = {'a': 1}",
    "notes": "SEEN.add(1)",
    "fills_a_list": "if not LOADED: LOADED.extend([1, 2])",
    "adds_a_name": "Rules.extra = 1",
    "adds_a_key": "RATES['b'] = 2",
    "sets_a_flag": "global IS_LOADED\nif not IS_LOADED: IS_LOADED = True",
    "counts": "global CALLS\nCALLS += 1",
    "tallies": "TALLY['a'] += 1",
    "keeps_a_history": "earlier = HISTORY['a']\nearlier.append(1)",
    "counts_in_an_object": "COUNTER.step()",
    "edits_its_default": "remember(1)",
    "edits_a_copy": "parameters(period).tax.bands.copy().rates[0] += 1",
}


def with_shared_values(project, bodies):
    append_to(project, "marsh/api.py", SHARED)
    add_formulas(project, **{name: f"{body}\nreturn {ZERO}" for name, body in bodies.items()})
    project.write("t/a.yaml", expecting(**dict.fromkeys(bodies, 0)))


@pytest.mark.parametrize("way", ["", "--record"])
def test_each_kind_of_change_to_a_shared_value_fails_the_run_and_no_cache_does(project, way):
    with_shared_values(project, HARMLESS | {name: body for name, (body, _) in CHANGES.items()})
    result = project.call(f"run t --workers 1 {way}").exited(1)
    assert set(result.outcomes) == {"passed"}
    found = {each["name"]: each.get("changed_shared") for each in result.run["cases"]}
    assert found == dict.fromkeys(HARMLESS) | {name: [what] for name, (_, what) in CHANGES.items()}
    assert "added.py:117 changed the shared marsh.api.SOURCES" in result.text
    assert "SOURCES.append('rent')\n    Before: [pay]\n    After:  [pay, rent]" in result.text


def test_a_run_that_changes_only_private_state_passes(project):
    with_shared_values(project, HARMLESS)
    assert "changed" not in project.call("run t").exited(0).text


@pytest.mark.parametrize("way", ["", "--no-fork"])
def test_a_memo_does_not_carry_a_reforms_parameter_to_a_plain_case(project, way):
    heading = "RATES = {}"
    memo = f"return {ZERO} + 1000 * RATES.setdefault('a', parameters(period).tax.rate)"
    add_formulas(project, heading, rate=f"import marsh.late\nmarsh.api.REGISTRY['late']\n{memo}")
    append_to(project, "marsh/api.py", "REGISTRY = {'first': 1}")
    project.write("marsh/late.py", "import marsh.api\nmarsh.api.REGISTRY['late'] = 1")
    reformed = marsh_case("b", {"pay": 1}, rate=200) | {"reforms": "tideland.reforms.rate_20"}
    project.write("t/a.yaml", [*expecting(rate=200), reformed, *expecting(rate=100)])
    project.env["PYTHONPATH"] += f":{COUNTRIES}"
    result = project.call(f"run t --workers 1 {way}").exited(1)
    assert (result.outcomes, result.data["problems"]) == (["failed", "passed", "passed"], [])


@pytest.mark.skipif(IS_POLICYENGINE, reason="does not depend on the engine")
def test_a_conftest_may_patch_a_value_for_each_case_but_not_leave_it_changed(project):
    with_shared_values(project, {"counts": "global CALLS\nCALLS += 1"})
    append_to(project, "marsh/api.py", "def reset():\n    global COUNT\n    COUNT = 0")
    setup = "import marsh.api\ndef pytest_runtest_setup(): marsh.api.COUNT = 1\n"
    project.write("t/conftest.py", setup + "def pytest_runtest_teardown(): marsh.api.COUNT = 0")
    project.call("run t").exited(0)
    project.write("t/conftest.py", setup.replace("COUNT = 1", "SPACE.a = 2"))
    assert "changed the shared marsh.api.SPACE.a" in project.call("run t").exited(1).text


@pytest.mark.skipif(IS_POLICYENGINE, reason="does not depend on the engine")
def test_a_change_is_traced_to_its_case_when_values_are_compared_only_at_the_end(project):
    with_shared_values(project, HARMLESS | {"appends": CHANGES["appends"][0]} | {"last": "pass"})
    rarely = (
        "from lowtide.core.worker import shared_probe as shared\nshared._SHARE_OF_TIME = -1e9\n"
    )
    project.write("t/conftest.py", rarely)
    cases = project.call("run t --workers 1").exited(1).run["cases"]
    assert [each["name"] for each in cases if "changed_shared" in each] == ["appends"]
    append_to(project, "pyproject.toml", "fail-on-changed-shared = false")
    assert "Warning: t/a.yaml:79 appends changed" in project.call("run t").exited(0).text


@pytest.mark.skipif(IS_POLICYENGINE, reason="does not depend on the engine")
def test_a_python_test_may_patch_a_shared_value_but_not_leave_it_changed(project):
    append_to(project, "marsh/api.py", SHARED)
    project.write(
        "t/test_a.py",
        "import pytest, marsh.api\n@pytest.fixture(scope='module', autouse=True)\n"
        "def patched():\n    marsh.api.COUNT = 1\n    yield\n    marsh.api.COUNT = 0\n"
        "def test_one(): pass\ndef test_two(): pass\n",
    )
    project.write("t/test_b.py", "import marsh.api\ndef test_b(): marsh.api.SOURCES.clear()\n")
    (problem,) = project.call("run t --workers 1").exited(1).data["problems"]
    assert "t/test_b.py:2 changed the shared marsh.api.SOURCES" in problem


@policyengine_only
def test_an_edit_inside_a_table_or_a_parameters_metadata_fails_the_run(project):
    append_to(project, "marsh/api.py", "import pandas\nRENTS = pandas.DataFrame({'a': [1, 2]})")
    append_to(project, "marsh/parameters/tax/rate.yaml", "metadata: {tags: [a]}")
    add_formulas(
        project,
        reads=f"return {ZERO} * RENTS.loc[0, 'a'] * len({TREE}.tax.rate.metadata['tags'])",
        table=f"RENTS.loc[0, 'a'] = 5\nreturn {ZERO}",
        tags=f"{TREE}.tax.rate.metadata['tags'].append('b')\nreturn {ZERO}",
    )
    project.write("t/a.yaml", expecting(reads=0, table=0, tags=0))
    cases = project.call("run t --workers 1").exited(1).run["cases"]
    found = [each.get("changed_shared") for each in cases]
    assert found == [None, ["marsh.api.RENTS"], ["the metadata of tax.rate"]]


@policyengine_only
def test_a_formula_cannot_tell_a_lazy_node_by_its_type(project):
    heading = "from policyengine_core.parameters import Parameter, ParameterAtInstant"
    add_formulas(
        project,
        heading,
        leaves=f"return {ZERO} + sum(type(x) is Parameter for x in {TREE}.tax.children.values())",
        entries=f"return {ZERO} + (type({TREE}.tax.rate.values_list[0]) is ParameterAtInstant)",
        classes="made = type('Made', (), {})\n"
        "facts = type(made) is type, isinstance(made, type), made.__module__ == __name__\n"
        f"return {ZERO} + sum(facts) + isinstance(1, type)",
    )
    leaves = len(list(project.root.glob("marsh/parameters/tax/*"))) - 1
    project.write("t/a.yaml", expecting(leaves=leaves, entries=1, classes=3))
    assert project.call("run t").exited(0).run["copies"] == "lazy"


@linux_only
@pytest.mark.skipif(IS_POLICYENGINE, reason="does not depend on the engine")
@pytest.mark.parametrize(("mode", "forks"), [("rb", True), ("r+b", False)])
def test_workers_do_not_share_a_file_that_was_opened_on_import(project, mode, forks):
    project.write("numbers.txt", "123")
    opens = f"import random, time\nrandom.seed(1)\nFILE = open('numbers.txt', {mode!r}, 0)"
    reads = "FILE.seek(0)\ntime.sleep(0.02)\nfirst = random.getstate()[1][1] % 100"
    add_formulas(project, opens, reads=f"{reads}\nreturn {ZERO} + int(FILE.read()) + first")
    first = random.Random(1).getstate()[1][1] % 100
    for name in "ab":
        project.write(f"t/{name}.yaml", expecting(reads=123 + first) * 8)
    result = project.call("run t --workers 2").exited(0)
    assert manifest_of(result)["forks"] == forks
    assert ("numbers.txt is open, and forks would share it" in result.text) != forks


@pytest.mark.skipif(IS_POLICYENGINE, reason="does not depend on the engine")
def test_a_test_module_may_rely_on_the_import_of_an_earlier_one(project):
    project.write("elsewhere/helper.py", "NUMBER = 1\n")
    project.write(
        "t/test_a.py", "import sys\nsys.path.insert(0, 'elsewhere')\ndef test_a(): pass\n"
    )
    project.write("t/test_b.py", "import helper\ndef test_b(): assert helper.NUMBER\n")
    project.write("t/test_c.py", "import nowhere\n")
    shards = (project.call(f"run t --shard {n}/3 --out shards/{n}") for n in (1, 2, 3))
    assert [shard.outcomes for shard in shards] == [["passed"], ["passed"], ["error"]]


def test_warnings_from_loading_are_shown_grouped_and_are_not_counted_by_pytest(project):
    warns = "import warnings\nfor key in 'abc': warnings.warn(f'Unknown key {key}')\n"
    replace_in(project, "marsh/api.py", "FLOOR = 3", f"{warns}FLOOR = 3")
    project.write("t/a.yaml", expecting(tax=100))
    result = project.call("run t").exited(0)
    assert "While the country loaded: UserWarning: Unknown key a (2 more like it)" in result.text
    assert len(result.run["load_warnings"]) == 3
    assert not any("Unknown key" in each["message"] for each in result.run["warnings"])


def add_cases_of_many_dates(project, name, output):
    """Give a system more dates than it takes for OpenFisca's trees to be built late."""
    dates = [f"2020-0{month}" for month in range(1, 6)]
    cases = [marsh_case(date, {"pay": 1000}, date, tax=100) for date in dates]
    project.write(
        "t/a.yaml", [*cases, marsh_case(name, {"pay": 1000}, "2020-09", **{name: output})]
    )


def test_the_engine_is_untouched_under_exact_and_in_a_sweep(project):
    add_formulas(
        project, patched=f"return {ZERO} + ('lowtide' in period.offset.__code__.co_filename)"
    )
    project.write("t/a.yaml", expecting(patched=0))
    project.call("run t").exited(1)
    project.call("run t --exact").exited(0)
    project.call("sweep t --reform-cache-size 1").exited(0)


def test_a_shortcut_stays_off_for_a_function_that_a_conftest_replaced(project):
    project.write(
        "t/conftest.py",
        f"from {ENGINE}.periods import Period\nCALLS = iter(range(99))\n"
        "Period.n_2 = property(lambda period: next(CALLS))\n",
    )
    add_formulas(project, gap=f"return {ZERO} - period.n_2 + period.n_2")
    project.write("t/a.yaml", expecting(gap=1))
    assert "did not use the shortcut for period arithmetic" in project.call("run t").exited(0).text


@slow_on_policyengine
def test_a_read_of_all_the_children_of_a_late_node_is_recorded(project):
    add_formulas(project, count=f"return {ZERO} + len(parameters(period).aid.grant.fen._children)")
    add_cases_of_many_dates(project, "count", 2)
    project.call("run t --record --workers 1 --out before").exited(0)
    replace_in(project, "marsh/parameters/aid/grant.yaml", "value: 40", "value: null")
    assert project.call("run t --affected-since before").exited(1).outcomes.count("failed") == 1


@slow_on_policyengine
def test_an_edit_to_a_scale_of_a_late_node_fails_the_run(project):
    add_formulas(project, raised=f"parameters(period).tax.bands.multiply_rates(2)\nreturn {ZERO}")
    add_cases_of_many_dates(project, "raised", 0)
    assert "tax.bands" in project.call("run t --workers 1").exited(1).text
