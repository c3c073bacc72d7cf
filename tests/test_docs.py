"""The commands that the docs show work, and their links lead somewhere."""

import re
import shlex
import shutil

import pytest

from lowtide import __version__
from lowtide.cli import parse
from lowtide.cli.commands import COMMANDS
from lowtide.core.config.errors import InputError
from support import COUNTRIES, REPOSITORY, case

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]


def commands(page, kind):
    blocks = re.findall(rf"(?ms)^```(?:{kind})\n(.*?)^```", page.read_text())
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    found = (line.removeprefix("$ ") for line in lines if re.match(r"(\$ )?lowtide \w", line))
    return [shlex.split(line, comments=True)[1:] for line in found]


def check(words):
    # These two would look for an earlier run.
    name, *rest = (word for word in words if word not in ("--resume", "--last-failed"))
    parse(name, rest)


def test_every_command_has_options_that_exist():
    shown = [words for page in PAGES for words in commands(page, "sh|console")]
    assert {words[0] for words in shown} == set(COMMANDS)
    for words in shown:
        check(words)
    with pytest.raises(InputError):
        check(["run", "--no-such-option"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page, "console")], ids=lambda page: page.name
)
def test_a_pages_commands_pass_in_turn(project, page):
    shutil.copytree(COUNTRIES / "tideland", project.root / "tideland")
    for name in ("tests", "openfisca_aotearoa/tests"):
        project.write(
            f"{name}/income_tax.yaml",
            [case("income"), case("more", keywords=["a"], period="2020-02")],
        )
    project.lowtide("run tests").exited(0)
    for words in commands(page, "console"):
        project.lowtide(shlex.join(words)).exited(0)


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_to_a_page_and_a_heading():
    links = [
        (page, *link.partition("#")[::2])
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())
    ]
    assert len(links) > len(PAGES)
    for page, name, anchor in links:
        target = page.parent / name if name else page
        assert target.is_file(), (page.name, name)
        assert not anchor or anchor in anchors(target), (page.name, name, anchor)


def test_the_version_is_the_changelogs_first_heading():
    assert re.search(r"(?m)^## (.*)", (REPOSITORY / "CHANGELOG.md").read_text())[1] == __version__
