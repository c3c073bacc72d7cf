"""The load cache changes how long a load takes, and nothing else."""

import contextlib
import io
import json
import os
import sqlite3
import warnings
from unittest import mock

import pytest

from lowtide.core.engines import load_engine
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shortcuts import store
from lowtide.core.engines.shortcuts.cached import ParsedFiles
from lowtide.core.engines.shortcuts.store import NotCachedError, Store
from lowtide.core.results import gate
from marsh_files import add_variable, marsh, marsh_case
from support import ENGINE


@pytest.fixture
def project(tmp_path):
    project = marsh(tmp_path / "project")
    project.env["LOWTIDE_CACHE_DIR"] = str(tmp_path / "cache")
    project.write("t/a.yaml", [marsh_case("a", {"pay": 1000}, tax=100, lent=1005)])
    return project


def counted(result, what):
    return sum(event.get(what, 0) for event in result.events("load_cache"))


def ask(folder, inputs=b"question"):
    """Return what a new process would get, and whether it came from the file."""
    cache = Store(str(folder))
    found = cache.get(inputs, lambda: b"answer to " + inputs, bytes)
    cache.save()
    return found, cache.take_counts().hits == 1


def file_in(folder):
    (file,) = folder.rglob("*.sqlite")
    return file


@pytest.mark.engine
def test_an_edit_that_keeps_a_files_size_and_times_is_loaded(project):
    assert counted(project.call("run t").exited(0), "misses") > 20
    again = project.call("run t").exited(0)
    assert (counted(again, "hits") > 20, counted(again, "misses")) == (True, 0)
    for name, old, new, got in (
        ("variables/lent.py", "+ 5", "+ 6", "got 1006 "),
        ("parameters/tax/rate.yaml", "0.1", "0.2", "got 200 "),
    ):
        file = project.root / "marsh" / name
        before = file.stat()
        file.write_text(file.read_text().replace(old, new))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert got in project.call("run t").exited(1).text


def test_a_files_warning_and_its_error_come_on_every_load(project):
    add_variable(project, "odd", "return period is 1")
    for _ in range(2):
        assert "SyntaxWarning" in project.call("run t --details").exited(0).text
    project.write("marsh/parameters/tax/rate.yaml", "values: [")
    for _ in range(2):
        project.call("run t").refused("rate.yaml")


def test_a_copy_of_the_country_in_another_folder_names_its_own_files(project, tmp_path):
    project.call("run t").exited(0)
    twin = marsh(tmp_path / "twin")
    twin.env["LOWTIDE_CACHE_DIR"] = project.env["LOWTIDE_CACHE_DIR"]
    twin.write("t/a.yaml", [marsh_case("a", {}, broken=1)])
    result = twin.call("run t").exited(1)
    assert counted(result, "misses") == 0
    assert "at marsh/variables/broken.py:" in result.text


@pytest.mark.parametrize(
    "command",
    ["run t --exact --record", "run t --no-load-cache", "sweep t --reform-cache-size 2"],
)
def test_a_command_that_measures_or_is_told_so_leaves_the_cache_alone(project, tmp_path, command):
    assert not project.call(command).exited(0).events("load_cache")
    assert not (tmp_path / "cache").exists()


def test_a_run_under_a_limit_on_growth_is_compared_as_if_neither_had_the_cache(project):
    project.call("run t --out filling").exited(0)
    old = project.call("run t --out old").exited(0)
    assert counted(old, "hits")
    data, limited = old.data, "run t --baseline old --max-cpu-growth 50%"
    for seconds_saved, code in ((60, 0), (0, 1)):
        data["runs"][0] |= {"cpu_seconds": 0.01, "cpu_seconds_saved": seconds_saved}
        project.write("old/results.json", json.dumps(data))
        with mock.patch.object(gate, "LEAST_CPU_GROWTH", 0):
            assert not project.call(limited).exited(code).events("load_cache")


def test_a_limit_in_the_settings_turns_it_off_only_for_a_run_that_will_be_compared(project):
    project.write("pyproject.toml", '[tool.lowtide]\ncountry = "marsh"\nmax-cpu-growth = "9%"\n')
    assert project.call("run t").exited(0).events("load_cache")
    assert not project.call("run t --shard 1/2").exited(0).events("load_cache")


def test_each_load_gets_objects_of_its_own():
    engine = load_engine(ENGINE)
    config = engine.find("parameters.config")
    with Patches() as patches:
        ParsedFiles(engine, cache := Store()).apply(patches)
        first, second = (config.yaml.load(io.StringIO("a: [1]"), config.Loader) for _ in range(2))
    first["a"].clear()
    assert (second, cache.take_counts().hits) == ({"a": [1]}, 1)


def test_a_result_that_came_with_a_warning_is_not_kept(tmp_path):
    with pytest.raises(NotCachedError):
        Store(str(tmp_path)).get(b"", lambda: warnings.warn("old", stacklevel=1) or b"", bytes)


def overwritten(file):
    file.write_bytes(b"no database" * 1000)


def cut_short(file):
    file.write_bytes(file.read_bytes()[:5000])


def with_a_wrong_byte(file):
    file.write_bytes(file.read_bytes().replace(b"answer to", b"answer by"))


@pytest.mark.parametrize("damage", [overwritten, cut_short, with_a_wrong_byte])
def test_a_damaged_cache_gives_the_right_result_and_mends_itself(tmp_path, damage):
    assert [ask(tmp_path)[1] for _ in range(2)] == [False, True]
    damage(file_in(tmp_path))
    assert ask(tmp_path) == (b"answer to question", False)
    ask(tmp_path)
    assert ask(tmp_path) == (b"answer to question", True)


def test_a_cache_that_cannot_be_written_gives_the_right_result(tmp_path):
    (tmp_path / "file").write_text("")
    assert [ask(tmp_path / "file") for _ in range(2)] == [(b"answer to question", False)] * 2


def test_a_cache_that_another_command_is_writing_is_left_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_SECONDS_TO_WAIT_FOR_A_WRITER", 0.01)
    ask(tmp_path)
    with contextlib.closing(sqlite3.connect(file_in(tmp_path))) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert ask(tmp_path) == (b"answer to question", False)
    assert ask(tmp_path) == (b"answer to question", True)


def test_the_cache_starts_again_once_it_is_too_large(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 100_000)
    for number in range(20):
        ask(tmp_path, bytes([number]) * 30_000)
        assert file_in(tmp_path).stat().st_size < 140_000
