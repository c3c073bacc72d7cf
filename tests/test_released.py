"""What a release offered or stored must work in every later one. Never edit those files."""

import dataclasses
import inspect
import json
import pkgutil
import re
import shutil
import sys

import pytest

from lowtide.cli import main
from lowtide.cli.commands import Commands
from lowtide.core.config.errors import InputError
from lowtide.core.config.settings import load_settings
from support import REPOSITORY

RELEASED = sorted((REPOSITORY / "tests/released").iterdir())
# By commit. Each string is a list of names, read from that commit's own code.
INTERFACES = json.loads((REPOSITORY / "tests/released-interface.json").read_text())
each_release = pytest.mark.parametrize("release", INTERFACES.values(), ids=list(INTERFACES))


@each_release
def test_every_command_still_has_its_flags(release, capsys):
    for command, flags in release["flags"].items():
        with pytest.raises(SystemExit):
            main([command, "--help"])
        listed = re.findall(r"(?m)(?:^  |, )(--?[\w-]+)", capsys.readouterr().out)
        assert (command, set(flags.split()) - set(listed)) == (command, set())


@each_release
def test_every_setting_is_still_known(release, tmp_path):
    def is_known(table, name):
        (file := tmp_path / "a.toml").write_text(f"[{table}]\n{name} = 1979-05-27\n")
        with pytest.raises(InputError) as refusal:
            load_settings(file, Commands().settings)
        return "unknown key" not in str(refusal.value)

    for table, names in (("", "settings"), (".batches.a", "batch settings")):
        assert [n for n in release[names].split() if not is_known("tool.lowtide" + table, n)] == []
    assert not is_known("tool.lowtide", "never-a-setting")


@each_release
def test_every_python_name_still_takes_its_arguments(release):
    for name, words in release["python"].items():
        found = pkgutil.resolve_name(name)
        if inspect.isfunction(found) or dataclasses.is_dataclass(found):
            assert " ".join(inspect.signature(found).parameters).startswith(words)


def test_every_nox_session_is_still_there(project):
    project.write("noxfile.py", "import lowtide.nox\nlowtide.nox.register_sessions()\n")
    for kind, noxfile in (("sessions", "noxfile.py"), ("own sessions", REPOSITORY / "noxfile.py")):
        listing = project.shell([sys.executable, "-m", "nox", "-f", noxfile, "--list"]).text
        found = set(re.findall(r"(?m)^[*-] (\w+)", listing))
        assert {name for each in INTERFACES.values() for name in each[kind].split()} <= found


def without_added_fields(data):
    added = ("recorded", "cpu_seconds_saved")
    runs = [{name: x for name, x in run.items() if name not in added} for run in data["runs"]]
    return data | {"runs": runs}


@pytest.mark.parametrize("stored", RELEASED, ids=lambda folder: folder.name)
def test_a_stored_journal_gives_its_stored_results(project, stored):
    shutil.copytree(stored, project.root / "old")
    expected = json.loads((stored / "results.json").read_text())
    result = project.call("report old --out new").exited(expected["exit_code"])
    # Advice is worked out from the stored measurements, by today's rules.
    advice = {"recommendations": result.data["recommendations"]}
    assert len(advice["recommendations"]) == len(expected["recommendations"])
    assert without_added_fields(result.data) == expected | advice


def test_a_journal_that_lost_a_detail_does_not_give_them(project):
    shutil.copytree(RELEASED[0], project.root / "old")
    (journal,) = project.root.glob("old/journals/*")
    journal.write_text(journal.read_text().replace('"added_bytes": 8192', '"added_bytes": 0'))
    expected = json.loads((RELEASED[0] / "results.json").read_text())
    assert without_added_fields(project.call("report old --out new").data) != expected
    expected["runs"][0]["cases"][0]["added_bytes"] = 0
    assert without_added_fields(project.call("report old --out new").data) == expected


def test_stored_results_serve_as_a_baseline(project):
    shutil.copytree(RELEASED[0].with_name("format-1-sweep"), project.root / "old")
    result = project.call("report old --out new --baseline old --max-peak-growth 0%")
    assert result.exited(1).text.count("+0.0%") == 4


def test_a_newer_format_is_refused(project):
    (journal,) = (RELEASED[0] / "journals").iterdir()
    project.write(
        "new/journals/1.jsonl", journal.read_text().replace('"format": 1', '"format": 99')
    )
    project.call("report new").refused("format 99", "upgrade lowtide")
