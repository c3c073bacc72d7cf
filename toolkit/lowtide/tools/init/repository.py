"""What a repository's own files say about how it is installed and tested. Nothing is run."""

import ast
import configparser
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import yaml
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from lowtide.core.config.errors import InputError
from lowtide.core.config.git import ask_git
from lowtide.core.config.settings import read_toml
from lowtide.core.plan.batch import YAML_SUFFIXES

T = TypeVar("T")

_FOR_TESTS = ("test", "tests", "testing", "dev")
_OLDEST_PYTHON, _USUAL_PYTHON = 11, 12
# Only a bound for the search. lowtide sets no upper limit on Python.
_LAST_PYTHON_TRIED = 50
_RUNS_TESTS = re.compile(r"(openfisca|policyengine-core) test|make (test|\$\{\{)|pytest\b")
_INSTALLS_OR_COMMENTS = re.compile(r"(\b(install|add)\b|#)[^\n;&|]*")
_CALLS_A_SCRIPT = re.compile(r"(?:(?:ba)?sh +)?((?:\./)?[\w./-]+\.sh)")
_A_SECRET = re.compile(r"\$\{\{ *secrets\.\w+ *\}\}")
_A_MODEL = re.compile(r"((?:openfisca|policyengine)[-_][\w-]+)", re.IGNORECASE)
_NOT_COUNTRIES = ("core", "web_api", "survey_manager", "extension_template")


@dataclass(frozen=True)
class Choice(Generic[T]):
    value: T
    why: str


