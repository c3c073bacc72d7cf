"""A check is one folder and one line in the table of commands, and nothing else names it."""

import ast
import graphlib
import re
import shutil
import sys

import pytest

from lowtide.core.config.origin import PACKAGE
from support import REPOSITORY, case

ENTRY = '    "names": Entry("checks.names.command", _LEARN, "find cases with short names"),\n'


def example_from_the_guide():
    """Return the files of the check that CONTRIBUTING.md shows, so that the guide stays true."""
    guide = (REPOSITORY / "CONTRIBUTING.md").read_text()
    assert ENTRY.strip() in guide
    return dict(re.findall(r"(?ms)^```python\n# (checks/names/\w+.py)\n(.*?)^```", guide))


def test_a_new_checks_findings_reach_every_report_and_a_merge_of_shards(project):
    shutil.copytree(PACKAGE, project.root / "copy/lowtide")
    for name, text in (example_from_the_guide() | {"checks/names/__init__.py": ""}).items():
        project.write(f"copy/lowtide/{name}", text)
    registry = project.root / "copy/lowtide/cli/commands.py"
    registry.write_text(registry.read_text().replace("COMMANDS = {\n", "COMMANDS = {\n" + ENTRY))
    project.env["PYTHONPATH"] += f":{project.root}/copy"
    project.settings("shortest-name = 4")
    project.write("t/a.yaml", [case("ab"), case("long enough")])
    project.write("t/b.yaml", [case("cde"), case("long enough")])

    def lowtide(words):
        return project.shell([sys.executable, "-m", "lowtide", *words.split()])

    shards = [lowtide(f"names t --shard {n}/2 --out shards/{n}").exited(1) for n in (1, 2)]
    assert [len(each.data["findings"]) for each in shards] == [1, 1]
    merged = lowtide("report shards --out merged").exited(1)
    assert [each["path"] for each in merged.data["findings"]] == ["t/a.yaml", "t/b.yaml"]
    for text in (merged.text, (merged.out / "report.html").read_text()):
        assert "t/b.yaml:1: short-name: cde is too short" in text


def test_a_check_is_named_only_in_its_folder_and_the_few_places_that_list_them():
    names = "|".join(each.name for each in PACKAGE.glob("checks/[a-z]*/"))
    naming = re.compile(rf"""(?:lowtide |checks\.|["`])(?:{names})\b""")
    files = {
        str(file.relative_to(PACKAGE))
        for file in PACKAGE.rglob("*.py")
        if "checks" not in file.relative_to(PACKAGE).parts and naming.search(file.read_text())
    }
    listing = {"cli/commands.py", "nox.py", "core/results/older_formats.py"}
    has_a_method_named_update = {"core/worker/plugins.py", "core/engines/reuse.py"}
    has_a_method_named_update.add("core/worker/private_state.py")
    recommends_one = {"core/report/data.py", "core/report/rerun.py", "core/results/reader.py"}
    recommends_one |= {"selection/specs.py", "tools/watch/loop.py", "tools/init/command.py"}
    assert files - recommends_one - has_a_method_named_update == listing


def imports_of_each_module():
    files = {
        ".".join(x.relative_to(PACKAGE.parent).with_suffix("").parts): x
        for x in PACKAGE.rglob("*.py")
    }
    files = {name.removesuffix(".__init__"): file for name, file in files.items()}
    return {
        name: {
            f"{node.module}.{each.name}" if f"{node.module}.{each.name}" in files else node.module
            for node in ast.walk(ast.parse(file.read_text()))
            if isinstance(node, ast.ImportFrom)
            for each in node.names
        }
        for name, file in files.items()
    }


def test_no_modules_import_each_other_in_a_circle_even_inside_a_function():
    imports = imports_of_each_module()
    graphlib.TopologicalSorter(imports).prepare()
    imports["lowtide.core.config.errors"].add("lowtide.cli")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports).prepare()
