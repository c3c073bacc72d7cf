"""Set a country repository up for lowtide, without changing anything that is there."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path

from lowtide.config.errors import InputError
from lowtide.config.secrets import scrub
from lowtide.config.settings import read_toml
from lowtide.plan.batch import YAML_SUFFIXES

_WORKFLOWS = Path(".github/workflows")
_ON_GITHUB = re.compile(r"git\+https://github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?@([\w./-]+)$")
_CALLER = """\
name: YAML suite
on: [push, pull_request]
permissions:
  contents: read
jobs:
  suite:
    uses: {workflow}
    with:
      lowtide: {source}
      shards: 2
"""


def find_country(root: Path) -> str:
    candidates = [*root.glob("*/__init__.py"), *root.glob("src/*/__init__.py")]
    found = [f.parent.name for f in candidates if b"CountryTaxBenefitSystem" in f.read_bytes()]
    if len(found) != 1:
        what = (
            f"found several countries ({', '.join(sorted(found))})" if found else "found no country"
        )
        raise InputError(f"{what} in {root}: run this at the repository's root, or use -c")
    return found[0]


def find_tests(root: Path, country: str, given: Sequence[str]) -> list[str]:
    for path in given:
        if not (root / path).exists():
            raise InputError(f"no such path: {path}")
    package = country.replace(".", "/")
    # PolicyEngine countries keep slow tests that need data beside `policy`, which holds the suite.
    homes = (f"{package}/tests", f"src/{package}/tests", "tests", "test")
    found = [
        f"{home}/policy" if (root / home / "policy").is_dir() else home
        for home in homes
        if any(file.suffix in YAML_SUFFIXES for file in (root / home).rglob("*"))
    ]
    if not given and not found:
        raise InputError(f"found no YAML tests in {', '.join(homes)}: give their paths")
    return list(given or found)


def write_settings(root: Path, country: str, tests: Sequence[str]) -> str:
    file = root / "pyproject.toml"
    if file.exists() and "lowtide" in read_toml(file).get("tool", {}):
        return "kept     pyproject.toml, which has [tool.lowtide] already"
    before = file.read_bytes() if file.exists() else b""
    lines = [
        *([""] if before.endswith(b"\n") else ["", ""] if before else []),
        "[tool.lowtide]",
        f"country = {json.dumps(country, ensure_ascii=False)}",
        "",
        "[tool.lowtide.batches.all]",
        f"paths = {json.dumps(list(tests), ensure_ascii=False)}",
        "",
    ]
    addition = ("\r\n" if b"\r\n" in before else "\n").join(lines).encode()
    try:
        tomllib.loads((before + addition).decode("utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"cannot append [tool.lowtide] to {file}: {error}") from None
    with file.open("ab") as output:
        output.write(addition)
    return f"added    [tool.lowtide] to pyproject.toml: {country}, {', '.join(tests)}"


def write_workflows(root: Path, source: str) -> Iterator[str]:
    source = scrub(source)
    if hosted := _ON_GITHUB.search(source):
        workflow = f"{hosted[1]}/{_WORKFLOWS}/suite.yml@{hosted[2]}"
    else:
        # GitHub can call a workflow only from GitHub, so this repository gets its own copy.
        workflow = f"./{_WORKFLOWS}/lowtide-suite.yml"
        text = (
            resources.files("lowtide.workflows").joinpath("suite.yml").read_text(encoding="utf-8")
        )
        yield _create(root, _WORKFLOWS / "lowtide-suite.yml", text)
    caller = _CALLER.format(workflow=workflow, source=json.dumps(source))
    yield _create(root, _WORKFLOWS / "lowtide.yml", caller)
    if "file://" in source:
        yield f"note     a hosted runner cannot reach {source}: edit `lowtide:` in lowtide.yml"


def _create(root: Path, name: Path, text: str) -> str:
    if os.path.lexists(root / name):
        return f"kept     {name}, which exists already"
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text, encoding="utf-8")
    return f"created  {name}"
