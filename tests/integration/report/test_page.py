"""The page of unusual runs, in a browser."""

import csv
import io
import random
import re
from importlib.resources import files

import pytest
from playwright.sync_api import expect

from accelci import events
from accelci.model import Baseline, Case, Comparison, NewWarning, Property, Selection, TestWarning
from accelci.report.write import write_reports
from accelci.results.folder import RunFolder
from support.runs import RunBuilder, attempt, cell


def page_of(builder, path):
    folder = builder.save(path)
    write_reports(builder.run(), folder)
    return folder.page


@pytest.mark.slow
def test_hostile_names_and_output_of_a_real_run_stay_text(project, show):
    hostile = "</script><img src=x onerror=alert(1)>{{script}}{0}&#"
    project.write(
        "test_it.py",
        f"""
        import os, pytest
        @pytest.mark.parametrize("name", [{hostile!r}])
        def test_it(name):
            print(name, "\\x1b]8;;javascript:alert(1)\\x07\\u202e")
            if os.environ["SIDE"] == "b":
                pytest.fail(name)
        def test_skip():
            if os.environ["SIDE"] == "b":
                pytest.skip('=HYPERLINK("x"),中文')
        """,
    )
    runners = {side: {"devices": 1, "env": {"SIDE": side}} for side in "ab"}
    project.workflow({"unit": {"kind": "pytest"}}, runners=runners)
    page = show(project.accelci("run").expect(1).folder / "index.html")
    expect(page.locator("h1")).to_have_text("1 failure, and no baseline to say whether it is new")
    for key in "12345678":
        page.keyboard.press(key)
        expect(page.locator("nav a").nth(int(key) - 1)).to_have_attribute("aria-current", "page")
        expect(page.locator("#app img, #app script")).to_have_count(0)
    page.keyboard.press("4")
    with page.expect_download() as download:
        page.get_by_text("Export CSV").click()
    rows = list(csv.reader(io.StringIO(download.value.path().read_text("utf-8-sig"))))
    assert rows[2][-1] == '\'=HYPERLINK("x"),中文'
    page.locator("a.item").first.click()
    expect(page.locator("dialog h2.name")).to_have_text(f"test_it.py::test_it[{hostile}]")
    expect(page.locator("dialog .tail")).to_contain_text(f"{hostile} \\u202e")
    assert page.locator("meta[http-equiv]").get_attribute("content").startswith("default-src 'none'")


def test_a_sick_machine_a_hang_and_versions(project, show):
    def builder(driver):
        return RunBuilder().add(events.VersionsRecorded(cell="unit/box", host="npu-01", versions={"driver": driver}))

    builder("23.0").tests({"hang": "passed", "lost": "passed"}).end().save(project.root / "base")
    stacks = "rank 1, pid 8: train\n  in load\n\nrank 0, pid 7: train\n  in barrier"
    ranks = (Case(name="rank 0", outcome="passed"), Case(name="rank 1", outcome="error", log="../../secret"))
    tests = {"hang": [attempt("not_run", "card 4 is Critical"), attempt("error", details=stacks, cases=ranks)]}
    sick = builder("24.1").tests(tests | {"lost": []}).passed_over(["lost"], "machine", "no healthy card is left")
    sick.add(events.CardQuarantined(host="npu-01", vendor="ascend", device=4, reason="it is Critical"))
    sick.end().save(project.root / "sick")
    project.write("../secret", "not of this run")
    merged = project.accelci("merge", "sick", "--baseline", "base", "--out", "merged").expect(1)
    for line in ("no healthy card is left [machine]", "driver 23.0 -> 24.1", "npu-01 [4] (ascend): it is Critical"):
        assert line in merged.output
    page = show(merged.folder / "index.html")
    expect(page.locator("main")).to_contain_text("npu-01 [4] (ascend) was quarantined: it is Critical")
    page.locator("a.tile", has_text="Machine").click()
    expect(page.locator(".cause h3")).to_have_text("no healthy card is left")
    page.keyboard.press("8")
    expect(page.locator(".differs dd")).to_have_text("24.1was 23.0")
    page = show(merged.folder / "index.html", "test=hang")
    expect(page.locator("dialog summary .name")).to_have_text(["rank 1, pid 8: train", "rank 0, pid 7: train"])
    expect(page.locator("dialog summary").first).to_contain_text("cut short")
    expect(page.locator("dialog .bare")).to_have_text(["rank 1", "rank 0"])


@pytest.mark.slow
def test_a_real_hang_shows_its_own_line_and_not_a_background_thread(project, show):
    project.pytest_suite(
        """
        import threading, time
        def test_hang():
            threading.Thread(target=threading.Event().wait, daemon=True).start()
            time.sleep(90)
        """,
        timeout="3s",
    )
    page = show(project.accelci("run").expect(1).folder / "index.html")
    page.keyboard.press("2")
    expect(page.locator(".cause pre")).to_contain_text("line 4, in test_hang")
    expect(page.locator(".cause pre")).not_to_contain_text("threading.py")


