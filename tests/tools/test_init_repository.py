"""`lowtide init` reads repositories of the shapes that real countries have."""

import tomllib

import pytest
import yaml

COUNTRY = "from model.system import (\n    CountryTaxBenefitSystem,\n)\n"


def init(project, files, options="", **env):
    for name, content in files.items():
        project.write(name, content)
    result = project.call(f"init {options}", **env).exited(0)
    caller = yaml.safe_load((project.root / ".github/workflows/lowtide.yml").read_text())
    settings = tomllib.loads((project.root / "pyproject.toml").read_text())["tool"]["lowtide"]
    return result.text, caller, settings


def test_a_locked_country_with_its_tests_inside_and_a_step_that_runs_first(project):
    steps = [{"run": "uv sync --extra dev"}, {"run": "bash ./flip.sh"}, {"run": "uv run make test"}]
    text, caller, settings = init(
        project,
        {
            "pyproject.toml": "[project.optional-dependencies]\ndev = []\ndocs = []\n",
            "uv.lock": "",
            ".python-version": "3.14\r\n",
            "flip.sh": "",
            ".github/workflows/pr.yaml": {"jobs": {"test": {"steps": steps}}},
            "model/__init__.py": COUNTRY,
            "model/tests/policy/a.yaml": "",
            "model/tests/variables/a.yaml": "",
            "model/tests/slow/test_a.py": "",
            "model/tests/slow/data.yaml": "",
        },
    )
    inputs = caller["jobs"]["suite"]["with"]
    assert (inputs["locked"], inputs["install"]) == (True, "--extra dev")
    assert (inputs["python-version"], inputs["prepare"]) == ("3.14", "bash ./flip.sh")
    assert settings["batches"]["all"]["paths"] == ["model/tests/policy", "model/tests/variables"]
    assert caller[True] == {
        "push": {"branches": ["main"]},
        "pull_request": None,
        "merge_group": None,
    }
    assert "python-version: 3.14 (from .python-version)" in text


def test_a_dependency_group_and_the_newest_python_that_is_admitted(project):
    _, caller, _ = init(
        project,
        {
            "pyproject.toml": '[project]\nrequires-python = "<3.14"\n'
            "[dependency-groups]\ndev = []\n",
            ".github/workflows/ci.yml": "env:\n  PYTHON_VERSION: [3.10.11, 3.13.1, 3.14]\n",
            "model/__init__.py": COUNTRY,
            "tests/a.yml": "",
        },
    )
    inputs = caller["jobs"]["suite"]["with"]
    assert (inputs["install"], inputs["python-version"]) == ("-e . --group dev", "3.13")


def test_a_python_for_which_the_lock_has_a_built_numpy(project):
    _, caller, _ = init(
        project,
        {
            "pyproject.toml": '[project]\nclassifiers = ["Programming Language :: Python :: 3.12"]',
            ".github/workflows/ci.yml": "env:\n  PYTHON_VERSION: 3.13\n",
            "uv.lock": 'wheels = [{ url = "files/numpy-1.26.4-cp312-cp312-linux_x86_64.whl" }]',
            "model/__init__.py": COUNTRY,
            "tests/a.yml": "",
        },
    )
    assert caller["jobs"]["suite"]["with"]["python-version"] == "3.12"


def test_an_extension_with_a_setup_script(project):
    (project.root / "pyproject.toml").unlink()
    _, caller, settings = init(
        project,
        {
            "setup.py": "setup(install_requires=['OpenFisca-Core>=43', 'OpenFisca-Tideland<9'],\n"
            "extras_require={'test': [], 'excel': [], 'docs': []}, classifiers=['Python :: 3.9'])",
            "Makefile": 'install:\n\tpip install -e ".[test,excel]"\n',
            "local/__init__.py": "from openfisca_tideland import CountryTaxBenefitSystem\n",
            "local/town/aid.py": "class aid(Variable): pass\n",
            "tests/a.yaml": "",
        },
    )
    assert (settings["country"], settings["extensions"]) == ("openfisca_tideland", ["local"])
    inputs = caller["jobs"]["suite"]["with"]
    assert (inputs["install"], inputs["python-version"]) == ("-e .[test,excel]", "3.11")


@pytest.mark.parametrize(
    ("given", "written"),
    [
        (
            "git+ssh://git@example.org/tideline/lowtide.git",
            "git+ssh://git@example.org/tideline/lowtide.git",
        ),
        ("git+https://me:hunter22@example.org/lowtide.git", "git+https://example.org/lowtide.git"),
    ],
)
def test_the_source_loses_its_login_and_nothing_else(project, given, written):
    files = {"pyproject.toml": "", "model/__init__.py": COUNTRY, "tests/a.yaml": ""}
    text, caller, _ = init(project, files, f"--source {given}", GIT_AUTHOR_NAME="tideline")
    assert caller["jobs"]["suite"]["with"]["lowtide"] == written
    assert "hunter22" not in text
