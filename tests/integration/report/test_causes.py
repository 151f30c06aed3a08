"""Typed causes on the page, and in a rerun."""

from playwright.sync_api import expect

from accelci import events
from accelci.causes import Cause, Why
from accelci.report.write import write_reports
from support.runs import RunBuilder

WIDE = Why.TOO_WIDE(width=8, runner="<b>box</b>", widest=2)


def passed_over(test, outcome, reason, cause):
    return events.PassedOver(
        cell="unit/box", tests=(test,), outcome=outcome, reason=reason, message=str(cause), cause=cause
    )


def test_the_chinese_page_translates_causes(tmp_path, show):
    lost, split = Why.HOST_LOST(host="npu-01"), Why.CARD_SPLIT(card="ascend:4", host="npu-01")
    builder = RunBuilder().tests({"wide": [], "lost": []})
    builder.add(
        passed_over("wide", "skipped", "too_wide", WIDE),
        passed_over("lost", "not_run", "machine", lost),
        events.Notice(level="warning", text=str(split), cause=split),
        events.Notice(level="warning", text="a cause without its facts", cause=Cause(kind=Why.HOST_LOST)),
    )
    folder = builder.end().save(tmp_path)
    write_reports(folder.load(), folder)
    page = show(folder.page, locale="zh-CN")
    for text in ("npu-01 上的 ascend:4 已被切分为 vNPU", "主机 npu-01 已失联", "a cause without its facts"):
        expect(page.locator("main")).to_contain_text(text)
    page.locator("a.item").first.click()
    expect(page.locator("dialog .verdict")).to_contain_text("主机 npu-01 已失联")
    expect(page.locator("dialog .message")).to_have_text("主机 npu-01 已失联")
    page.keyboard.press("Escape")
    page.click("nav [data-view=skips]")
    expect(page.locator("main h3")).to_have_text("需要 8 个设备，而运行器 <b>box</b> 只有 2 个")
    page.get_by_text("English").click()
    expect(page.locator("main h3")).to_have_text(str(WIDE))


def test_a_rerun_keeps_the_causes_of_what_it_carries_over(project):
    project.pytest_suite(
        "import os, pytest\ndef test_a(): os.environ['MENDED']\n@pytest.mark.devices(8)\ndef test_wide(): assert False"
    )
    first = project.accelci("run").expect(1)
    again = project.accelci("rerun", env={"MENDED": "1"}).expect(0)
    assert again.outcomes() == {"test_a": "passed", "test_wide": "skipped"}
    assert again.test("test_wide")["cause"] == first.test("test_wide")["cause"]
    assert again.test("test_wide")["cause"]["kind"] == "too_wide"
