"""`--record` and `--affected-since`: no case that a change breaks is ever skipped."""

import io
import json
import random
import shutil

import numpy as np
import pytest

import shire
from support import COUNTRIES, ENGINE_VERSION, IS_POLICYENGINE, Project, case, policyengine_only

EDITS = shire.EDITS | shire.UNPLACED
# These make a holder for every variable in each simulation, and so do read them all.
READS_EVERY_VARIABLE = IS_POLICYENGINE and ENGINE_VERSION < (3, 33)
# These depend on how an engine reads and caches. The others are the same on every engine.
BY_ENGINE = {
    "adds",
    "subtracts",
    "defined_for",
    "derived value",
    "value that a reform reads",
    "indexed child",
    "value behind a view",
    "value in a snapshot",
}


def at(root):
    project = Project(root)
    project.write(
        "pyproject.toml", '[tool.lowtide]\ncountry = "shire"\nworkers = 1\norder = "file"\n'
    )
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


def audit(project):
    """Run everything, and give the cases that broke and those that selection would have run."""
    result = project.lowtide("run t --record --durations old").exited(1)
    (selection,) = result.events("selection")
    cases = {each["id"]: each["outcome"] for each in result.run["cases"]}
    groups = selection["because"].values()
    chosen = {f"{path}::{n}" for files in groups for path in files for n in files[path]}
    broken = {name for name in cases if cases[name] != "passed"}
    return result, broken, set(cases) if selection["everything"] else chosen


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.engine] * (kind in BY_ENGINE)) for kind in EDITS]
)
def test_no_broken_case_is_skipped(project, kind):
    apply(project, EDITS[kind], kind)
    result, broken, chosen = audit(project)
    assert broken
    assert broken <= chosen
    selection = result.run["selection"]
    assert selection["missed"] == []
    if kind in shire.UNPLACED:
        assert next(iter(EDITS[kind])) in selection["everything"]
    elif not READS_EVERY_VARIABLE:
        assert len(chosen) <= 16, selection


