"""Edit a drawn country, and require that each case whose values changed was selected."""

import json
import random
from dataclasses import dataclass

from differential.routes import draw_country
from support import COUNTRIES, REPOSITORY, Project

# Some of the routes by which a value reaches a case go through a shared value, on purpose.
SETTINGS = '[tool.lowtide]\ncountry = "drawn"\nfail-on-changed-shared = false\n'


@dataclass
class Trial:
    what: str
    changed: set
    selected: set | None
    """None if it selected everything, and so could not miss."""

    @property
    def missed(self):
        return set() if self.selected is None else self.changed - self.selected


def values_of(project, arguments):
    """Each case's outcome and all that it calculated, in a run of every case."""
    probe = project.write("docs/values.jsonl", "")
    # With two workers, chance would decide which cases get a value that another one left.
    result = project.lowtide(f"run t --record --workers 1 {arguments}", VALUE_PROBE=str(probe))
    assert result.code in (0, 1), result.text
    rows = map(json.loads, probe.read_text().splitlines())
    values = {name.removeprefix(f"{project.root}/"): digest for name, _, digest in rows}
    return result, {c["id"]: (c["outcome"], values.get(c["id"])) for c in result.run["cases"]}


def try_edits(root, seed, count, *, wanted=lambda edit: True, plugins=""):
    """One edit at a time, so that what one selects cannot hide what another misses."""
    country, project = draw_country(seed), Project(root)
    project.env |= {
        "PYTHONPATH": f"{root}:{COUNTRIES}:{REPOSITORY / 'benchmarks'}",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTEST_PLUGINS": f"value_probe{plugins}",
    }
    for name, content in (country.files | {"pyproject.toml": SETTINGS}).items():
        project.write(name, content)
    result, before = values_of(project, "--out old")
    result.exited(0)
    edits = list(filter(wanted, country.edits))
    for edit in random.Random(seed).sample(edits, min(count, len(edits))):
        original = country.files.get(edit.path)
        assert edit.old is None or edit.old in original
        file = project.write(
            edit.path, original.replace(edit.old, edit.new) if edit.old else edit.new
        )
        result, after = values_of(project, "--durations old --out new")
        file.write_text(original) if original else file.unlink()
        (selection,) = result.events("selection")
        groups = selection["because"].values()
        selected = {f"{path}::{n}" for files in groups for path in files for n in files[path]}
        yield Trial(
            f"{edit.what} in {edit.path} ({edit.old!r})",
            {case for case in after if after[case] != before[case]},
            None if selection["everything"] else selected,
        )
