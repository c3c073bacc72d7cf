"""report.html, in headless Chromium."""

import json
import os
import shutil

import pytest

from marsh_files import marsh, marsh_case
from support import Project, case, failing, fault, reformed

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
NAME = "</script><img src=x onerror=document.title='hacked'>"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM and not os.environ.get("LOWTIDE_REQUIRE_BROWSER"):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)


@pytest.fixture
def visit(browser):
    page, trouble = browser.new_page(), []
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request))

    def visit(result):
        page.goto((result.out / "report.html").as_uri())
        return page

    yield visit
    page.close()
    assert trouble == []


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("html"))
    project.write("a.yaml", [reformed(20), failing(NAME), case(), fault("sleeps", 1.5)])
    return project, project.call("sweep a.yaml --reform-cache-size 0,2 --memory 1GiB").exited(1)


def test_the_chart_the_table_and_the_failures(visit, sweep):
    page = visit(sweep[1])
    counts = [page.locator(f"svg .{kind}").count() for kind in ("curve", "build", "budget", "kill")]
    assert counts == [2, 2, 1, 0]
    box = page.locator("svg").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.95, box["y"] + 100)
    assert "sleeps" in page.inner_text("#tip")
    page.mouse.move(box["x"] + box["width"] * 0.08, box["y"] + 100)
    assert "loading" in page.inner_text("#tip")

    page.click("#cases th:has-text('Time') button")
    assert "sleeps" in page.inner_text("#cases tbody tr >> nth=0")
    page.select_option("#outcome", "failed")
    page.fill("#filter", "SCRIPT cache 2)")
    assert page.locator("#cases tbody tr td:nth-child(3)").all_inner_texts() == [NAME]
    assert NAME in page.inner_text("#failures")
    assert page.title() == "lowtide: Failed (exit 1)."


def test_light_and_dark(visit, sweep):
    page = visit(sweep[1])

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light == "rgb(255, 255, 255)"
    page.click("#theme")
    assert background() == light


def test_restarts_and_kills_are_marked(visit, project):
    project.write("a.yaml", [fault("hoards", 20)] * 15 + [fault("swells", 2000)])
    budget = project.loaded_mib() + 250
    page = visit(project.call(f"run a.yaml --workers 1 --memory {budget}MiB").exited(3))
    assert [page.locator(f"svg .{kind}").count() for kind in ("restart", "kill")] == [1, 1]


def test_fifty_thousand_cases_put_one_page_of_rows_in_the_document(visit, sweep, project):
    header = sweep[1].events("run")[0] | {"planned_runs": 1, "concludes": False}
    header["entries"] = [["a.yaml", n, n + 1, f"case {n}"] for n in range(50_000)]
    ends = [{"event": "end", "case": f"a.yaml::{n}", "outcome": "passed"} for n in range(50_000)]
    events = [header, *ends, sweep[1].events("finish")[0]]
    project.write("big/journals/1.jsonl", "".join(json.dumps(event) + "\n" for event in events))
    page = visit(project.call("report big --out merged").exited(0))
    assert page.inner_text("#count") == "1 to 100 of 50,000"
    assert page.locator("#cases tbody tr").count() == 100
    page.fill("#filter", "49999")
    assert page.inner_text("#count") == "1 to 2 of 2"


def test_a_profiles_table_sorts_and_its_flame_graph_zooms(visit, project):
    project.write("a.yaml", [fault("needs_sleep", 0.6), fault("spikes", 40), fault("sleeps", 0.4)])
    page = visit(project.call("profile a.yaml").exited(0))
    first = ".variables tbody tr td >> nth=0"
    assert page.inner_text(first) == "sleeps"
    page.click(".variables th:has-text('Added') button")
    assert page.inner_text(first) == "spikes"
    page.fill("#added input", "NEEDS")
    assert page.locator(".variables tbody tr").count() == 1

    whole, bar = (
        page.locator(".flames").bounding_box()["width"],
        ".flames button:text-is('needs_sleep')",
    )
    assert page.locator(bar).bounding_box()["width"] < whole * 0.8
    page.click(bar)
    assert page.locator(bar).bounding_box()["width"] == pytest.approx(whole, abs=1)
    assert page.locator(".flames button:text-is('spikes')").count() == 0


def test_a_tree_can_be_folded_and_searched(visit, tmp_path):
    project = marsh(tmp_path)
    project.write("a.yaml", [marsh_case(NAME, {"pay": 1000}, net=NAME)])
    page = visit(project.call("explain a.yaml").exited(0))
    prize, rate = (page.locator(".tree p", has_text=text) for text in ("prize@", "tax.rate"))
    assert (prize.is_visible(), rate.is_visible()) == (False, True)
    page.fill(".tree input", "PRIZE")
    assert (prize.is_visible(), rate.is_visible()) == (True, False)
    page.fill(".tree input", "")
    assert (prize.is_visible(), rate.is_visible()) == (False, True)
    page.click("text=Fold all")
    assert not rate.is_visible()
    assert page.title() == "lowtide: Done (exit 0)."


def test_a_red_run_has_its_totals_first_and_each_cases_yaml_beside_its_failure(visit, project):
    project.write("tests/deep/a.yaml", [case(), failing("too low")])
    project.write("tests/deep/b.yaml", [case()])
    page = visit(project.call("run tests").exited(1))
    text = page.inner_text("body")
    assert text.index("2 passed, 1 failed") < text.index("What failed")
    assert "salary: 1000" in page.inner_text("#failures")
    assert "Run" not in page.locator("#cases th").all_inner_texts()
    assert "tests/deep" not in page.inner_text("#cases tbody")
