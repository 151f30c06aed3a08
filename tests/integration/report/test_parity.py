"""A test that has no entry on one runner is a gap there, with the reason."""

import csv
import io
import subprocess

import pytest
from playwright.sync_api import expect

from support.project import BIN

pytestmark = pytest.mark.slow

TWO = "def test_a(): pass\ndef test_b(): pass\n"
ON_THE_PORT = "import os, pytest\nif os.environ.get('SIDE') == 'port': {}\n"


@pytest.fixture
def suite(project):
    project.write("test_skipped.py", ON_THE_PORT.format("pytest.skip('no kernel', allow_module_level=True)") + TWO)
    project.write("test_broken.py", ON_THE_PORT.format("import triton_npu") + TWO)
    project.write("ops/conftest.py", ON_THE_PORT.format("pytest.skip('no ops', allow_module_level=True)"))
    project.write("ops/test_op.py", TWO)
    project.write("test_fine.py", TWO)
    return project


def gaps(page):
    with page.expect_download() as download:
        page.get_by_text("Export CSV").click()
    return list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))


def test_files_and_folders_that_are_skipped_or_broken_and_a_failed_build(suite, show):
    runners = {side: {"devices": 1, "env": {"SIDE": side}} for side in ("cpu", "port", "unbuilt")}
    suite.workflow({"unit": {"kind": "pytest", "build": "test $SIDE != unbuilt"}}, runners=runners)
    page = show(suite.accelci("run").expect(1).folder / "index.html", "view=parity")
    rows = {row["test"]: row for row in gaps(page)}
    expect(page.locator("td.lags[data-column=port]")).to_have_count(6)
    assert len(rows) == 8
    assert all("the build" in row["unbuilt message"] for row in rows.values())
    for file, reason in (
        ("test_skipped.py", "no kernel"),
        ("test_broken.py", "triton_npu"),
        ("ops/test_op.py", "no ops"),
    ):
        assert reason in rows[f"{file}::test_b"]["port message"]
    page.locator("td.lags[data-column=port] a").first.click()
    expect(page.locator("dialog .message")).to_be_visible()


@pytest.mark.extended
def test_merged_files_and_the_list_of_changes(suite, show):
    for side in ("cpu", "port"):
        command = [BIN / "pytest", "--continue-on-collection-errors", f"--junitxml={side}.xml"]
        subprocess.run(command, cwd=suite.root, env=suite.env | {"SIDE": side}, capture_output=True, check=False)
    suite.accelci("merge", "cpu.xml", "port.xml", "--out", "both").expect(1)
    rows = gaps(show(suite.root / "both/index.html", "view=parity"))
    assert len(rows) == 6
    assert all(any(words in str(row) for words in ("no kernel", "triton_npu", "no ops")) for row in rows), rows

    suite.accelci("merge", "cpu.xml", "--out", "before").expect(0)
    after = suite.accelci("merge", "port.xml", "--out", "after", "--baseline", "before").expect(1)
    page = show(after.folder / "index.html", "view=changes")
    for reason in ("no kernel", "triton_npu", "no ops"):
        expect(page.locator(".row", has_text=reason)).to_have_count(2)
