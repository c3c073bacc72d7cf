"""Ordinary files work, and bad input gets one clear message."""

import json
import sys

import pytest

from lowtide.core.config.errors import InputError
from lowtide.core.config.quantities import parse_cache_sizes, parse_size
from lowtide.core.plan import casefile
from support import ENGINE, case, failing

PLAIN = "period: 2020-01\ninput: {salary: 1000}\noutput: {tax: 100}\n"


@pytest.mark.engine
def test_ordinary_files_in_an_ascii_locale(project):
    project.write("t/one mapping.yml", "name: déjà vu\n" + PLAIN)
    project.write("t/données/bom.yaml", ("\ufeff" + PLAIN).replace("\n", "\r\n"))
    project.write(
        "t/aliases.yaml",
        "- &first\n  name: twin\n  period: 2020-01\n  input: &in {salary: 1000}\n"
        "  output: {tax: 100}\n- *first\n- <<: *first\n  name: 2020-01-01\n  input: *in\n",
    )
    project.write("t/none.yaml", "[]\n")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = project.call("run t/aliases.yaml::1 t t/données t/", **ascii_only).exited(0)
    assert [(each["id"], each["name"]) for each in result.run["cases"]] == [
        ("t/aliases.yaml::0", "twin"),
        ("t/aliases.yaml::1", "twin"),
        ("t/aliases.yaml::2", "2020-01-01"),
        ("t/données/bom.yaml::0", ""),
        ("t/one mapping.yml::0", "déjà vu"),
    ]
    assert result.outcomes == ["passed"] * 5


def test_a_broken_file_is_named_with_its_line_and_the_others_run(project):
    project.write("t/a.yaml", "- name: fine\n  input: {salary: 1\n  output: {}\n")
    project.write("t/b.yaml", [case()])
    result = project.call("run t/a.yaml t/b.yaml").exited(1)
    assert result.outcomes == ["error", "passed"]
    assert "t/a.yaml:3: " in result.text
    assert "t/a.yaml:3: " in project.call("plan t").exited(1).text


def nested(depth):
    return "output: " + "[" * depth + "]" * depth


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TEXT_BOMB = (
    f"a0: &a0 {'x' * 10_000}\n"
    + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(5))
    + "name: *a5\n"
)


@pytest.mark.parametrize(
    ("content", "line", "reason"),
    [
        pytest.param(b"", 1, "empty", id="empty"),
        pytest.param(b"- name: a\n- just text\n", 2, "must be a mapping", id="scalar"),
        pytest.param(b"a: 1\nname: caf\xe9\n", 2, "not UTF-8", id="latin-1"),
        pytest.param(b"a: 1\nb: \x00\n", 2, "control characters", id="nul"),
        pytest.param(b"a: 1\nb: 2020-13-45\n", 2, "2020-13-45", id="date"),
        pytest.param(b"a: 1\n---\nb: 2\n", 2, "single document", id="documents"),
        pytest.param(b"a: 1\nb: *nothing\n", 2, "undefined alias", id="alias"),
        pytest.param(b"a: &a [*a]\n", 1, "contains it", id="cycle"),
        pytest.param(nested(100).encode(), 1, "100 levels", id="deep"),
        pytest.param(nested(200_000).encode(), 1, "nest", id="very deep"),
        pytest.param(b"- " * 200_000 + b"a", 1, "100 levels", id="very deep blocks"),
        pytest.param(BOMB.encode(), 20, "aliases expand", id="bomb"),
        pytest.param(TEXT_BOMB.encode(), 5, "32 MiB of text", id="text bomb"),
    ],
)
def test_unreadable_files(project, content, line, reason):
    with pytest.raises(casefile.UnreadableError) as caught:
        casefile.read_cases(project.write("a.yaml", content))
    assert (caught.value.line, reason in caught.value.reason) == (line, True)


def test_the_limits_from_their_near_side(project):
    assert len(casefile.read_cases(project.write("a.yaml", nested(99)))) == 1
    largest = b"a: 1\n#".ljust(casefile.MAX_BYTES, b"x")
    assert len(casefile.read_cases(project.write("a.yaml", largest))) == 1
    with pytest.raises(casefile.UnreadableError, match="larger than 32 MiB"):
        casefile.read_cases(project.write("a.yaml", largest + b"x"))


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("4GiB", 4 << 30),
        ("4g", 4 << 30),
        ("1.5 mib", 3 << 19),
        ("4GB", 4 * 10**9),
        ("5mB", 5 * 10**6),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["4", 4, "0G", "-1G", "1,5G", "GiB", "4 parsecs", "nanG", ""])
def test_bad_sizes(text):
    with pytest.raises(InputError):
        parse_size(text)


