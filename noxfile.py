"""This repository's sessions. Arguments after `--` go to the command that a session runs."""

import sys
from pathlib import Path

import nox

# nox reads this file before anything is installed.
sys.path.insert(0, str(Path(__file__).parent / "toolkit"))

from lowtide.nox import COMMANDS, install, run_lowtide

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["yaml_batches"]

CORE = "policyengine-core==3.49.22"
# Both countries' tests import hypothesis, which neither package asks for.
UK = ["policyengine-uk==3.4.6", "hypothesis"]
US = ["policyengine-us==2.145.7", "hypothesis"]
OPENFISCA_TEMPLATE = "openfisca-country-template==8.2.3"
ENGINES = {
    "policyengine-3.30": ["policyengine-core==3.30.2"],
    "policyengine-3.32": ["policyengine-core==3.32.12"],
    "openfisca-41": ["openfisca-core==41.5.7", "openfisca-country-template==7.1.4"],
    "openfisca-44": ["openfisca-core==44.7.1", OPENFISCA_TEMPLATE],
    "policyengine-3.49": [CORE],
    "openfisca-46": ["openfisca-core==46.1.1", OPENFISCA_TEMPLATE],
}
# Tests that do not depend on the engine run once, on the one that starts fastest.
EVERY_TEST = "openfisca-46"
EVERY_ENGINE_TEST = "policyengine-3.49"
RETAINING_PLUGINS = ["pytest-rerunfailures==16.7", "flaky"]
TEST_TOOLS = [*RETAINING_PLUGINS, "coverage", "hypothesis", "pytest-xdist"]
ENGINE_FREE_TOOLS = ["markdown-it-py", "nox", "playwright", "uv"]

UK_BATCHES = ["--batch", "uk-cps", "--batch", "uk-vat"]
US_BATCHES = ["--batch", "us-ny-oh-ok", "--batch", "us-usda"]


def country_of(session):
    return US if "--us" in session.posargs else UK


def on_a_real_country(session, name, example=(), always=()):
    """Run the UK's small batches, or with `--us` the US's, unless other cases are named."""
    words = [word for word in session.posargs or example if word not in ("--uk", "--us")]
    names_cases = any(
        word in ("--", "--from", "--batch") or word.startswith(("--batch=", "policyengine_"))
        for word in words
    )
    batches = [] if names_cases else US_BATCHES if country_of(session) is US else UK_BATCHES
    arguments = [*batches, *always, *words]
    run_lowtide(session, name, [CORE, *country_of(session)], arguments)


def lowtide_session(function):
    function.__doc__ = COMMANDS[function.__name__][1]
    return nox.session(function)


@lowtide_session
def yaml_batches(session):
    on_a_real_country(session, "yaml_batches")


@lowtide_session
def yaml_suite(session):
    on_a_real_country(session, "yaml_suite")


@lowtide_session
def review(session):
    # An installed country has no revisions, so this one comes from the checkout that is named.
    if not session.posargs:
        session.error("name a country's checkout: ./noxw -s review -- FOLDER [PATH...]")
    checkout, *arguments = session.posargs
    session.chdir(checkout)
    run_lowtide(session, "review", ["-e", "."], arguments)


@lowtide_session
def profile(session):
    on_a_real_country(session, "profile")


@lowtide_session
def yaml_lint(session):
    on_a_real_country(session, "yaml_lint")


@lowtide_session
def vectors(session):
    on_a_real_country(session, "vectors")


@lowtide_session
def untested(session):
    on_a_real_country(session, "untested")


@lowtide_session
def memory_tests(session):
    if {"--uk", "--us"} & set(session.posargs):
        on_a_real_country(session, "memory_tests")
        return
    templates = ["--batch", "policyengine-template", "--batch", "openfisca-template"]
    both_engines = [CORE, *ENGINES["openfisca-46"], *RETAINING_PLUGINS]
    run_lowtide(session, "memory_tests", both_engines, [*templates, "--control", *session.posargs])


@lowtide_session
def reproduce_oom(session):
    on_a_real_country(session, "reproduce_oom", ["--memory", "640MiB", "--verify"])


