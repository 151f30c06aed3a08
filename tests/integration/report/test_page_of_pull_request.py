"""The report of a real pull request, in a browser."""

import csv
import re
import shlex
import shutil

import pytest
from playwright.sync_api import expect

from support import showcase

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pull request")]  # its runs are made once

VIEWS = ("overview", "failures", "changes", "parity", "timeline", "skips", "tests", "versions")


@pytest.fixture(scope="module")
def pull_request(tmp_path_factory):
    return showcase.run_all(tmp_path_factory.mktemp("showcase"))


@pytest.fixture
def index(pull_request):
    return pull_request[1].folder / "index.html"


@pytest.mark.extended
def test_each_failure_has_its_label_in_the_terminal_the_page_and_the_comment(pull_request, show, tmp_path):
    project, run = pull_request
    first, second, head = project.git("log", "--reverse", "--format=%H").split()
    labels = {
        "test_reduce_scatter[2]": ("new", f"passed on main at {second[:8]}"),
        "test_all_to_all": ("already failing", f"fails on main since {first[:8]} or earlier"),
        "test_barrier": ("flaky", "failed and passed in 1 of 2 runs on main"),
    }
    # Elsewhere, with no history.
    elsewhere = {"ACCELCI_STATE": str(tmp_path / "none")}
    moved = shutil.copytree(run.folder, tmp_path / "moved")
    (moved / "index.html").unlink()
    rebuilt = project.accelci("report", moved, env=elsewhere).expect(0).output
    publish = ("publish", moved, "--dry-run", "--repo", "o/r", "--sha", head, "--pr", 1)
    comment = project.accelci(*publish, env=elsewhere).expect(0).output
    page = show(moved / "index.html")
    expect(page.locator("h1")).to_have_text("This change brings 3 new failures")
    for test, (name, evidence) in labels.items():
        for terminal in (run.output, rebuilt):
            assert f"::{test}\n  [{name}: {evidence}]\n" in terminal
        expect(page.locator(".row", has_text=test)).to_contain_text(evidence)
        page.locator("a.item", has_text=test).click()
        expect(page.locator("dialog .verdict > p").first).to_have_text(name + evidence)
        page.keyboard.press("Escape")
        after_its_name = comment.partition(test)[2].partition("test_comm.py::")[0]
        assert evidence in after_its_name, comment
    assert "Used to run, now skipped\n  ops/ascend  test_ops.py::test_fused_adam\n" in run.output
    expect(page.locator("section", has_text="Used to run, now skipped")).to_contain_text("test_fused_adam")
    assert "test_fused_adam" in comment.partition("now skipped")[2]
    assert "Failures: 3 new, 1 already failing, 1 flaky." in run.output
    in_tests = re.search(r"Card time \(4 cards, .*\): (\d+%) in tests", run.output)[1]
    expect(page.locator("main")).to_contain_text(f"{in_tests} of the card time")


@pytest.mark.extended
def test_a_link_opens_a_failure_whose_command_repeats_it(pull_request, index, show, tmp_path):
    page = show(index, "view=failures")
    expect(page.locator(".summary")).to_have_text("5 tests, 3 causes")
    page.keyboard.press("/")
    page.keyboard.type("ALIGNED [4]")
    expect(page.locator(".summary")).to_have_text("1 test, 1 cause")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator("dialog")).to_be_visible()

    page = show(index, page.url.partition("#")[2])
    sheet = page.locator("dialog")
    expect(sheet.locator("h2.name")).to_have_text("test_comm.py::test_reduce_scatter[4]")
    expect(sheet.locator("summary .where")).to_have_text([re.compile(r"\S+ \[[01]\]")] * 2)
    expect(sheet.locator("details[open] .tail .ansi-2")).to_have_text("INFO")
    expect(sheet.locator(".record [role=img]")).to_have_count(3)
    assert "4 ranks joined" in (index.parent / sheet.locator("a.log").last.get_attribute("href")).read_text()
    sheet.get_by_text("Copy command").click()
    expect(sheet.locator(".command button")).to_have_text("Copied")
    command = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    again = pull_request[0].accelci(*command[1:], "--out", tmp_path / "again").expect(1)
    assert again.outcomes() == {"test_reduce_scatter[4]": "failed"}
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(re.compile("test="))
    expect(page.locator("input")).to_have_value("ALIGNED [4]")


@pytest.mark.extended
def test_the_views_show_the_run(index, show):
    page = show(index)
    page.locator("a.box").nth(3).click()
    expect(page.locator("a.item")).to_have_text(["test_comm.py::test_all_to_all"])
    page.keyboard.press("3")
    expect(page.locator("main h2")).to_have_text(["Used to run, now skipped1", "Fixed2"])
    page.keyboard.press("4")
    expect(page.locator(".summary")).to_contain_text("7 of 17 tests")
    page.select_option("[name=lagging]", "mlu")
    expect(page.locator("tbody tr")).to_have_count(2)
    with page.expect_download() as download:
        page.get_by_text("Export CSV").click()
    assert list(csv.reader(download.value.path().read_text("utf-8-sig").splitlines()))[:2] == [
        ["suite", "test", "ascend", "ascend message", "mlu", "mlu message"],
        ["ops", "test_ops.py::test_cast[bfloat16]", "passed", "", "skipped", "this card has no bfloat16"],
    ]
    page.keyboard.press("5")
    expect(page.locator(".lane:not(.axis)")).to_have_count(4)
    expect(page.locator(".track .use-retry")).to_have_count(5)
    page.keyboard.press("6")
    expect(page.locator("h3")).to_have_text(["the fused kernel was not built", "this card has no bfloat16"])
    page.keyboard.press("7")
    page.select_option("[name=outcome]", "passed")
    expect(page.locator(".row")).to_have_count(27)
    page.go_back()
    expect(page.locator("nav [aria-current]")).to_contain_text("Skips")


@pytest.mark.extended
def test_the_browser_chooses_language_and_theme_and_a_phone_needs_no_sideways_scrolling(index, show):
    page = show(index, locale="zh-CN", color_scheme="dark", viewport={"width": 360, "height": 700})
    expect(page.locator("h1")).to_have_text("此变更引入了 3 个新的失败")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    for language in ("zh-CN", "en"):
        expect(page.locator("html")).to_have_attribute("lang", language)
        for view in VIEWS:
            page.click(f"nav [data-view={view}]")
            expect(page.locator("nav [aria-current]")).to_have_attribute("data-view", view)
            assert page.evaluate("document.documentElement.scrollWidth") == 360, view
        page.click("#language")
    page.click("#theme")
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "light")