def test_cache_sizes():
    assert parse_cache_sizes("0, 2,Unbounded,2") == (0, 2, None)
    for bad in ("-1", "1.5", "", [True], []):
        with pytest.raises(InputError):
            parse_cache_sizes(bad)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run missing", ["no such path", "missing"]),
        ("run a.yaml::1", ["has 1 case"]),
        ("run a.yaml --memory 4", ["ambiguous"]),
        ("sweep a.yaml --reform-cache-size 2,many", ["'many'"]),
        ("run a.yaml --shard 3/2", ["not a shard"]),
        ("run --batch nope", ["no batch is named 'nope'"]),
        ("run", ["nothing to run"]),
        ("run a.yaml --max-peak-growth 5%", ["needs --baseline"]),
        ("run a.yaml --out a.yaml", ["cannot write"]),
        ("leaks a.yaml --allow-plugin nope", ["no pytest plugin named 'nope'"]),
        ("fly", ["not a command"]),
    ],
)
def test_bad_arguments(project, arguments, words):
    project.write("a.yaml", [case()])
    project.call(arguments).refused(*words)
    assert not (project.root / "lowtide-results").exists()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("reform-cache-sises = [1]", ["unknown key", "did you mean 'reform-cache-sizes'"]),
        ("memory = 4", ["memory", "ambiguous"]),
        ('[tool.lowtide.batches.b]\npaths = "a.yaml"', ["batches.b", "expected a list"]),
        ("[tool.lowtide.batches.b]", ["needs 'paths'"]),
        ("not toml", ["pyproject.toml", "line 3"]),
    ],
)
def test_bad_settings(project, settings, words):
    project.settings(settings)
    project.call("plan").refused(*words)


@pytest.mark.engine
def test_a_country_that_does_not_load(project):
    project.write("a.yaml", [case()])
    result = project.call("sweep a.yaml -c atlantis")
    result.refused("cannot load", "No module named 'atlantis'")
    assert result.text.count("cannot load") == 1


def test_a_conftest_that_does_not_load(project):
    project.write("t/a.yaml", [case()])
    project.write("t/conftest.py", "import no_such_module\n")
    project.call("run t").refused("pytest could not start", "no_such_module")


def test_an_engine_that_lacks_something(project):
    project.write("a.yaml", [case()])
    project.write(
        "site/sitecustomize.py",
        "import sys\n"
        "if 'lowtide.core.worker' in sys.orig_argv:\n"
        f"    import {ENGINE}.tools.test_runner as runner\n"
        "    del runner._get_tax_benefit_system\n",
    )
    path = f"{project.env['PYTHONPATH']}:{project.root / 'site'}"
    project.call("run a.yaml", PYTHONPATH=path).refused("lacks", "_get_tax_benefit_system")


def test_no_cases_selected(project):
    project.write("a.yaml", [case()])
    project.call("run a.yaml -n nothing").exited(5)
    project.call("plan a.yaml -n nothing").exited(5)


def test_an_installed_suite_keeps_its_conftest_and_not_the_projects_settings(project):
    project.write("pytest.ini", "[pytest]\naddopts = --no-such-option\n")
    project.write("conftest.py", "raise SystemExit('the outer conftest was loaded')\n")
    site = project.root / ".nox/lib/site-packages"
    project.write(site / "shipped/__init__.py", "")
    project.write(site / "shipped/tests/conftest.py", "collect_ignore = ['policy/ignored.yaml']\n")
    project.write(site / "shipped/tests/policy/a.yaml", [case()])
    project.write(site / "shipped/tests/policy/ignored.yaml", [failing()])
    project.write(site / "shipped/tests/policy/slow/b.yaml", [failing()])
    project.write(site / "shipped/tests/policy/slow/test_c.py", "assert False\n")
    project.settings(
        '[tool.lowtide.batches.b]\npaths = ["shipped/tests/policy"]\nexclude = ["slow"]'
    )
    result = project.call("run", PYTHONPATH=f"{project.env['PYTHONPATH']}:{site}").exited(0)
    assert [(each["id"], each["outcome"]) for each in result.run["cases"]] == [
        ("shipped/tests/policy/a.yaml::0", "passed"),
        ("shipped/tests/policy/ignored.yaml::0", "skipped"),
    ]


def test_planning_imports_neither_country_nor_engine(project):
    project.write("a.yaml", [case()])
    script = (
        "import json, sys; from lowtide.cli import main; main(['plan', 'a.yaml']);"
        "print(json.dumps(sorted(sys.modules)))"
    )
    modules = json.loads(project.shell([sys.executable, "-c", script]).text.splitlines()[-1])
    assert "lowtide.core.plan.planner" in modules
    assert not {"tideland", ENGINE} & set(modules)


class TestOutFolder:
    def test_only_our_own_files_are_replaced(self, project):
        project.write("a.yaml", [case()])
        theirs = [project.write(f"out/{name}", "mine") for name in ("notes.txt", "logs/old.log")]
        project.call("sweep a.yaml --reform-cache-size 0,1 --out out").exited(0)
        result = project.call("run a.yaml --out out").exited(0)
        assert len(result.events("run")) == 1
        assert [file.read_text() for file in theirs] == ["mine", "mine"]

        edited = project.write("out/summary.md", "my own notes")
        project.call("run a.yaml --out out").refused("summary.md", "not written by lowtide")
        assert edited.read_text() == "my own notes"
        assert result.outcomes == ["passed"]

    def test_a_file_in_the_way_is_refused_before_the_run(self, project):
        project.write("a.yaml", [case()])
        theirs = project.write("out/results.json", "mine")
        result = project.call("run a.yaml --out out")
        result.refused("results.json")
        assert (theirs.read_text(), result.events("run")) == ("mine", [])