class Project:
    """Reads a repository to choose its settings, and gives the reason for each choice."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def country(self) -> Choice[str]:
        found = [p.name for p in self._packages if _defines_a_country(p)]
        why = "defines CountryTaxBenefitSystem"
        if not found:
            matches = filter(None, map(_A_MODEL.match, self._requirements))
            names = dict.fromkeys(match[1].lower().replace("-", "_") for match in matches)
            found = [name for name in names if name.partition("_")[2] not in _NOT_COUNTRIES]
            why = "this project has no country of its own, and depends on that one"
        if len(found) != 1:
            what = (
                f"found several countries ({', '.join(sorted(found))})"
                if found
                else "found no country"
            )
            raise InputError(f"{what} in {self.root}: run this at the repository's root, or use -c")
        return Choice(found[0], why)

    def extensions(self, country: str) -> Choice[list[str]]:
        is_own = any(package.name == country.partition(".")[0] for package in self._packages)
        found = [] if is_own else [p.name for p in self._packages if _defines_variables(p)]
        return Choice(found, f"defines variables, and is not {country}")

    def tests(self, packages: list[str]) -> Choice[list[str]]:
        inside = (
            f"{top}{name.replace('.', '/')}/tests" for name in packages for top in ("", "src/")
        )
        homes, found, why = [*inside, "tests", "test"], [], "holds YAML tests"
        for home in (home for home in homes if _holds(self.root / home, YAML_SUFFIXES)):
            if not (self.root / home / "policy").is_dir():
                found.append(home)
                continue
            # PolicyEngine countries keep slow Python tests, which need data, beside their suite.
            folders = sorted((self.root / home).glob("*/"))
            cases = [f for f in folders if _holds(f, YAML_SUFFIXES) and not _holds(f, (".py",))]
            found += [
                f"{home}/{name}" for name in dict.fromkeys(["policy", *(f.name for f in cases)])
            ]
            why = f"the YAML suite; the rest of {home} is left to pytest"
        if not found:
            raise InputError(f"found no YAML tests in {', '.join(homes)}: give their paths")
        return Choice(found, why)

    def extras(self) -> list[str]:
        """Return the extras that are named for tests, or that the project's own scripts install."""
        declared = [
            *self._table("project", "optional-dependencies"),
            *self._setup("extras_require"),
        ]
        lists = re.findall(r"\.\[([\w, -]+)\]|--extra[ =]([\w-]+)", self._scripts)
        used = {name.strip() for pair in lists for name in "".join(pair).split(",")}
        return [name for name in declared if name in _FOR_TESTS or name in used]

    def groups(self) -> list[str]:
        used = re.findall(r"--group[ =]([\w-]+)", self._scripts)
        return [name for name in self._table("dependency-groups") if name in (*_FOR_TESTS, *used)]

    @property
    def is_locked(self) -> bool:
        return (self.root / "uv.lock").is_file()

    def python(self) -> Choice[str]:
        admitted = self._table("project").get("requires-python", "")
        try:
            specifiers = SpecifierSet(admitted)
        except InvalidSpecifier:
            raise InputError(
                f"pyproject.toml: cannot read requires-python = {admitted!r}"
            ) from None
        usable = [n for n in range(_OLDEST_PYTHON, _LAST_PYTHON_TRIED) if f"3.{n}.99" in specifiers]
        if not usable:
            raise InputError(
                f"lowtide needs Python 3.11 or later, and this project needs {admitted}"
            )
        # For any other, the install would first compile numpy, which takes minutes or fails.
        wheels = re.findall(r"/numpy-[^/]*-cp3(\d+)-", self._text("uv.lock"))
        usable = [n for n in usable if str(n) in wheels] or usable
        in_workflows = re.findall(
            r"(?im)^[^#\n]*python[-_]version.*$", self._text(*self._workflows)
        )
        classifiers = re.findall(
            r"Python :: .*", self._text("pyproject.toml", "setup.py", "setup.cfg")
        )
        named: list[int] = []
        for lines, why in (
            ([self._text(".python-version")], "from .python-version"),
            (in_workflows, "the newest in the project's workflows"),
            (classifiers, "the newest among the project's classifiers"),
        ):
            named += map(int, re.findall(r"\b3\.(\d+)", " ".join(lines)))
            if fitting := set(named) & set(usable):
                return Choice(f"3.{max(fitting)}", why)
        if named:
            return Choice(
                f"3.{usable[0]}",
                "the oldest that lowtide runs on; the project names only older ones",
            )
        usual = _USUAL_PYTHON if _USUAL_PYTHON in usable else usable[0]
        return Choice(f"3.{usual}", "the project names no version")

    def preparation(self) -> Choice[str]:
        """Return the project's own scripts that most of its test jobs run before their tests."""
        found: Counter[tuple[str, ...]] = Counter()
        for job in self._jobs():
            commands = [str(step.get("run", "")).strip() for step in job]
            first = next((n for n, text in enumerate(commands) if _runs_tests(text)), None)
            if first is not None:
                calls = filter(None, map(_CALLS_A_SCRIPT.fullmatch, commands[:first]))
                found[tuple(call[1] for call in calls if (self.root / call[1]).is_file())] += 1
        scripts = max(found, key=found.__getitem__, default=())
        why = (
            "the project's test jobs run it first" if scripts else "no test job runs a script first"
        )
        return Choice("\n".join(f"bash {script}" for script in scripts), why)

    def secrets(self) -> dict[str, str]:
        """Return the variables that the project's own test steps seem to take from its secrets."""
        steps = (step for job in self._jobs() for step in job)
        return {
            name: value
            for step in steps
            if _runs_tests(str(step.get("run", "")))
            for name, value in step["env"].items()
            if _A_SECRET.fullmatch(str(value))
        }

    def default_branch(self) -> str:
        for name in ("refs/remotes/origin/HEAD", "HEAD"):
            found = ask_git(self.root, "symbolic-ref", "--short", name) or ""
            branch = found.removeprefix("origin/")
            # Without a remote, the branch that is checked out may be the one that adds lowtide.
            if branch and (name != "HEAD" or branch == "master"):
                return branch
        return "main"

    @cached_property
    def _packages(self) -> list[Path]:
        files = [*self.root.glob("*/__init__.py"), *self.root.glob("src/*/__init__.py")]
        return sorted(file.parent for file in files if file.parent.name not in ("tests", "test"))

    @cached_property
    def _workflows(self) -> list[str]:
        files = sorted(self.root.glob(".github/workflows/*.y*ml"))
        return [str(file) for file in files if not file.name.startswith("lowtide")]

    @cached_property
    def _scripts(self) -> str:
        return self._text("Makefile", *self._workflows)

    @property
    def _requirements(self) -> list[str]:
        return [*self._table("project").get("dependencies", ()), *self._setup("install_requires")]

    def _jobs(self) -> Iterator[list[dict[str, Any]]]:
        """Yield the steps of each job, with the job's own `env` added to theirs."""
        for name in self._workflows:
            try:
                for job in yaml.safe_load(self._text(name))["jobs"].values():
                    env = job.get("env", {})
                    yield [
                        step | {"env": env | step.get("env", {})} for step in job.get("steps", ())
                    ]
            except (yaml.YAMLError, KeyError, TypeError, AttributeError):
                continue  # GitHub does not run it either, so it says nothing of the tests.

    def _text(self, *names: str) -> str:
        files = (self.root / name for name in names)
        return "\n".join(file.read_text("utf-8-sig", "replace") for file in files if file.is_file())

    def _table(self, *keys: str) -> dict[str, Any]:
        file = self.root / "pyproject.toml"
        table = read_toml(file) if file.is_file() else {}
        for key in keys:
            table = table.get(key, {})
        return table

    def _setup(self, keyword: str) -> list[str]:
        """Return the items or keys of a setuptools option, as far as they are written out."""
        settings = configparser.ConfigParser(interpolation=None)
        try:
            settings.read_string(self._text("setup.cfg"))
            nodes = list(ast.walk(ast.parse(self._text("setup.py"))))
        except (configparser.Error, SyntaxError) as error:
            raise InputError(f"cannot read setup.cfg or setup.py: {error}") from None
        section = f"options.{keyword}"
        found = list(settings[section]) if section in settings else []
        found += settings.get("options", keyword, fallback="").strip().splitlines()
        for node in nodes:
            if isinstance(node, ast.keyword) and node.arg == keyword:
                items = getattr(node.value, "keys", None) or getattr(node.value, "elts", ())
                found += [str(item.value) for item in items if isinstance(item, ast.Constant)]
        return found


def _runs_tests(script: str) -> bool:
    """Check whether a step runs tests. One that only installs pytest does not."""
    return bool(_RUNS_TESTS.search(_INSTALLS_OR_COMMENTS.sub("", script.replace("\\\n", " "))))


def _defines_a_country(package: Path) -> bool:
    # An extension may import its country's class too.
    imported = rf"from ({package.name}\b|\.)[\w.]* import (\([^)]*|.*)"
    own = rf"(?m)^(class |{imported})?CountryTaxBenefitSystem\b"
    return bool(re.search(own.encode(), (package / "__init__.py").read_bytes()))


def _defines_variables(package: Path) -> bool:
    return any(b"(Variable)" in file.read_bytes() for file in package.rglob("*.py"))


def _holds(folder: Path, suffixes: tuple[str, ...]) -> bool:
    return any(file.suffix in suffixes for file in folder.rglob("*"))
