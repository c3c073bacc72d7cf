"""`lowtide update` rewrites wrong expected values, and no other byte."""

import os
import random
import re

import pytest

from lowtide.checks.update.case_file import CaseFile, EditedError, spell
from lowtide.checks.update.events import NewValue, WrongValue
from marsh_files import add_a_formula_that_edits_tax, add_variable, marsh, marsh_case
from support import ENGINE_COMMAND, ENGINE_VERSION

# Each {old|new} is a value that must change. All else must stay.
EVERY_KIND = """\
# 100 is a tenth of 1_000.
- name: "scalars: 100"
  period: 2020-01
  input: {pay: 12_345.67}
  absolute_error_margin: 0.01
  output:
    pay: 12345.671
    tax:   {1_200|1_234.57}  # 12_000 * 0.1
    toll: {'0.5'|'123.46'}
    # From the table.
    grant: {0.50|10.00}
    rebate: {1000 / 2|6175.84}
    is_rich: {No|Yes}
    moves_to: {"town"|"fen"}
    title: {Mx|"no"}
    paid_on: {2020-01-01|2020-02-03}
    lent:{| 12350.67}
    daily: {2020-01-05: {1|12345.67}}

- name: a wide margin takes the usual decimals, é 😀
  period: 2020-01
  absolute_error_margin: 1
  input: {persons: {é😀: {pay: 1234.56}, bo: {pay: 2000}}, household: {members: [é😀, bo]}}
  output:
    persons: {é😀: {tax: {7|123.5}, toll: 12}, bo: {tax: {2020-01: 200, 2020-02: {5|0}}}}
    tax: [{1|123.5}, 200.4]
    lent: {"2005"|[1239.6, 2005]}
    toll:
      - 12.1
      - &unused {1|20}
"""
if ENGINE_VERSION[0] == 41:
    # openfisca-core 41 cannot compare text, so no value would pass there.
    EVERY_KIND = EVERY_KIND.replace('    title: {Mx|"no"}\n', "")
LEFT = """\
- &first
  name: shared
  period: 2020-01
  input: {pay: 1000}
  output: {tax: &tax 1, toll: {1|10}}
- {<<: *first, output: {tax: *tax}}
- {<<: *first, output: {ratio: 1}}
- {<<: *first, output: {tax: 1, broken: 1}}
- {<<: *first, output: {drawn: 1}}
- {<<: *first, output: {tax: [1, 2]}}
"""
_CHANGE = re.compile(r"\{([^{}|\n]*)\|([^{}|\n]*)\}")


def before(text):
    return _CHANGE.sub(r"\1", text).encode()


def after(text):
    return _CHANGE.sub(r"\2", text).encode()


@pytest.mark.engine
def test_every_wrong_value_changes_and_then_passes_under_the_engine(tmp_path):
    project = marsh(tmp_path)
    text = "\ufeff" + EVERY_KIND.replace("\n", "\r\n")
    file = project.write("t/a.yaml", before(text))
    result = project.call("update t --write").exited(0)
    assert file.read_bytes().decode() == after(text).decode()
    assert result.outcomes == ["passed", "passed"]
    assert "Check t/a.yaml:8: its comment may show the old working: # 12_000 * 0.1" in result.text
    assert "Check t/a.yaml:12: the value was written as 1000 / 2" in result.text
    assert "Check t/a.yaml:11: the comment above it" in result.text
    assert project.call("report").exited(0).data == result.data
    assert "= 2 passed" in project.shell([*ENGINE_COMMAND, "t", "-c", "marsh"]).text


@pytest.mark.engine
def test_without_write_it_gives_a_diff_and_names_what_it_leaves(tmp_path):
    project = marsh(tmp_path)
    file = project.write("t/a.yaml", before(LEFT))
    project.write("t/b.yaml", "- output: [")
    result = project.call("update t").exited(1)
    assert file.read_bytes() == before(LEFT)
    assert "\n+  output: {tax: &tax 1, toll: 10}\n" in result.text
    left = [(x["path"], x["line"], x["text"]) for x in result.data["update"]["left"]]
    wanted = [
        ("t/a.yaml", 5, "shared through a YAML alias"),
        ("t/a.yaml", 7, "NaN"),
        ("t/a.yaml", 8, "raises an error at marsh/variables/broken.py:8"),
        ("t/a.yaml", 9, "did not pass when it was rerun"),
        ("t/a.yaml", 10, "lists 2 values, for 1 calculated"),
        ("t/b.yaml", 2, "its outcome is error"),
    ]
    assert [each[:2] for each in left] == [each[:2] for each in wanted]
    assert all(words[2] in each[2] for each, words in zip(left, wanted, strict=True))
    project.shell(["git", "apply", result.out / "update.diff"]).exited(0)
    assert file.read_bytes() == after(LEFT)


