"""Cached environments, made by uv, that differ only in their engine."""

import fcntl
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from lowtide.core.config.errors import InputError
from lowtide.core.config.origin import editable_checkout, requirement_of
from lowtide.core.config.secrets import scrub
from lowtide.core.config.text import one_line
from lowtide.core.plan.keys import ENGINES
from lowtide.tools.init.repository import Project

# lowtide itself is lent to each environment, and these are what it imports there.
_DEPENDENCIES = ("msgspec", "psutil", "pytest", "pyyaml", "rich")
_PINNED = re.compile(r"[\w.\[\],-]+==[\w.!+]+")


class InstallError(Exception):
    pass


@dataclass(frozen=True)
class EngineChoice:
    label: str
    name: str
    requirement: str


def parse_engine(text: str, package: str) -> EngineChoice:
    name = package.replace("_", "-")
    if re.fullmatch(r"v?[0-9][\w.!+]*", text) and not os.path.isdir(text):
        return EngineChoice(text, name, f"{name}=={text.removeprefix('v')}")
    if "://" in text and not re.search(r"\s", text):
        url = "git+" + text.removeprefix("git+")
        return EngineChoice(scrub(text), name, f"{name} @ {url}")
    if os.path.isdir(text):
        return EngineChoice(text, name, f"{name} @ {Path(text).resolve().as_uri()}")
    raise InputError(f"{text!r} is not an engine: give a version, a git URL with @REF, or a folder")


def country_requirements(country: str, folder: Path) -> list[str]:
    """Return the country exactly as it is installed here, or else the project that we are in."""
    package = country.partition(".")[0]
    if package in ENGINES:
        return []
    for name in (*importlib.metadata.packages_distributions().get(package, ()), package):
        try:
            checkout = editable_checkout(name)
        except importlib.metadata.PackageNotFoundError:
            continue
        return _as_it_is_tested(checkout) if checkout else [requirement_of(name)]
    if importlib.util.find_spec(package):
        return []  # It is on PYTHONPATH, which the environments inherit.
    if any((home / package).is_dir() for home in (folder, folder / "src")):
        return _as_it_is_tested(folder)
    raise InputError(f"{country} is not installed here: say what to install with --install")


def _as_it_is_tested(checkout: Path) -> list[str]:
    project = Project(checkout)
    extras = f"[{','.join(project.extras())}]" if project.extras() else ""
    groups = [f"--group={checkout}/pyproject.toml:{name}" for name in project.groups()]
    return [f"{checkout}{extras}", *groups]


def _for_uv(requirement: str) -> str:
    # Tests that lie inside a package must find that very package, and not a copy of it.
    is_folder = os.path.isdir(requirement.partition("[")[0])
    is_path = is_folder and (requirement.startswith(".") or "/" in requirement)
    return f"--editable={requirement}" if is_path else requirement


def _extras_wanted(home: Path, engine: str) -> list[str]:
    """Return the engine's extras that installed packages ask for, which an override would drop."""
    sites = [str(site) for site in home.glob("venv/lib/*/site-packages")]
    lines = (
        line for d in importlib.metadata.distributions(path=sites) for line in d.requires or ()
    )
    asked = (Requirement(line) for line in lines if canonicalize_name(line).startswith(engine))
    needed = (each for each in asked if not each.marker or each.marker.evaluate({"extra": ""}))
    return sorted(
        {x for each in needed if canonicalize_name(each.name) == engine for x in each.extras}
    )


def uv(*arguments: str) -> str:
    beside_python = os.path.dirname(sys.executable)
    program = shutil.which("uv", path=beside_python) or shutil.which("uv")
    if program is None:
        raise InputError("lowtide compare needs uv: pip install uv")
    done = subprocess.run(
        [program, "--color=never", *arguments], capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise InstallError(one_line(scrub(done.stderr)[-2000:], 600))
    return done.stdout


def prepare(engine: EngineChoice, requirements: Sequence[str]) -> Path:
    """Return the Python of an environment that holds this engine and these requirements."""
    wanted = [engine.requirement, *requirements]
    identity = [sys.version, *(os.path.abspath(r) if os.path.exists(r) else r for r in wanted)]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lowtide", "engines")
    home = cache / hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
    home.mkdir(parents=True, exist_ok=True)
    python, ready = home / "venv/bin/python", home / "ready"
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # A branch, a folder or an open range may have moved since the last time.
        if ready.exists() and python.exists() and all(map(_PINNED.fullmatch, wanted)):
            return python
        ready.unlink(missing_ok=True)
        shutil.rmtree(home / "venv", ignore_errors=True)
        uv("venv", "--no-project", "--python", sys.executable, str(home / "venv"))
        _install(home, engine.requirement, requirements)
        if extras := _extras_wanted(home, engine.name):
            with_extras = engine.requirement.replace(
                engine.name, f"{engine.name}[{','.join(extras)}]", 1
            )
            _install(home, with_extras, requirements)
        ready.touch()
    return python


def _install(home: Path, engine: str, requirements: Sequence[str]) -> None:
    # An override, because the country's own pin on its engine must not decide.
    override = home / "override.txt"
    override.write_text(engine + "\n")
    local = [re.split(r"[ \[]", r)[0] for r in (engine, *requirements) if " @ file:" in r]
    try:
        uv(
            *(
                "pip",
                "install",
                "--quiet",
                "--compile-bytecode",
                f"--python={home}/venv/bin/python",
            ),
            *(f"--override={override}", *(f"--reinstall-package={name}" for name in local)),
            *(engine, *map(_for_uv, requirements), *_DEPENDENCIES),
        )
    finally:
        override.unlink()


def releases(name: str) -> list[str]:
    """List the releases, oldest first. This asks pip, which knows the user's index settings."""
    try:
        listing = uv("tool", "run", "--python", sys.executable, "pip", "index", "versions", name)
    except InstallError as error:
        raise InputError(f"cannot list the releases of {name}: {error}") from None
    found = re.search(r"Available versions: (.*)", listing)
    return found[1].split(", ")[::-1] if found else []
