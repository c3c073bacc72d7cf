"""Results that a release stored must open, whole, in every later one. Never edit those files."""

import json
import shutil

import pytest

from support import REPOSITORY

RELEASED = sorted((REPOSITORY / "tests/released").iterdir())


def contains(new, old):
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


@pytest.mark.parametrize("stored", RELEASED, ids=lambda folder: folder.name)
def test_a_stored_journal_gives_its_stored_results(project, stored):
    shutil.copytree(stored, project.root / "old")
    expected = json.loads((stored / "results.json").read_text())
    result = project.lowtide("report old --out new --baseline old").exited(expected["exit_code"])
    assert contains(result.data, expected)
    assert not contains(result.data, expected | {"runs": []})


def test_a_newer_format_is_refused(project):
    (journal,) = (RELEASED[0] / "journals").iterdir()
    project.write(
        "new/journals/1.jsonl", journal.read_text().replace('"format": 1', '"format": 99')
    )
    project.lowtide("report new").refused("format 99", "upgrade lowtide")