def as_saved(text, chance):
    """One of the ways in which an editor or a person leaves a file."""
    for change in (
        lambda text: text.replace("\n", "  \n"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.replace("\n", " # 100 # 'é\n"),
        lambda text: "---\n" + text + "...\n",
        lambda text: "".join(
            f"  {line}" for line in text.splitlines(True) if line[:3] not in "---..."
        ),
        lambda text: text.rstrip("\n"),
        lambda text: text.replace("\n", chance.choice(["\r\n", "\r"])),
        lambda text: re.sub("(?<!\r)\n", lambda _: chance.choice(["\r\n", "\n"]), text),
        lambda text: "\ufeff" + text,
    ):
        text = change(text) if chance.random() < 0.4 else text
    return text


@pytest.mark.engine
def test_however_a_file_was_saved_no_other_byte_changes_and_once_is_enough(tmp_path):
    project, chance = marsh(tmp_path), random.Random(1)
    texts = {f"t/{number}.yaml": as_saved(EVERY_KIND, chance) for number in range(12)}
    files = {project.write(name, before(text)): after(text) for name, text in texts.items()}
    project.call("update t --write").exited(0)
    assert {file: file.read_bytes() for file in files} == files
    stamps = [file.stat().st_mtime_ns for file in files]
    assert "No expected value to update." in project.call("update t --write").exited(0).text
    assert [file.stat().st_mtime_ns for file in files] == stamps


@pytest.mark.engine
def test_a_file_that_is_edited_or_that_another_batch_needs_is_left(tmp_path):
    project = marsh(tmp_path)
    text = "- {period: 2020-01, input: {pay: 1000}, output: {tax: 1}}\n"
    file = project.write("t/a.yaml", text)
    edit = f"def pytest_runtest_teardown():\n    open({str(file)!r}, 'a').write('# mine')\n"
    conftest = project.write("t/conftest.py", edit)
    assert "was edited while its cases ran" in project.call("update t --write").exited(1).text
    assert file.read_text() == text + "# mine"

    conftest.unlink()
    project.write(
        "marsh/reform.py",
        "from marsh.api import *\nclass off(Reform):\n"
        "    def apply(self): self.parameters.tax.rate.update(period='year:2020:1', value=0)\n",
    )
    file.write_text(text := text.replace("tax: 1", "tax: 100"))
    batches = "a = {paths = ['t']}\nb = {paths = ['t'], reforms = ['marsh.reform.off']}"
    project.write("pyproject.toml", f"[tool.lowtide.batches]\n{batches}\n")
    assert "other values in another batch" in project.call("update -c marsh --write").exited(1).text
    assert file.read_text() == text


def test_writing_keeps_a_link_and_the_mode_and_refuses_an_edited_file(tmp_path):
    real, link = tmp_path / "real.yaml", tmp_path / "link.yaml"
    link.symlink_to(real)
    real.write_text("output: {tax: 1}")
    real.chmod(0o640)
    wrong = {0: [WrongValue(["tax"], [NewValue("number", "2.0")])]}
    first, second = (CaseFile(link, "link.yaml", wrong) for _ in range(2))
    first.write()
    with pytest.raises(EditedError):
        second.write()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("output: {tax: 2}", 0o640)
    assert (link.is_symlink(), len(list(tmp_path.iterdir()))) == (True, 2)


def test_writing_keeps_hard_links_and_the_owner_and_refuses_a_read_only_file(tmp_path):
    wrong = {0: [WrongValue(["tax"], [NewValue("number", "2.0")])]}
    files = linked, owned, locked = [tmp_path / f"{name}.yaml" for name in "abc"]
    for file in files:
        file.write_text("output: {tax: 1000}")
    (twin := tmp_path / "twin.yaml").hardlink_to(linked)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(owned, *owner)
    locked.chmod(0o444)
    for file in (linked, owned):
        CaseFile(file, file.name, wrong).write()
    with pytest.raises(PermissionError, match="read-only"):
        CaseFile(locked, locked.name, wrong).write()
    assert [each.read_text()[-4:] for each in (*files, twin)] == [": 2}", ": 2}", "000}", ": 2}"]
    assert (owned.stat().st_uid, owned.stat().st_gid) == owner


def test_a_protected_file_is_never_written_even_through_a_link(tmp_path):
    project = marsh(tmp_path)
    text = "- {period: 2020-01, input: {pay: 1000}, output: {tax: 1}}\n"
    own, protected = (project.write(name, text) for name in ("t/a.yaml", "partners/b.yaml"))
    (tmp_path / "t/link.yaml").symlink_to(protected)
    project.write("pyproject.toml", "[tool.lowtide]\nupdate-protect = ['partners']\n")
    result = project.call("update t -c marsh --write").exited(1)
    assert "Left t/link.yaml:1: its file matches the setting update-protect" in result.text
    assert (protected.read_text(), "tax: 100" in own.read_text()) == (text, True)


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ("0.50", NewValue("number", "0.6", 1), "0.60"),
        ("0.50", NewValue("number", "0.625", 3), "0.625"),
        ("100.123456", NewValue("number", "120.148", 2), "120.15"),
        ("1_200", NewValue("number", "-1234567"), "-1_234_567"),
        ("+5", NewValue("number", "6.0"), "+6"),
        ("1.0e-3", NewValue("number", "2e-07", 7), "0.0000002"),
        ("1", NewValue("number", "-0.0"), "0"),
        ("1", NewValue("number", "9007199254740993"), "9007199254740993"),
        ("'1 + 1'", NewValue("number", "3.0"), "3"),
        ("OFF", NewValue("boolean", "True"), "ON"),
        ("'a'", NewValue("text", "it's"), "'it''s'"),
        ("a", NewValue("text", "007"), '"007"'),
        ("a", NewValue("text", "b, c: d\n"), '"b, c: d\\n"'),
    ],
)
def test_a_new_value_is_spelt_like_the_old(old, new, text):
    assert spell(new, old) == text


