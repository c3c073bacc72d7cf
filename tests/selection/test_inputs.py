"""`--affected-since` sees every way in which a case can come by a value."""

import importlib.util
import os
import py_compile
import shutil
import sys
from pathlib import Path

import pytest

from lowtide.selection.record import Record
from marsh_files import marsh, marsh_case, replace_in
from shire_files import value, variable
from support import (
    ENGINE,
    IS_POLICYENGINE,
    REPOSITORY,
    openfisca_only,
    policyengine_only,
)

ZERO = "person('pay', period) * 0"
SYSTEM = "person.simulation.tax_benefit_system"


@pytest.fixture
def project(tmp_path):
    project = marsh(tmp_path / "project")
    project.env["PYTHONPATH"] += f":{tmp_path / 'site'}"
    return project


def with_cases(project, heading="", **bodies):
    """Add a variable and a case for each formula, which must give 1, and a case beside them."""
    for name, body in bodies.items():
        *statements, result = body.split("\n")
        formula = "\n".join([*statements, f"return {ZERO} + ({result})"])
        text = f"from marsh.api import *\n{heading}\n{variable(name, formula)}"
        project.write(f"marsh/variables/{name}.py", text)
    cases = [marsh_case(name, {"pay": 1000}, **{name: 1}) for name in bodies]
    project.write("t/a.yaml", [*cases, marsh_case("bystander", {"pay": 1000}, rebate=503)])


def record(project, **env):
    return project.call("run t --record --out old", **env).exited(0)


def select(project, **env):
    """Return the outcome of each case that was selected."""
    cases = project.call("run t --affected-since old", **env).run["cases"]
    return {each["name"]: each["outcome"] for each in cases if each["outcome"] != "unaffected"}


def stored_record(project, folder="old"):
    (file,) = project.root.glob(f"{folder}/records/*")
    return Record.from_bytes(file.read_bytes())


@pytest.mark.engine
def test_what_a_formula_imports_from_a_variables_file(project):
    kinds = "class Kind(Enum):\n    one = 'one'\n"
    project.write("marsh/variables/cap.py", "from marsh.api import *\nLIMIT = 1\n")
    project.write("marsh/variables/kinds.py", f"from marsh.api import *\n{kinds}")
    limit = "from marsh.variables.cap import LIMIT\nLIMIT"
    by_name = "import importlib\nimportlib.import_module('marsh.variables.cap').LIMIT"
    kind = "from marsh.variables.kinds import Kind\nKind.one.value == 'one'"
    with_cases(project, first=limit, second=limit, by_name=by_name, kind=kind, again=kind)
    record(project)
    replace_in(project, "marsh/variables/cap.py", "= 1", "= 2")
    replace_in(project, "marsh/variables/kinds.py", "one =", "uno =")
    failed = ["first", "second", "by_name", "kind", "again"]
    assert select(project) == dict.fromkeys(failed, "failed")


@openfisca_only
def test_a_scale_that_cannot_be_worked_out_breaks_the_cases_that_do_not_read_it(project):
    project.write("t/a.yaml", [marsh_case("tax", {"pay": 1000}, tax=100)])
    brackets = [{"threshold": value(start), "rate": value(0.1)} for start in (0, 500)]
    project.write("marsh/parameters/tax/bands.yaml", {"brackets": brackets})
    record(project)
    replace_in(project, "marsh/parameters/tax/bands.yaml", "value: 500", "value: 10 000")
    assert select(project) == {"tax": "failed"}


def test_files_that_python_is_not_seen_to_open(project, tmp_path):
    project.write("marsh/number.txt", "1")
    project.write("marsh/README.txt", "1")
    with_cases(
        project,
        "import os, pathlib, pkgutil",
        opens="int(open('marsh/number.txt').read())",
        packaged="int(pkgutil.get_data('marsh', 'README.txt'))",
        outside=f"not pathlib.Path({str(tmp_path / 'override')!r}).exists()",
    )
    record(project)
    project.write("marsh/README.txt", "2")
    (tmp_path / "override").touch()
    assert select(project) == {"packaged": "failed", "outside": "failed"}
    project.write("marsh/number.txt", "2")
    assert "bystander" in select(project)


@policyengine_only
@pytest.mark.engine
def test_a_data_set_outside_the_repository_and_a_table_that_is_filled_in_place(project, tmp_path):
    h5py, file = pytest.importorskip("h5py"), str(tmp_path / "rents.h5")

    def write(number):
        with h5py.File(file, "w") as data:
            data["rent"] = number

    write(1)
    project.write("marsh/table.py", "import pandas\nTABLE = pandas.DataFrame({'rate': [0.0]})\n")
    fill = "if not TABLE.rate[0]: TABLE.loc[0, 'rate'] = parameters(period).tax.rate"
    with_cases(
        project,
        "import h5py\nfrom marsh.table import TABLE",
        native=f"with h5py.File({file!r}) as data: rent = data['rent'][()]\nrent",
        fills=f"{fill}\nTABLE.rate[0] * 10",
        uses=f"{fill}\nTABLE.rate[0] * 10",
    )
    project.write("pyproject.toml", "[tool.lowtide]\ncountry='marsh'\nfail-on-changed-shared=false")
    project.call("run t --record --out old --workers 1").exited(0)
    write(2)
    replace_in(project, "marsh/parameters/tax/rate.yaml", "0.1", "0.2")
    assert select(project) == dict.fromkeys(["native", "fills", "uses"], "failed")


