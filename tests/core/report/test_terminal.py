"""What a person reads in a terminal or a CI log, word for word."""

import re
import shutil

import pytest

from lowtide.cli import main
from lowtide.cli.commands import COMMANDS
from marsh_files import marsh, marsh_case, replace_in
from support import COUNTRIES, case, openfisca_only

PASSED = "Passed (exit 0). Report: lowtide-results/report.html"


def lines(result):
    """Without the figures that differ from run to run."""
    text = re.sub(r"in [\d.]+ s, peak memory [\d,.]+ MiB", "in TIME, peak memory SIZE", result.text)
    return text.splitlines()


def test_a_green_run_prints_three_lines_and_keeps_the_rest_for_details(project):
    project.write("tests/a.yaml", [case(), case(), case()])
    result = project.lowtide("run tests").exited(0)
    assert lines(result) == [
        "lowtide: tests: found 3 YAML cases",
        "3 passed in TIME, peak memory SIZE",
        PASSED,
    ]
    details = project.call("report --details").text
    for text in (details, (result.out / "summary.md").read_text()):
        assert "Headroom" in text
        assert "Slowest cases" in text

    # A check leaves those results for --last-failed, unless it is told to replace them.
    before = result.data
    assert "Report: lowtide-results/lint/report.html" in project.call("lint tests").exited(1).text
    assert result.data == before
    assert project.call("lint tests --out lowtide-results").data["findings"]


def test_several_batches_share_one_total(project):
    for name in "abc":
        project.write(f"{name}.yaml", [case()])
    project.settings("".join(f"batches.{name}.paths = ['{name}.yaml']\n" for name in "abc"))
    *starts, total, last = lines(project.lowtide("run"))
    assert (total, last) == ("3 passed in TIME, peak memory SIZE", PASSED)
    assert all(line.endswith("found 1 YAML case") for line in starts)


@openfisca_only
def test_a_red_run_gives_each_cause_once_and_then_one_line(project):
    alike = [case(f"Twin {number}", tax=2) for number in range(5)]
    project.write("tests/a.yaml", [case(), case("Low salary", tax=1), *alike])
    result = project.lowtide("run tests").exited(1)
    one, two = (f"tax for 2020-01: expected {tax}, got 100 (margin 0)" for tax in (1, 2))
    assert lines(result) == [
        "lowtide: tests: found 7 YAML cases",
        "",
        "What failed",
        "FAILED tests/a.yaml:13 Twin 0, and 4 other cases for the same reason",
        f"    {two}",
        "    Rerun: lowtide run tests/a.yaml:13 -c tideland",
        "    Explain: lowtide explain tests/a.yaml:13 -c tideland",
        "FAILED tests/a.yaml:7 Low salary",
        f"    {one}",
        "    Rerun: lowtide run tests/a.yaml:7 -c tideland",
        "    Explain: lowtide explain tests/a.yaml:7 -c tideland",
        "",
        "Failures: 6",
        f"FAILED tests/a.yaml:7 Low salary: {one}",
        f"FAILED tests/a.yaml:13 Twin 0, and 4 more: {two}",
        "",
        "1 passed, 6 failed in TIME, peak memory SIZE",
        "Failed (exit 1). Report: lowtide-results/report.html",
    ]
    page = (result.out / "report.html").read_text()
    assert page.index("expected 2, got 100") < page.index('id="charts"')


def test_an_affected_run_says_what_changed(project):
    shutil.copytree(COUNTRIES / "tideland", project.root / "tideland")
    project.env["PYTHONPATH"] = str(project.root)
    project.write("tests/a.yaml", [case(), case("no tax", output={"salary": 1000})])
    project.lowtide("run tests --record --out main").exited(0)
    (rate,) = project.root.glob("tideland/parameters/**/rate.yaml")
    rate.write_text(rate.read_text().replace("0.1", "0.1000000001"))
    assert lines(project.lowtide("run tests --affected-since main")) == [
        "lowtide: tests: found 2 YAML cases",
        "Why cases were selected: parameter tax.rate",
        "1 passed, 1 unaffected in TIME, peak memory SIZE",
        PASSED,
    ]
    first, *_, chosen, _, last = lines(project.lowtide("affected main tests"))
    assert first == "lowtide: tests: loading the country to see what has changed"
    assert chosen == "    tests/a.yaml:1 a case: parameter tax.rate"
    assert last == "No case was run (exit 0)."


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_80_columns_and_starts_with_an_example(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit):
        main([command, "--help"])
    main(["--help"])
    text = capsys.readouterr().out
    assert text.index(f"example:\n  lowtide {command}") < text.index("--details")
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.engine
def test_a_failure_labels_every_wrong_output_and_is_shown_once(tmp_path):
    project = marsh(tmp_path)
    outputs = {"tax": 1, "toll": 10, "moves_to": "town", "lent": "2 * 3"}
    wrong = marsh_case("wrong", {"pay": 1000}, **outputs) | {"absolute_error_margin": 0.5}
    project.write("t/a.yaml", [wrong])
    result = project.call("run t").exited(1)
    assert lines(result)[3:7] == [
        "FAILED t/a.yaml:1 wrong",
        "    tax for 2020-01: expected 1, got 100 (margin 0.5)",
        "    moves_to for 2020-01: expected town, got fen",
        "    lent for 2020-01: expected 2 * 3 = 6, got 1005 (margin 0.5)",
    ]
    assert result.text.count("expected 1,") == 1
    assert "differs from" in result.run["cases"][0]["message"]
    assert 'classname="t.a"' in (result.out / "junit.xml").read_text()


@pytest.mark.engine
def test_a_syntax_error_in_a_variables_file_names_the_file(tmp_path):
    project = marsh(tmp_path)
    project.write("t/a.yaml", [marsh_case("a", {}, tax=0)])
    replace_in(project, "marsh/variables/net.py", "return", "return (")
    result = project.call("run t")
    assert ("net.py" in result.text, "<unknown>" in result.text) == (True, False)