@pytest.mark.engine
def test_a_value_that_a_formula_edited_is_left_and_an_unread_input_is_pointed_out(tmp_path):
    project = marsh(tmp_path)
    add_a_formula_that_edits_tax(project)
    add_variable(project, "income", definition_period="YEAR")
    add_variable(project, "levy", "return person('income', period.last_year) / 10")
    edited = project.write("t/a.yaml", [marsh_case("a", {"pay": 1000}, gross=150, tax=100)])
    project.write("t/b.yaml", [marsh_case("b", {"income": {"2024": 50}}, "2024-10", levy=5)])
    text = edited.read_text()
    result = project.call("update t --write")
    assert edited.read_text() == text
    assert re.search(r"t/a.yaml.*gross.*in place", result.text)
    assert "the input income is not read: it is given for 2024" in result.text


SAVED_AS = {
    "plain": lambda text: text,
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "a byte order mark": lambda text: "\ufeff" + text,
    "no last line end": lambda text: text.rstrip(),
    "tabs and form feeds": lambda text: text.replace("# note", "# a\tb\u2028# c"),
    'é "quoted"': lambda text: text,
}


def test_a_tag_spoils_no_other_edit_and_the_printed_diff_applies(tmp_path):
    project = marsh(tmp_path)
    text = (
        "- name: a  # note\n  period: 2020-01\n  input: {pay: 1000}\n"
        "  output:\n    toll: !!int {5|10}\n    tax: {1|100}\n"
    )
    for name, save in SAVED_AS.items():
        project.write(f"t/{name}.yaml", before(save(text)))
    project.shell("git init -q").exited(0)
    project.shell(["sh", "-c", "lowtide update t > printed.diff"])
    project.shell("git apply printed.diff").exited(0)
    for name, save in SAVED_AS.items():
        assert (project.root / f"t/{name}.yaml").read_bytes() == after(save(text))


def test_a_new_amount_has_the_usual_decimals_and_a_stale_name_is_pointed_out(tmp_path):
    project = marsh(tmp_path)
    text = (
        "- name: Pays 14,000 in tax\n  period: 2020-01\n  absolute_error_margin: 1\n"
        "  input: {pay: 142_881.8}\n"
        "  output:\n    tax: {14_000|14_288.18}\n    lent: 142_886.80\n"
    )
    file = project.write("t/a.yaml", before(text))
    result = project.call("update t --write").exited(0)
    assert file.read_bytes() == after(text)
    assert re.search(r"Check t/a.yaml:\d: .*name", result.text)