def test_a_file_anywhere_in_the_repository_unless_git_ignores_it(project):
    with_cases(project)
    project.write(".gitignore", "scratch/\n")
    project.shell("git init -q").exited(0)
    record(project)
    for name in ("scratch/a.csv", "docs/a.png", "changelog.d/1.added", "uv.lock", ".github/a.yml"):
        project.write(name, "new")
    replace_in(project, "pyproject.toml", "[tool", "[project]\nversion = '2'\n[tool")
    assert select(project) == {}
    project.write("data/a.csv", "new")
    assert select(project) == {"bystander": "passed"}


def test_environment_variables_and_the_clock(project):
    with_cases(
        project,
        "import os, tempfile, time\nfrom time import time as clock",
        reads="os.environ.get('TOKEN') == 'hunter22'",
        lacks="'LATER' not in os.environ",
        standard="bool(tempfile.gettempdir())",
        today="datetime.date.today().year > 2000",
        aliased="clock() > 0",
        sleeps="time.sleep(0) is None",
    )
    result = record(project, TOKEN="hunter22")
    always = {"today": "passed", "aliased": "passed"}
    assert select(project, TOKEN="hunter22", OTHER="1", TEMP="/") == always
    assert select(project, TOKEN="x", LATER="1") == always | {"reads": "failed", "lacks": "failed"}
    assert "hunter22" not in repr(stored_record(project).head) + repr(result.events("dependencies"))


def test_a_variable_that_the_load_reads_selects_everything(project):
    with_cases(project, "import os\nif os.getenv('YEAR'): pass", one="1")
    record(project)
    assert set(select(project, YEAR="2030")) == {"one", "bystander"}


def test_an_engine_or_another_package_that_is_edited_in_place(project, tmp_path):
    site = tmp_path / "site"
    shutil.copytree(Path(importlib.util.find_spec(ENGINE).origin).parent, site / ENGINE)
    other = project.write(tmp_path / "site-packages/other/__init__.py", "NUMBER = 1\n")
    project.env["PYTHONPATH"] += f":{other.parents[1]}"
    with_cases(project, "import other", one="other.NUMBER")
    record(project)
    assert select(project) == {}
    for file in (other, site / ENGINE / "taxscales/helpers.py"):
        text = file.read_text()
        file.write_text(f"{text}\nEDITED = 1\n")
        assert set(select(project)) == {"one", "bystander"}
        file.write_text(text)


@pytest.mark.engine
def test_what_a_systems_clone_reads(project):
    clone = (
        "    def clone(self):\n        twin = super().clone()\n"
        "        rate = self.parameters.tax.rate('2020-01-01')\n"
        "        twin.variables['prize'].default_value = rate * 10\n        return twin\n"
    )
    replace_in(project, "marsh/__init__.py", "    def get_p", f"{clone}    def get_p")
    with_cases(project, one="person('prize', period)")
    record(project)
    replace_in(project, "marsh/parameters/tax/rate.yaml", "0.1", "0.2")
    assert select(project)["one"] == "failed"


def test_a_label_that_is_reached_by_a_name_made_at_run_time(project):
    with_cases(project, one=f"getattr({SYSTEM}.variables['pay'], 'lebal'[::-1]) == 'pay'")
    record(project)
    replace_in(project, "marsh/variables/pay.py", "label = 'pay'", "label = 'wage'")
    assert select(project) == {"one": "failed"}


def test_a_file_that_was_swapped_and_put_back_during_the_run(project):
    number = project.write("marsh/number.txt", "2")
    with_cases(project, one="int(open('marsh/number.txt').read())")
    project.write(
        "t/conftest.py",
        "import pathlib, shutil\nFILE = pathlib.Path('marsh/number.txt')\n"
        "def pytest_runtest_setup(item):\n"
        "    if pathlib.Path('docs/swap').exists(): FILE.write_text('1')\n"
        "def pytest_runtest_teardown(item): FILE.write_text('2')\n",
    )
    project.write("docs/swap", "")
    project.call("run t --record --out old --workers 1").exited(0)
    assert number.read_text() == "2"
    (project.root / "docs/swap").unlink()
    assert select(project)["one"] == "failed"


def test_stale_bytecode_does_not_pass_for_its_source(project):
    with_cases(project, one="1")
    source = project.root / "marsh/variables/one.py"
    status, cached = source.stat(), py_compile.compile(source)
    replace_in(project, "marsh/variables/one.py", "(1)", "(2)")
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    record(project)
    os.unlink(cached)
    assert select(project)["one"] == "failed"


