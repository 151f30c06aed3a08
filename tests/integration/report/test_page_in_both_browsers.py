"""Finding one's way through the page, in Chromium and in Firefox."""

import functools
import http.server
import shutil
import threading

import pytest

from accelci.report.write import write_reports
from rig.needs import require
from support.browser import GECKODRIVER, chromium_reader, firefox_reader
from support.project import wait_until
from support.runs import RunBuilder, attempt

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("both browsers")]  # each starts once

CRASH = """Fatal Python error: Segmentation fault

Current thread 0x00007f (most recent call first):
  File "/src/ops.py", line 7 in launch
  File "/src/test_it.py", line 3 in test_crash
""" + "".join(f'  File "/env/site-packages/pluggy/_hooks.py", line {n} in __call__\n' for n in range(20))


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def reader(request):
    require(shutil.which("chromium"), "chromium is not on the PATH")
    require(request.param == "chromium" or GECKODRIVER.exists(), "Firefox needs what .ci/set-up installs")
    with (chromium_reader if request.param == "chromium" else firefox_reader)() as opened:
        yield opened


@pytest.fixture
def folder(tmp_path):
    folder = RunBuilder().save(tmp_path / "run")
    long, crash = (folder.write_log("unit/box", "t", text.encode()) for text in ("first\n" + "x\n" * 19_999, CRASH))
    tests = {f"t{n:03}": "passed" for n in range(400)}
    tests["hang"] = attempt("error", "timed out after 5 s: rank 1 is in `step`; ranks 0 and 2 wait in `sum`", log=long)
    tests["crash"] = attempt("error", "the test's process was killed by SIGSEGV (Segmentation fault)", log=crash)
    tests["moved"] = [attempt("failed", host="npu-07"), attempt("passed")]
    builder = RunBuilder().tests(tests).end()
    folder.journal.unlink()
    write_reports(builder.run(), builder.save(folder.path))
    return folder


@pytest.mark.extended
def test_keys_keep_their_place_in_a_long_list(folder, reader):
    reader.open(f"{folder.page.as_uri()}#view=tests&test=t350")
    reader.press("j")
    reader.sees("dialog h2.name", "t351")
    reader.press("Escape")
    reader.sees("a.item:focus", "t351")

    reader.open(f"{folder.page.as_uri()}#view=tests&outcome=passed")
    reader.script("[...document.querySelectorAll('a.item')].at(-1).focus()")
    reader.sees("a.item:focus", "t099")
    reader.press("j")
    reader.sees("a.item:focus", "t100")


def test_back_leaves_the_list_after_a_test_was_read(folder, reader):
    reader.open(folder.page.as_uri())
    reader.press("2")
    reader.sees(".cause a.item", "hang", "crash", "moved")
    reader.click("a.item")
    reader.sees("dialog h2.name", "hang")
    reader.press("j")
    reader.sees("dialog h2.name", "crash")
    reader.press("Escape")
    reader.sees("a.item:focus", "crash")
    reader.sees("dialog[open]")
    wait_until(lambda: "test=" not in reader.script("location.hash"))
    reader.script("history.back()")
    reader.sees("nav [aria-current]", "Overview")


def test_a_crash_shows_its_own_frames_and_search_knows_every_attempt(folder, reader):
    reader.open(f"{folder.page.as_uri()}#view=failures&q=crash")
    reader.sees(".cause .output", "\n".join(CRASH.splitlines()[n] for n in (0, 3, 4)))
    reader.open(f"{folder.page.as_uri()}#view=tests&q=npu-07")
    reader.sees("a.item", "moved")


def test_our_own_causes_are_in_chinese(folder, reader):
    reader.open(f"{folder.page.as_uri()}#view=failures&outcome=error")
    reader.click("#language")
    hang = "5 秒后超时：rank 1 位于 `step`；rank 0 和 2 等待于 `sum`"
    reader.sees(".cause h3", hang, "测试进程被 SIGSEGV (Segmentation fault) 终止")
    reader.click("#language")


def test_over_http_the_whole_log_is_shown_in_a_pane_with_a_focus_ring(folder, reader):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder.path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        reader.open(f"http://127.0.0.1:{server.server_port}/index.html#view=failures&test=hang")
        assert "first" not in reader.texts("dialog .tail")[0]
        reader.click("dialog a.log")
        wait_until(lambda: "first" in reader.texts("dialog .tail")[0], seconds=20)
        assert reader.script("getComputedStyle(document.querySelector('dialog .tail')).outlineStyle") == "solid"
        server.shutdown()
