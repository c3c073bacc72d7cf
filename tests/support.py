"""A scratch project, and builders for Tideland's cases."""

import contextlib
import importlib.metadata
import importlib.util
import io
import json
import os
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil
import pytest
import yaml

from lowtide.cli import main

MIB = 2**20
REPOSITORY = Path(__file__).parents[1]
COUNTRIES = REPOSITORY / "tests" / "countries"
BIN = Path(sys.executable).parent

IS_POLICYENGINE = importlib.util.find_spec("policyengine_core") is not None
ENGINE = "policyengine_core" if IS_POLICYENGINE else "openfisca_core"
ENGINE_COMMAND = [str(BIN / ("policyengine-core" if IS_POLICYENGINE else "openfisca")), "test"]
TEMPLATE = "policyengine_core.country_template" if IS_POLICYENGINE else "openfisca_country_template"

policyengine_only = pytest.mark.skipif(not IS_POLICYENGINE, reason="needs policyengine-core")
openfisca_only = pytest.mark.skipif(IS_POLICYENGINE, reason="needs openfisca-core")
ENGINE_VERSION = tuple(map(int, importlib.metadata.version(ENGINE).split(".")[:2]))
HAS_INLINE_PARAMETERS = not IS_POLICYENGINE and ENGINE_VERSION[0] >= 44
prints_its_log = pytest.mark.skipif(
    ENGINE_VERSION[0] == 41, reason="openfisca-core 41 prints no log"
)
# PolicyEngine takes a second and a half just to import, so each change runs these on OpenFisca
# alone. No promise may depend on them.
slow_on_policyengine = pytest.mark.slow if IS_POLICYENGINE else lambda test: test
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def case(name="a case", *, tax=100, **more):
    return {
        "name": name,
        "period": "2020-01",
        "input": {"salary": 1000},
        "output": {"tax": tax},
    } | more


def failing(name="wrong"):
    return case(name, tax=1)


def reformed(percent, kind="rate"):
    return case(f"{kind} {percent}", tax=percent * 10, reforms=f"tideland.reforms.{kind}_{percent}")


def fault(name, amount=0, *, expect=1, **more):
    return case(name, input={"amount": amount}, output={name: expect}, **more)


def every_kind_of_failure():
    """Return a wrong output, an unknown variable, and a failed build of each kind."""
    return [
        failing(),
        case("unknown variable", output={"no_such_variable": 1}),
        case("variables do not build", input={"salary": 1, "no_such_variable": 1}),
        case("entities do not build", input={"persons": {"ann": {"no_such_variable": 1}}}),
    ]


@dataclass
class Result:
    code: int
    text: str
    out: Path

    @property
    def data(self):
        return json.loads((self.out / "results.json").read_text())

    @property
    def run(self):
        (run,) = self.data["runs"]
        return run

    @property
    def outcomes(self):
        return outcomes(self.run)

    def events(self, kind):
        journals = sorted(self.out.glob("journals/*.jsonl"))
        events = [json.loads(line) for file in journals for line in file.read_text().splitlines()]
        return [event for event in events if event["event"] == kind]

    def exited(self, code):
        assert self.code == code, self.text
        return self

    def refused(self, *words):
        self.exited(2)
        assert "Traceback" not in self.text
        assert all(word in self.text for word in words), self.text


def outcomes(run):
    return [each["outcome"] for each in run["cases"]]


class Project:
    def __init__(self, root):
        self.root = root
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("GITHUB_", "PYTEST_", "COV_")) and name != "CI"
        }
        path = os.pathsep.join([str(BIN), os.environ["PATH"]])
        self.env = inherited | {"PYTHONPATH": str(COUNTRIES), "PATH": path}
        self.settings("")

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list | dict):
            content = yaml.safe_dump(
                json.loads(json.dumps(content)), sort_keys=False, allow_unicode=True
            )
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def settings(self, text):
        self.write("pyproject.toml", f'[tool.lowtide]\ncountry = "tideland"\n{text}\n')

    def commit(self, message="A change"):
        """Commit every file, in a repository that the first call makes."""
        author = "-c user.name=T -c user.email=t@example.org"
        for words in (
            "init -qb main",
            "add -A",
            f"{author} commit -q --allow-empty -m '{message}'",
        ):
            self.shell(f"git {words}").exited(0)

    def start(self, command, **env):
        words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
        return subprocess.Popen(
            words,
            cwd=self.root,
            env=self.env | env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )

    def shell(self, command, stdin="", **env):
        process = self.start(command, **env)
        try:
            text, _ = process.communicate(stdin, timeout=120)
        finally:
            process.kill()
        return self._result(process.returncode, text, process.args)

    def lowtide(self, arguments, **env):
        return self.shell(f"lowtide {arguments}", **env)

    def call(self, arguments, **env):
        """Run in this process, which saves importing lowtide. Its peak then counts ours."""
        words, text, env = shlex.split(arguments), io.StringIO(), self.env | env
        with (
            contextlib.chdir(self.root),
            contextlib.redirect_stdout(text),
            contextlib.redirect_stderr(text),
            mock.patch.dict(os.environ, env, clear=True),
            mock.patch.object(sys, "path", [*env.get("PYTHONPATH", "").split(":"), *sys.path]),
        ):
            importlib.invalidate_caches()
            # Another test may have imported Tideland, which would hide this project's own copy.
            imported = {n: sys.modules.pop(n) for n in [*sys.modules] if n.startswith("tideland")}
            try:
                code = main(words)
            finally:
                sys.modules.update(imported)
        return self._result(code, text.getvalue(), words)

    def _result(self, code, text, words):
        out = words[words.index("--out") + 1] if "--out" in words else "lowtide-results"
        return Result(code, text, self.root / out)

    def loaded_mib(self):
        """Measure a run of one trivial case, so that budgets can be set relative to it."""
        if not _LOADED:
            self.write("trivial.yaml", [case()])
            result = self.lowtide("run trivial.yaml --out trivial").exited(0)
            _LOADED.append(result.run["peak_bytes"] // MIB)
        return _LOADED[0]


_LOADED = []


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
