"""A secret that the tests print stays out of the results folder, which workflows upload."""

import pytest

from lowtide.core.config.secrets import HIDDEN, Secrets
from support import case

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


def test_a_file_is_masked_in_place_even_if_it_is_empty_or_not_text(tmp_path):
    file, secrets = tmp_path / "log", Secrets({"TOKEN": "pässword"})
    for content, expected in [(b"", b""), (b"\xff p\xc3\xa4ssword" * 2, b"\xff *********" * 2)]:
        file.write_bytes(content)
        secrets.mask_file(file)
        assert file.read_bytes() == expected
