"""`lowtide lint`, with each rule held against what the engine really does."""

import json
import sys

import pytest

from support import ENGINE, IS_POLICYENGINE, case, fault


def findings(result):
    return [(each["rule"], each["path"], each["line"]) for each in result.data["findings"]]


def truth(name, expected, **margins):
    """Its formula gives 0, which is false."""
    return fault("reads_environment", len(name), expect=expected, **margins) | {"name": name}


MARGIN_TABLES = [{"default": 1.5}, {"default": 0, "reads_environment": 1.5}]
# Each case expects a wrong value. It passes under the engine exactly if a rule objects to it.
WRONG = {
    "either-answer": [
        truth("a", True, absolute_error_margin=1),
        truth("bb", [True], absolute_error_margin=5),
        truth("ccc", True, relative_error_margin=1),
    ],
    "accepts-zero": [
        truth("dddd", 700, relative_error_margin=1.5),
        truth("m" * 13, "350 * 2", relative_error_margin=1.5),
        *(
            truth("n" * (14 + number), 700, relative_error_margin=table)
            for number, table in enumerate([] if IS_POLICYENGINE else MARGIN_TABLES)
        ),
    ],
    "margin-too-wide": [
        truth("i" * 9, 700, absolute_error_margin=float("inf")),
        truth("j" * 10, [0.5], absolute_error_margin=0.5),
        case(input={"salary": 250_000_000}, tax=25_000_001, absolute_error_margin=0.1),
    ],
    "output-is-input": [
        case(input={"tax": 7}, tax=7),
        case(input={"tax": {"month:2020-01": 8}}, tax={"2020-01": 8}),
        case(input={"persons": {"al": {"tax": 9}}}, output={"persons": {"al": {"tax": 9}}}),
    ],
    None: [
        truth("k" * 11, 0.5, absolute_error_margin=0.49),
        truth("l" * 12, 700, absolute_error_margin=float("inf"), relative_error_margin=0.5),
        case(input={"salary": 250_000_000}, tax=25_000_002, absolute_error_margin=0.1),
        case(input={"tax": {"2020-02": 7}}, tax=7),
        truth("e" * 5, True, absolute_error_margin=0.99),
        truth("f" * 6, True, absolute_error_margin=1, relative_error_margin=0.5),
        truth("g" * 7, 700, relative_error_margin=0.99),
        truth("h" * 8, 700, relative_error_margin=2, absolute_error_margin=1),
    ],
    "no-output": [case(output={"tax": {}}), case(output={"persons": {}})],
}


@pytest.mark.engine
def test_a_rule_objects_exactly_where_the_engine_accepts_a_wrong_value(project):
    rules = [rule for rule, cases in WRONG.items() for _ in cases]
    for number, each in enumerate(each for cases in WRONG.values() for each in cases):
        project.write(f"t/{number:02}.yaml", [each])
    found = {path: rule for rule, path, _ in findings(project.call("lint t").exited(1))}
    assert [found.get(f"t/{number:02}.yaml") for number in range(len(rules))] == rules
    assert project.call("run t").outcomes == ["passed" if rule else "failed" for rule in rules]


@pytest.mark.engine
def test_what_is_refused_or_ignored_is_so_under_the_engine(project):
    plain = "period: 2020-01\ninput: {salary: 1000}\n"
    project.write("t/a.yaml", plain + "output:\n  tax: 100\n  tax: 100\n")
    project.write("t/b.yaml", [case(colour="red")])
    project.write("t/c.yaml", [case(reforms=None)])
    project.write("t/d.yaml", [case(output={"tax": 1}, ignore_variables=["tax"])])
    project.write("t/e.yaml", [case(tax=101, absolute_error_margin={"default": 0, "taxx": 5})])
    project.write(
        "t/f.yaml", f"- &a {json.dumps(case(tax=7))}\n- <<: *a\n  output: {{tax: 100.0}}\n"
    )
    found = findings(project.call("lint t").exited(1))
    assert [path for _, path, _ in found] == [f"t/{name}.yaml" for name in "abcde"]
    assert found[0] == ("refused", "t/a.yaml", 5)
    assert found[4][0] == ("refused" if IS_POLICYENGINE else "ignored-key")
    cases = project.call("run t").exited(1).run["cases"]
    assert [(each["path"], each["outcome"] in ("failed", "error")) for each in cases[:5]] == [
        (f"t/{name}.yaml", True) for name in "abcde"
    ]
    assert "colour" in cases[1]["cause"]["text"]