@lowtide_session
def compare_engines(session):
    example = ["--batch", "uk-cps", "--engine", "3.49.21", "--engine", "3.49.22"]
    country = [f"--install={requirement}" for requirement in country_of(session)]
    held_fixed = [] if any(word.startswith("--install") for word in session.posargs) else country
    on_a_real_country(session, "compare_engines", example, held_fixed)


@lowtide_session
def report(session):
    run_lowtide(session, "report", [], session.posargs)


def run_pytest(session, *selection):
    # The tests start hundreds of processes, each of which would compile lowtide again.
    env = {"PYTHONDONTWRITEBYTECODE": None}
    session.run("pytest", "-n", "auto", "--dist=worksteal", *selection, *session.posargs, env=env)


@nox.session
@nox.parametrize("engine", list(ENGINES), ids=list(ENGINES))
def tests(session, engine):
    """Run the tests on each supported engine."""
    # Compiling only what is imported is several times quicker than compiling all that is installed.
    session.install("-e", ".", *ENGINES[engine], *TEST_TOOLS, *ENGINE_FREE_TOOLS)
    if engine == EVERY_TEST:
        run_pytest(session)
    elif engine == EVERY_ENGINE_TEST or session.posargs:
        run_pytest(session, "-m", "engine and not slow")
    else:
        # To keep CI short. Any argument, such as `-- -q`, gives an older release all its tests.
        run_pytest(session, "-n0", "tests/test_smoke.py", "tests/core/engines/test_shortcuts.py")


@nox.session
@nox.parametrize("engine", list(ENGINES), ids=list(ENGINES))
def nightly(session, engine):
    """Run the slow tests too, and every engine test on every release."""
    install(session, *ENGINES[engine], *TEST_TOOLS, *ENGINE_FREE_TOOLS)
    run_pytest(session, "-m", "" if engine == EVERY_TEST else "engine")


@nox.session(venv_backend="uv", reuse_venv=False)
def minimums(session):
    """Run the engine tests with the lowest dependency versions that lowtide declares."""
    declared = nox.project.load_toml("pyproject.toml")["project"]["dependencies"]
    lowest = [requirement.replace(">=", "==") for requirement in declared]
    install(session, *lowest, *ENGINES["openfisca-41"], *TEST_TOOLS, *ENGINE_FREE_TOOLS)
    run_pytest(session, "-m", "engine")


@nox.session(reuse_venv=False)
@nox.parametrize(
    "engine", ["policyengine-core", "openfisca-country-template"], ids=["policyengine", "openfisca"]
)
def newest(session, engine):
    """Run the engine tests on the newest release of each engine."""
    install(session, engine, *TEST_TOOLS, *ENGINE_FREE_TOOLS)
    run_pytest(session, "-m", "engine")


@nox.session
@nox.parametrize("engine", ["policyengine-3.49", "openfisca-46"], ids=["policyengine", "openfisca"])
def differential(session, engine):
    """Compare with the engine on random suites, or with `-- --selecting` audit selection."""
    install(session, *ENGINES[engine], *TEST_TOOLS)
    env = {"PYTHONDONTWRITEBYTECODE": None, "PYTHONPATH": "tests"}
    session.run("python", "-m", "differential", *session.posargs, env=env)


@nox.session
def lint(session):
    """Check all code with ruff."""
    session.install("ruff==0.17.8")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session):
    """Check the source with strict mypy, and its layers with import-linter."""
    stubs = ["coverage", "nox", "types-psutil", "types-PyYAML"]
    install(session, "mypy==2.5.0", "import-linter==2.18", *stubs)
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session(venv_backend="none")
def workflows(session):
    """Check the workflows with actionlint, which must be on PATH."""
    session.run("actionlint", *map(str, Path(".github/workflows").glob("*.yml")))


@nox.session
def downstream(session):
    """Adopt lowtide in copies of real repositories, and check it against their engines."""
    install(session, "uv")
    session.run("python", "benchmarks/downstream.py", *session.posargs, env={"PYTHONPATH": "tests"})


@nox.session
def benchmark(session):
    """Run lowtide beside the engine's own command. `-- --help` lists the workloads."""
    install(session, "uv", "nox", "tox")
    session.run("python", "benchmarks/side_by_side.py", *session.posargs)


@nox.session
def benchmark_selection(session):
    """Try `--affected-since` on real countries. `-- --help` lists the kinds."""
    install(session, "uv")
    session.run("python", "benchmarks/selection.py", *session.posargs)
