"""Set a repository up for lowtide, without changing anything that is there."""

import json
import os
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.origin import own_requirement
from lowtide.core.config.quantities import counted
from lowtide.core.config.secrets import has_login, without_login
from lowtide.core.config.settings import read_toml
from lowtide.core.plan.batch import YAML_SUFFIXES
from lowtide.core.report.terminal import say
from lowtide.tools.init.repository import Choice, Project

_WORKFLOWS = Path(".github/workflows")
_ON_GITHUB = re.compile(r"git\+https://github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?@([\w./-]+)$")
# A runner has neither this machine's files nor its SSH keys, and lowtide is on no index.
_PUBLIC_SOURCE = re.compile(r"https?://")
_FILES_PER_SHARD = 500
_GIVEN = "as you asked"
_CALLER = """\
name: YAML suite
on:
  push:
    branches: [{branch}]
  pull_request:
  merge_group:
permissions:
  contents: read
concurrency:
  group: ${{{{ github.workflow }}}}-${{{{ github.ref }}}}
  cancel-in-progress: ${{{{ github.event_name == 'pull_request' }}}}
jobs:
  suite:
    uses: {workflow}
    with:
"""


def _add_arguments(parser: Parser) -> None:
    parser.group = Group.CASES
    parser.add("paths", "the tests (default: search)", nargs="*", metavar="PATH")
    parser.add("-c --country-package", "default: search", metavar="PACKAGE")
    parser.add("-e --extensions", "default: search", nargs="*", metavar="NAME")
    text = "the pip requirement by which CI installs lowtide (default: where this copy came from)"
    parser.group = Group.OWN
    parser.add("--source", text, metavar="REQUIREMENT")
    parser.switch("--details", "accepted by every command; this one has no more to show")


def _main(request: Request) -> Exit:
    project = Project(Path.cwd())
    settings = _choose_settings(project, request)
    inputs = _choose_inputs(project, request, settings["paths"].value)
    for name, choice in (settings | inputs).items():
        shown = ", ".join(choice.value) if isinstance(choice.value, list) else str(choice.value)
        say(f"chose    {name}: {shown or 'nothing'} ({choice.why})")
    say(_write_settings(project.root, {name: choice.value for name, choice in settings.items()}))
    for line in _write_workflows(project, {name: choice.value for name, choice in inputs.items()}):
        say(line)
    return Exit.OK


def _choose_settings(project: Project, request: Request) -> dict[str, Choice[Any]]:
    country = (
        Choice(request.cases.country_package, _GIVEN)
        if request.cases.country_package
        else project.country()
    )
    extensions = project.extensions(country.value)
    if request.cases.extensions is not None:
        extensions = Choice(list(request.cases.extensions), _GIVEN)
    for path in request.cases.paths:
        if not (project.root / path).exists():
            raise InputError(f"no such path: {path}")
    packages = [country.value, *extensions.value]
    paths = (
        Choice(list(request.cases.paths), _GIVEN)
        if request.cases.paths
        else project.tests(packages)
    )
    return {
        "country": country,
        **({"extensions": extensions} if extensions.value else {}),
        "paths": paths,
    }


def _choose_inputs(
    project: Project, request: Request, paths: Sequence[str]
) -> dict[str, Choice[Any]]:
    source = request.given.get("source") or own_requirement()
    why = _GIVEN if request.given.get("source") else "where this copy came from"
    if has_login(source):
        why += ", without its login, which must not be committed"
    files = sum(
        f.suffix in YAML_SUFFIXES for path in paths for f in (project.root / path).rglob("*")
    )
    return {
        "lowtide": Choice(without_login(source), why),
        "python-version": project.python(),
        **_choose_install(project),
        "prepare": project.preparation(),
        "review": Choice(True, "a pull request's summary then says what it does to results"),
        "shards": Choice(
            max(1, round(files / _FILES_PER_SHARD)), f"for {counted(files, 'YAML file')}"
        ),
    }


