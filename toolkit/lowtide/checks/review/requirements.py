"""Notice a change to the project's requirements, which the old side cannot follow."""

import re
from pathlib import Path

from lowtide.core.command.revision import Revision
from lowtide.core.config.text import some_of

_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt")
# A name and a version, as the whole of a line or of a quoted string.
_REQUIREMENT = re.compile(
    r"""(?:^|["'])\s*([A-Za-z][\w.-]*)\s*(?:\[[^]\n]*\])?\s*((?:[<>]=?|[=~!]=)\s*\d[^"'\n#]*)""",
    re.MULTILINE,
)


def note_on_requirements(revision: Revision, project: Path) -> str | None:
    old, new = (_requirements(folder) for folder in (revision.there(project), project))
    changed = sorted({name for name, _ in old ^ new})
    if not changed:
        return None
    return (
        f"The requirements for {some_of(changed)} have changed, but both sides ran with the "
        "packages that are installed now. This review does not show what their versions change."
    )


def _requirements(folder: Path) -> set[tuple[str, str]]:
    texts = (file.read_text("utf-8-sig", "replace") for x in _FILES for file in folder.glob(x))
    found = (pair for text in texts for pair in _REQUIREMENT.findall(text))
    return {(name.lower().replace("_", "-"), "".join(spec.split())) for name, spec in found}
