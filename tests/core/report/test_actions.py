"""Users' text stays text, and GitHub's limits hold."""

import re
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from support import case, failing, fault

HOSTILE = "a|b <img src=x onerror=alert(1)> [x](y) `z` *s* 100%, a:b\n::warning::name \x1b[2J\x00"


def on_actions(project, arguments, already=""):
    summary = project.write("step.md", already)
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    result = project.call(arguments, GITHUB_WORKSPACE=str(project.root.parent), **env)
    commands = [line for line in result.text.splitlines() if line.lstrip().startswith("::")]
    return result, commands, summary.read_text()


def test_hostile_text_is_inert_in_every_output(project):
    project.write("t/x,<i>.yaml", [fault("shouts", expect=0) | {"name": HOSTILE}])
    result, commands, summary = on_actions(project, "run t -v", already="earlier\n\n")
    result.exited(1)

    (command,) = commands
    assert command.startswith(f"::error file={project.root.name}/t/x%2C<i>.yaml,line=1,title=")
    assert "100%25%2C a%3Ab%0A%3A%3Awarning" in command
    assert "planted" in result.text
    assert not re.search(r"[\x00\x1b]|##\[", result.text)

    assert summary == "earlier\n\n" + (result.out / "summary.md").read_text()
    html = MarkdownIt("commonmark").enable("table").render(summary)
    structure = {"p", "h3", "strong", "pre", "code", "table", "thead", "tbody", "tr", "th", "td"}
    assert set(re.findall(r"<(\w+)", html)) <= structure
    assert "a|b &lt;img src=x onerror=alert(1)&gt; [x](y) `z` *s*" in html

    element = ElementTree.parse(result.out / "junit.xml").find(".//testcase")
    assert "<img src=x" in element.get("name")
    assert "<b>loud</b>" in element.findtext("system-out")
    assert "<img" not in (result.out / "report.html").read_text()
    assert result.run["cases"][0]["name"] == HOSTILE


def test_a_metered_commands_output_is_inert_too(project):
    result, commands, _ = on_actions(project, "reproduce -- printf ' ::error::a\\r::error::b'")
    assert "error::a" in result.exited(0).text
    assert commands == []


def test_long_lists_are_cut_and_say_so(project):
    project.write("a.yaml", [failing("n" * 5000), *[failing()] * 59, case()])
    nearly_full = "x" * (2**20 - 4000)
    result, commands, summary = on_actions(
        project, "run a.yaml --order file --workers 1", nearly_full
    )
    assert [command.split()[0] for command in commands] == ["::error"] * 10 + ["::notice"]
    assert "50 more failures" in commands[-1]
    assert len(commands[0].split("::")[2].replace("%0A", "\n")) <= 4096
    assert len(summary.encode()) <= 2**20
    assert "The rest was cut" in summary
    assert result.text.count("Rerun: ") == 1
    assert "and 59 other cases for the same reason" in result.text
    suites = ElementTree.parse(result.out / "junit.xml").getroot()
    assert (suites.get("tests"), suites.get("failures")) == ("61", "60")


def test_plan_publishes_too(project):
    project.write("a.yaml", "- [\n")
    result, commands, summary = on_actions(project, "plan a.yaml")
    assert "file=a.yaml,line=2" in commands[0]
    assert "Reform keys" in summary
    result.exited(1)