def _choose_install(project: Project) -> dict[str, Choice[Any]]:
    extras, groups = project.extras(), project.groups()
    named = [*(f"the extra {name}" for name in extras), *(f"the group {name}" for name in groups)]
    why = (
        f"its tests may need {' and '.join(named)}"
        if named
        else "it has no extra or group for tests"
    )
    words = [word for name in groups for word in ("--group", name)]
    if not project.is_locked:
        editable = f".[{','.join(extras)}]" if extras else "."
        return {"install": Choice(" ".join(["-e", editable, *words]), why)}
    words += [word for name in extras for word in ("--extra", name)]
    return {"locked": Choice(True, "there is a uv.lock"), "install": Choice(shlex.join(words), why)}


def _write_settings(root: Path, settings: Mapping[str, Any]) -> str:
    file = root / "pyproject.toml"
    if file.exists() and "lowtide" in read_toml(file).get("tool", {}):
        return "kept     pyproject.toml, which has [tool.lowtide] already"
    is_new = not file.exists()
    before = b"" if is_new else file.read_bytes()
    *general, paths = (
        f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()
    )
    gap = [""] if before.endswith(b"\n") else ["", ""] if before else []
    lines = [*gap, "[tool.lowtide]", *general, "", "[tool.lowtide.batches.all]", paths, ""]
    addition = ("\r\n" if b"\r\n" in before else "\n").join(lines).encode()
    try:
        tomllib.loads((before + addition).decode("utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"cannot append [tool.lowtide] to {file}: {error}") from None
    with file.open("ab") as output:
        output.write(addition)
    if is_new:
        return "created  pyproject.toml, with [tool.lowtide]"
    return "added    [tool.lowtide] to pyproject.toml"


def _write_workflows(project: Project, inputs: Mapping[str, Any]) -> Iterator[str]:
    source = inputs["lowtide"]
    if hosted := _ON_GITHUB.search(source):
        workflow = f"{hosted[1]}/{_WORKFLOWS}/suite.yml@{hosted[2]}"
    else:
        # GitHub can call a workflow only from GitHub, so this repository gets its own copy.
        workflow = f"./{_WORKFLOWS}/lowtide-suite.yml"
        text = (
            resources.files("lowtide.tools.init").joinpath("suite.yml").read_text(encoding="utf-8")
        )
        yield _create(project.root, _WORKFLOWS / "lowtide-suite.yml", text)
    caller = _CALLER.format(branch=json.dumps(project.default_branch()), workflow=workflow)
    caller += "".join(f"      {name}: {json.dumps(value)}\n" for name, value in inputs.items())
    yield _create(project.root, _WORKFLOWS / "lowtide.yml", caller)
    if not _PUBLIC_SOURCE.search(source):
        yield f"note     a hosted runner cannot reach {source}: edit `lowtide:` in lowtide.yml"
    yield "note     lowtide.yml can also take these, under `with:`"
    yield "         affected: true   a pull request runs only the cases that it can affect"
    yield "         vectors: true    find formulas that are wrong for many households"
    yield from _advice_on_secrets(project.secrets())


def _advice_on_secrets(secrets: Mapping[str, str]) -> Iterator[str]:
    """Show how to pass secrets on. Only a person can judge whether pull requests may have them."""
    if secrets:
        yield f"note     the project's test steps seem to take the secrets {', '.join(secrets)}."
        yield "         None was passed on, because this workflow runs the code of pull requests."
        yield "         If the tests need them, add these lines to the end of lowtide.yml:"
        yield "    secrets:\n      env: |"
        yield from (f"        {name}={value}" for name, value in secrets.items())


def _create(root: Path, name: Path, text: str) -> str:
    if os.path.lexists(root / name):
        return f"kept     {name}, which exists already"
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text, encoding="utf-8")
    return f"created  {name}"


COMMAND = Command("", _add_arguments, _main)
