"""A secret that the tests print stays out of the results folder, which workflows upload."""

import os

import pytest

from lowtide.core.config.secrets import HIDDEN, Secrets
from lowtide.core.process.logs import Log
from support import case, fault, wait_until

PRINTS_ITS_SECRETS = """
import os, warnings

def log_in(token):
    raise PermissionError(f"{token} was refused")

def test_download():
    print("for the batch:", os.environ["API_KEY"], "and in the open:", os.environ["REGION"])
    warnings.warn("about to use " + os.environ["MIRROR"])
    log_in(os.environ["HUB_TOKEN"])
"""


def test_no_file_of_the_results_holds_a_secret_that_a_test_printed(project):
    project.settings('[tool.lowtide.batches.b]\npaths = ["t"]\nenv = {API_KEY = "hush-batch"}')
    project.write("t/a.yaml", [case()])
    project.write("t/test_download.py", PRINTS_ITS_SECRETS)
    project.write("t/conftest.py", "import os\nprint('at the start:', os.environ['HUB_TOKEN'])")
    secrets = {"HUB_TOKEN": "hush-token", "MIRROR": "https://me:hush-login@example.org/data"}
    result = project.call("run", REGION="north-east", **secrets).exited(1)
    assert result.outcomes == ["passed", "failed"]
    files = {path.name: path.read_text() for path in result.out.rglob("*") if path.is_file()}
    assert [name for name, text in files.items() if "hush" in text] == []
    assert f"PermissionError: {HIDDEN} was refused" in files["summary.md"]
    assert f"for the batch: {HIDDEN} and in the open: north-east" in files["results.json"]
    assert "at the start: **********" in "".join(files.values())
    assert "hush" not in result.text


def test_a_secret_that_is_also_part_of_a_path_leaves_the_cases_their_names(project):
    project.write("households/a.yaml", [case("households with no income")])
    result = project.call("run households", CACHE_KEY="households").exited(0)
    (only,) = result.run["cases"]
    assert (only["id"], only["name"]) == ("households/a.yaml::0", "households with no income")


@pytest.mark.parametrize(
    ("variables", "text", "expected"),
    [
        ({"TOKEN": "abcdefgh"}, "is abcdefgh.", "is <hidden>."),
        ({"COLOUR": "abcdefgh"}, "is abcdefgh.", "is abcdefgh."),
        ({"TOKENIZERS_PARALLELISM": "false"}, "is false", "is false"),
        ({"PIN": "4711", "LOWTIDE_SECRETS": "OTHER PIN"}, "is 4711", "is <hidden>"),
        ({"KEY": "{\r\n first line\r\nsecond line\n}"}, "{second line}", "{<hidden>}"),
        ({"KEY": "abcdefgh", "TOKEN": "abcdefgh-more"}, "abcdefgh-more", "<hidden>"),
        ({"DATABASE": "pg://me:it-is-me@host/db"}, "as me:it-is-me", "as <hidden>"),
        ({"CREDENTIALS": __file__}, __file__, __file__),
    ],
)
def test_which_values_are_secrets(variables, text, expected):
    assert Secrets(variables).hide(text) == expected


def test_a_log_is_masked_even_if_it_is_not_text_or_a_secret_is_written_in_two_parts(tmp_path):
    log = Log(tmp_path / "log", Secrets({"TOKEN": "pässword"}))
    for part in (b"\xff p\xc3\xa4ssword\np\xc3\xa4ss", b"word"):
        os.write(log.descriptor, part)
        log.copy()
    log.close()
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"\xff ********\n********"]


CUTS_ITS_SECRET = """
import os, warnings
TOKEN = os.environ["HUB_TOKEN"]

def test_error(): raise ValueError("x" * 981 + TOKEN + "y" * 3000)
def test_warning(): warnings.warn("x" * 1962 + TOKEN)
def test_output():
    print(TOKEN + "y" * 999_990)
    assert False
def test_shortened_by_pytest(): assert os.environ["LONG_TOKEN"] == ""
"""


def test_a_secret_on_the_cut_of_a_long_text_is_hidden_too(project):
    project.write("t/test_a.py", CUTS_ITS_SECRET)
    secrets = {"HUB_TOKEN": "hush-hush-hush-hush", "LONG_TOKEN": "hush" * 200}
    result = project.call("run t", **secrets).exited(1)
    files = (path for path in result.out.rglob("*") if path.is_file())
    assert [path.name for path in files if "hush" in path.read_text()] == []


def test_the_logs_of_a_killed_command_hold_no_secret(project):
    project.write(
        "t/conftest.py",
        "import os\ndef pytest_sessionstart(): print('token', os.environ['HUB_TOKEN'])",
    )
    project.write("t/a.yaml", [fault("sleeps", 60)])
    command = project.start("lowtide run t", HUB_TOKEN="hush-token")

    def logs():
        return "".join(path.read_text() for path in project.root.glob("lowtide-results/logs/*"))

    wait_until(lambda: "token" in logs())
    command.kill()
    command.communicate()
    assert "token **********" in logs()