def test_only_what_a_call_with_no_arguments_read_is_passed_on_with_what_it_filled(project):
    loader = (
        "TABLE = None\ndef load():\n    global TABLE\n    if TABLE is None: TABLE = {'a': one()}"
    )
    project.write("marsh/zones.py", f"def one(): return 1\n{loader}\n")
    uses = "zones.load()\nzones.TABLE['a']"
    with_cases(project, "from marsh import zones", a=f"person('tax', period)\n{uses}", b=uses)
    project.call("run t --record --out old --workers 1").exited(0)
    replace_in(project, "marsh/parameters/tax/rate.yaml", "0.1", "0.2")
    assert select(project) == {"a": "passed"}
    replace_in(project, "marsh/zones.py", "return 1", "return 2")
    assert select(project) == {"a": "failed", "b": "failed"}


def test_a_record_from_older_rules_serves_untested_and_selects_everything_once(project):
    stored = REPOSITORY / "tests/released/format-1-record-2"
    assert "never ran" in project.call(f"untested --from {stored} --out u").exited(0).text
    with_cases(project)
    result = project.call(f"run t --affected-since {stored} --out old").exited(0)
    assert (result.outcomes, "other rules of selection" in result.text) == (["passed"], True)
    assert select(project) == {}


def test_a_run_of_a_part_keeps_the_record_of_the_whole(project):
    with_cases(project, one="2")
    project.write("t/b.yaml", [marsh_case("b", {"pay": 1000}, tax=100)])
    project.call("run t --record").exited(1)
    (whole,) = project.root.glob("lowtide-results/records/*")
    content = whole.read_bytes()
    replace_in(project, "marsh/variables/one.py", "(2)", "(1)")
    for part in ("--lf", "t/b.yaml --record", "t --record --shard 1/2"):
        project.call(f"run {part}").exited(0)
        assert whole.read_bytes() == content
    assert "In 3 cases" in project.call("untested --from lowtide-results").exited(0).text
    result = project.call("run t --affected-since lowtide-results").exited(0)
    assert result.outcomes == ["passed", "unaffected", "unaffected"]
    assert list(project.root.glob("lowtide-results/records/*")) == [whole]


def test_affected_can_use_a_record_that_was_made_under_exact(project):
    with_cases(project, one="1")
    project.call("run t --record --exact --out old").exited(0)
    assert "Every case is selected" not in project.call("affected old t").exited(0).text


def test_a_reason_for_selecting_everything_is_short(project):
    with_cases(project, one="1")
    record(project)
    for number in range(40):
        project.write(f"marsh/a_folder_with_a_long_name/table_number_{number}.csv", "1")
    text = project.call("affected old t").text
    assert "Every case is selected" in text
    assert max(map(len, text.splitlines())) < 400


def test_a_label_that_a_helper_reaches_by_such_a_name_selects_only_its_readers(project):
    helper = "def describe(thing):\n    return getattr(thing, 'lebal'[::-1], 'pay')\nFLOOR"
    replace_in(project, "marsh/api.py", "FLOOR", helper)
    reads = f"describe({SYSTEM}.variables['pay']) == 'pay'"
    with_cases(project, one=reads, other="describe(1) == 'pay'")
    record(project)
    replace_in(project, "marsh/variables/pay.py", "label = 'pay'", "label = 'wage'")
    assert select(project) == {"one": "failed"}


def test_a_package_that_is_reached_through_a_link_is_listed_once(project, tmp_path_factory):
    with_cases(project, one="1")
    (link := tmp_path_factory.mktemp("elsewhere") / "link").symlink_to(project.root)
    project.env["PYTHONPATH"] = str(link)
    record(project)
    replace_in(project, "marsh/parameters/tax/old_rate.yaml", "0.5", "0.6")
    assert select(project) == {}


@pytest.mark.engine
def test_a_description_of_the_system_selects_only_the_cases_that_read_it(project):
    name = "modelled_policies" if IS_POLICYENGINE else "open_api_config"
    setting = (
        f"        self.{name} = {{'a': self.parameters.tax.old_rate('2020')}}\n    def get_package"
    )
    replace_in(project, "marsh/__init__.py", "    def get_package", setting)
    reads = f"getattr({SYSTEM}, {name[::-1]!r}[::-1])['a'] == 0.5"
    with_cases(project, one=reads, other=f"hasattr({SYSTEM}, 'seititne'[::-1])")
    record(project)
    replace_in(project, "marsh/parameters/tax/old_rate.yaml", "0.5", "0.6")
    assert select(project) == {"one": "failed"}


@pytest.mark.parametrize("attribute", ["__annotations__", "__doc__"])
def test_a_formula_that_reads_annotations_or_a_docstring_is_selected(project, attribute):
    project.write("marsh/kinds.py", "class Kinds:\n    'a'\n    first: int\n")
    with_cases(project, "from marsh.kinds import Kinds", one=f"len(Kinds.{attribute})")
    record(project)
    project.write("marsh/kinds.py", "class Kinds:\n    'ab'\n    first: int\n    second: int\n")
    assert select(project) == {"one": "failed"}


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")
def test_a_recording_leaves_hypothesis_its_tool_id(project):
    project.write("t/test_a.py", "import sys\ndef test_a(): assert not sys.monitoring.get_tool(3)")
    project.call("run t --record").exited(0)