@pytest.mark.slow
def test_a_suite_that_waits_says_for_what(tmp_path, show):
    waiting = cell("wide/npu", selected=False, awaited_events=("schedule",), awaited_labels=("<b>wide",))
    page = show(page_of(RunBuilder(waiting).end(), tmp_path))
    expect(page.locator("h1")).to_have_text("Nothing to run: every suite waits for a trigger")
    expect(page.locator(".box.left-out")).to_have_text("waitsfor the event schedule or the label “<b>wide”")
    page.get_by_role("button", name="中文").click()
    expect(page.locator(".box.left-out")).to_have_text("等待触发需要事件“schedule”或标签“<b>wide”")


@pytest.mark.extended
@pytest.mark.slow
def test_a_run_without_a_clear_result_says_so(tmp_path, show):
    builders = {
        "The run was cancelled before it finished": RunBuilder().tests({"t": "passed", "u": []}).end(signal=15),
        "The run has no end: it was killed": RunBuilder().tests({"t": "failed"}),
        "Nothing to run: the change affects no cell": RunBuilder(cell("a/b", selected=False, unaffected=True)).end(),
        "Nothing to run: the repository has no self-hosted runner, and the change affects no hosted cell": RunBuilder(
            cell("a/b", selected=False, lacks_runner=True), selection=Selection(hosted_only=True)
        ).end(),
        "No verdict: 1 cell ran nothing": RunBuilder().tests({}).end(),
        "No verdict: a machine fault kept 1 test from running": RunBuilder().passed_over([], "machine", "down").end(),
    }
    for number, (headline, builder) in enumerate(builders.items()):
        page = show(page_of(builder, tmp_path / str(number)))
        expect(page.locator("h1")).to_have_text(headline)
        for key in "2345678":
            page.keyboard.press(key)
            expect(page.locator("nav a").nth(int(key) - 1)).to_have_attribute("aria-current", "page")


@pytest.mark.slow
@pytest.mark.extended
def test_the_page_of_100_000_tests_is_small_and_holds_the_end_of_every_log(tmp_path, show):
    chance, folder = random.Random(1), RunFolder(tmp_path)
    tests = {}
    for n in range(100_000):
        name = f"tests/unit/test_m{n // 200}.py::TestOp{n // 20}::test_case[{chance.getrandbits(24):x}-{n}]"
        tests[name] = attempt("passed", seconds=chance.random())
        if n % 50 == 0:
            noise = "".join(f"{chance.getrandbits(240):x}\n" for _ in range(200))  # it hardly packs
            log = folder.write_log("unit/box", name, f"{noise}the end of {n}".encode())
            details = f"{name}\n{noise[:2000]}\nkernels/k{n // 50 % 5}.py:9: ValueError"
            tests[name] = attempt("failed", f"ValueError: shape {n}", details=details, log=log, file="t.py", line=n)
    index = page_of(RunBuilder().tests(tests).end(), tmp_path)
    assert index.stat().st_size <= 4_000_000
    page = show(index, "view=failures")
    expect(page.locator(".summary")).to_have_text("2,000 tests, 5 causes")
    expect(page.locator(".cause > header .faint")).to_have_text(["400 tests"] * 5)
    page.keyboard.press("7")
    expect(page.locator(".summary")).to_have_text("100,000 tests")
    page.fill("input", "-99950]")
    expect(page.locator("a.item")).to_have_count(1)
    page.click("a.item")
    expect(page.locator("dialog .tail")).to_contain_text("the end of 99950")


def test_both_languages_have_the_same_phrases_with_the_same_figures():
    def phrases(language):
        source = (files("accelci.report.page") / "static" / f"{language}.js").read_text()
        return {key: set(re.findall(r"\{(\d)\}", text)) for key, text in re.findall(r'(\w+):\s+"(.*)",\n', source)}

    assert len(phrases("english")) > 100
    assert phrases("english") == phrases("chinese")


def test_warnings_properties_and_expected_failures(tmp_path, show):
    fallback, old = (TestWarning(category="UserWarning", message=text, count=2) for text in ("<b>to CPU</b>", "old"))
    tests = {
        "a": attempt("passed", warnings=(old, fallback), properties=(Property(name="loss", value="<i>0.5"),)),
        "b": attempt("skipped", warnings=(old,), xfail="xfailed"),
        "c": attempt("passed", xfail="xpassed"),
    }
    new = NewWarning(cell="unit/box", category="UserWarning", message=fallback.message)
    comparison = Comparison(baseline=Baseline(source="run", run="r0"), new_warnings=(new,))
    builder = RunBuilder().tests(tests).end().add(events.RunCompared(comparison=comparison, lineage=None))
    page = show(page_of(builder, tmp_path))
    expect(page.locator(".hero")).to_contain_text("1 xpassed, 1 passed, 1 xfailed")
    expect(page.locator("article h3")).to_have_text(["<b>to CPU</b>"])
    page.keyboard.press("9")
    expect(page.locator("article header")).to_contain_text(["new warningUserWarning · 2 times", "4 times"])
    page.locator("input").fill("old")
    expect(page.locator("a.item")).to_have_text(["a", "b"])
    page.locator("a.item").first.click()
    expect(page.locator("dialog section")).to_contain_text(["loss = <i>0.5", "new warning UserWarning: <b>to CPU"])