def test_twins_and_files_that_never_run(project):
    project.settings('[tool.lowtide.batches.b]\npaths = ["t"]')
    project.write("t/a.yaml", [case("one"), case("other", tax=1)])
    project.write("t/b.yaml", [dict(reversed(case("same").items()))])
    for name in ("t/c.YAML", "t/d.yaml.txt", "t/build/e.yaml", "forgotten/f.yaml"):
        project.write(name, [case(tax=2)])
    project.write("parameters/rate.yaml", "values: {2000-01-01: 1}\n")
    result = project.call("lint", GITHUB_ACTIONS="true").exited(1)
    assert findings(result) == [
        ("unbatched", "forgotten/f.yaml", 1),
        ("duplicate-case", "t/b.yaml", 1),
        *(("uncollected", f"t/{name}", 1) for name in ("build/e.yaml", "c.YAML", "d.yaml.txt")),
    ]
    assert "::error file=t/b.yaml,line=1,title=duplicate-case::" in result.text
    assert project.call("report").exited(1).data["findings"] == result.data["findings"]
    assert {each["path"] for each in project.call("run").run["cases"]} == {
        "t/a.yaml",
        "t/b.yaml",
    }


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_rule_can_be_turned_off_for_a_case_or_a_project(project, end):
    text = (
        "# lowtide: ignore[no-output]\n- name: above\n- name: beside  # lowtide: ignore\n"
        "- name: another rule  # lowtide: ignore[refused]\n# lowtide: ignore\n- name: last\n"
    )
    (project.root / "a.yaml").write_text(text, newline=end)
    assert findings(project.call("lint a.yaml").exited(1)) == [("no-output", "a.yaml", 4)]
    project.settings('lint-ignore = ["no-output"]')
    project.call("lint a.yaml").exited(0)
    project.settings('lint-ignore = ["no-outputs"]')
    project.call("lint a.yaml").refused("'no-outputs' is not a rule")


def test_one_finding_stands_for_all_the_periods_of_an_output(project):
    output = {"tax": {"2020-01": 1, "2020-02": 1}, "net": 1}
    project.write("a.yaml", [case(output=output, absolute_error_margin=1)])
    assert [each["name"] for each in project.call("lint a.yaml").data["findings"]] == ["net", "tax"]


def test_a_baseline_survives_lines_that_move(project):
    known = [case("one", input={"tax": 1}, tax=1), case("two", input={"tax": 1}, tax=1)]
    project.write("a.yaml", known)
    project.call("lint a.yaml --out known").exited(1)
    project.write("a.yaml", [case("above"), *known])
    assert "has 3 more" in project.call("lint a.yaml --baseline known").exited(0).text
    project.write("a.yaml", [case("new", input={"tax": 2}, tax=2), *known])
    text = project.call("lint a.yaml --baseline known").exited(1).text
    assert text.startswith("a.yaml:1: output-is-input: tax is both")
    assert "1 new finding in 3 cases" in text
    project.call("report").exited(1)


def test_it_imports_neither_country_nor_engine(project):
    project.write("a.yaml", [case()])
    script = (
        "import sys; from lowtide.cli import main; main(['lint', 'a.yaml']); print(*sys.modules)"
    )
    modules = project.shell([sys.executable, "-c", script]).text.splitlines()[-1].split()
    assert "lowtide.checks.lint.rules" in modules
    assert not {"tideland", ENGINE} & set(modules)