def test_the_check_and_the_audit_notice_a_record_that_lacks_a_read(project):
    (file,) = project.root.glob("old/records/*")
    with np.load(file, allow_pickle=False) as arrays:
        head, reads = json.loads(arrays["head"].tobytes()), arrays["reads"].copy()
    column = head["columns"].index("parameter stamp")
    reads[:, column // 8] &= 255 - (128 >> column % 8)
    np.savez(file, head=np.frombuffer(json.dumps(head).encode(), np.uint8), reads=reads)
    apply(project, EDITS["value read from the tree"])
    result, broken, chosen = audit(project)
    assert (len(broken), chosen) == (2, set())
    assert set(result.run["selection"]["missed"]) == broken
    assert "would have skipped 2 cases that failed" in result.text


@pytest.mark.engine
def test_what_changes_nothing_selects_nothing(project):
    for name in (
        "shire/parameters/fee.yaml",
        "shire/helpers.py",
        "shire/variables/rent.py",
        "t/a.yaml",
    ):
        apply(project, {name: lambda text: f"# A comment\n\n{text}"})
    apply(project, shire.edit("shire/__init__.py", "__version__ = '1'", "__version__ = '2'"))
    project.write("shire-2.dist-info/METADATA", "Name: shire\nVersion: 2\n")
    result = project.lowtide("run t --affected-since old").exited(0)
    assert set(result.outcomes) == {"unaffected"}
    assert "passed" not in result.text.lower().replace("passed (exit 0)", "")
    project.lowtide("run t --baseline lowtide-results --out other").refused("only affected cases")


def test_a_conftest_that_keeps_the_systems_address_selects_nothing(project):
    project.write(
        "t/conftest.py",
        "import sys\nOWNERS = {n.partition('_')[0] for n in sys.modules if n[0].isdigit()}\n"
        "def pytest_runtest_setup(item): assert OWNERS\n",
    )
    project.lowtide("run t --record --out old").exited(0)
    assert selected(project.lowtide("run t --affected-since old").exited(0)) == set()


def test_runs_chain_and_keep_what_failed_and_python_tests(project):
    project.write("t/test_c.py", "def test_c(): pass\n")
    project.write("t/b.yaml", [case("new", output={"net": 0}), *shire.FILES["t/b.yaml"]])
    apply(project, shire.edit("shire/variables/helped.py", "halve(", "1 * halve("))
    first = project.lowtide("run t --affected-since old").exited(1)
    reasons = {
        c["name"]: c["selected_because"] for c in first.run["cases"] if "selected_because" in c
    }
    assert reasons == {
        "helped": "formula helped",
        "new": "new or edited",
        "test_c": "Python tests always run",
    }
    apply(project, shire.parameter("stamp"))
    second = project.lowtide("run t --affected-since lowtide-results").exited(1)
    assert selected(second) == {"raw", "new", "test_c"}


@pytest.mark.engine
def test_a_case_that_changed_a_shared_system_runs_unless_it_only_made_an_alias(project):
    spare = "person.simulation.tax_benefit_system.parameters.spare"
    body = f"{spare}.update(period='year:2000:50', value=2)\nreturn {shire.ONE}0"
    bodies = {
        "aliases": f"parameters(period).rent.part = 1\nreturn {shire.ONE}0",
        "hides": f"parameters(period).grants.a = 5\nreturn {shire.ONE}0",
        "edits": body,
    }
    for name, body in bodies.items():
        project.write(f"shire/variables/{name}.py", shire.HEAD + shire.variable(name, body))
    project.write("t/z.yaml", [case(name, output={name: 0}) for name in bodies])
    cases = project.lowtide("run t --record --out old").exited(0).run["cases"]
    assert {each["name"] for each in cases if "changed_shared" in each} == set(bodies)
    cases = project.lowtide("run t --affected-since old").exited(0).run["cases"]
    reasons = {c["name"]: c["selected_because"] for c in cases if "selected_because" in c}
    assert reasons == dict.fromkeys(["hides", "edits"], "changed a shared system")


def test_affected_says_why_and_what_no_case_reads_and_runs_nothing(project):
    apply(project, EDITS["value"] | shire.parameter("spare"))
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
    apply(project, shire.edit("shire/variables/salary.py", "label = 'salary'", "label = 'pay'"))
    assert selected(project.lowtide("run t --affected-since old").exited(0)) == set()
    system = "person.simulation.tax_benefit_system"
    body = f"return {shire.ONE}len({system}.get_variable('salary').label)"
    project.write("shire/variables/worded.py", shire.HEAD + shire.variable("worded", body))
    project.write("t/c.yaml", [case("worded", output={"worded": 3})])
    project.lowtide("run t --record --out old").exited(0)
    apply(project, shire.edit("shire/variables/salary.py", "label", "reference = 'x'\n    label"))
    assert selected(project.lowtide("run t --affected-since old").exited(0)) == set()
    apply(project, shire.edit("shire/variables/salary.py", "'pay'", "'wage'"))
    assert "worded" in selected(project.lowtide("run t --affected-since old").exited(1))


@pytest.mark.engine
@pytest.mark.skipif(READS_EVERY_VARIABLE, reason="this release reads them all")
def test_building_from_entities_reads_only_the_variables_that_are_given(project):
    situation = {
        "persons": {"a": {"salary": 1000, "allowance": 1}},
        "household": {"members": ["a"]},
    }
    project.write("t/c.yaml", [case("listed", input=situation, output={"rent": 250})])
    project.lowtide("run t/c.yaml --record --out old").exited(0)
    apply(project, EDITS["enum"])
    assert selected(project.lowtide("run t/c.yaml --affected-since old").exited(0)) == set()
    apply(project, EDITS["attribute"])
    assert selected(project.lowtide("run t/c.yaml --affected-since old").exited(1)) == {"listed"}


def test_another_packages_version_selects_everything(project):
    project.write("other-2.dist-info/METADATA", "Name: other\nVersion: 2\n")
    result = project.lowtide("run t --affected-since old").exited(0)
    assert (set(result.outcomes), "package other" in result.text) == ({"passed"}, True)


@pytest.mark.parametrize("fault", ["holds no record", "is damaged", "has version 2"])
def test_without_a_usable_record_everything_runs(project, fault):
    (file,) = project.root.glob("old/records/*")
    newer = io.BytesIO()
    np.savez(newer, head=np.frombuffer(b'{"version": 2}', np.uint8))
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
    merged = project.lowtide("report shards --out merged").exited(0)
    assert (len(merged.outcomes), merged.outcomes.count("passed")) == (
        len(shire.CASES) + 2,
        sum(ran),
    )
    apply(project, EDITS["value in an lru_cache"])
    assert selected(project.lowtide("run t --affected-since merged").exited(1)) == {"cached"}
    project.lowtide("run t --shard 2/2 --out shards/2")
    assert (
        "selected different cases" in project.lowtide("report shards --out merged").exited(3).text
    )
