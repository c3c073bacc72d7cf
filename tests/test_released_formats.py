"""Results that a release stored must open, whole, in every later one. Never edit those files."""

import json
import shutil

import pytest

from support import REPOSITORY

RELEASED = sorted((REPOSITORY / "tests/released").iterdir())


@pytest.mark.parametrize("stored", RELEASED, ids=lambda folder: folder.name)
def test_a_stored_journal_gives_its_stored_results(project, stored):
    shutil.copytree(stored, project.root / "old")
    expected = json.loads((stored / "results.json").read_text())
    result = project.call("report old --out new").exited(expected["exit_code"])
    assert result.data == expected


def test_a_journal_that_lost_a_detail_does_not_give_them(project):
    shutil.copytree(RELEASED[0], project.root / "old")
    (journal,) = project.root.glob("old/journals/*")
    journal.write_text(journal.read_text().replace('"added_bytes": 8192', '"added_bytes": 0'))
    expected = json.loads((RELEASED[0] / "results.json").read_text())
    assert project.call("report old --out new").data != expected
    expected["runs"][0]["cases"][0]["added_bytes"] = 0
    assert project.call("report old --out new").data == expected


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
