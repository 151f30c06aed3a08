"""Unusual but valid surroundings."""

import os
import shutil

import pytest

from rig import needs

GBK = os.fsdecode("项目测".encode("gbk"))


@pytest.fixture
def gbk_project(project):
    project.root = project.root.rename(project.root.with_name(GBK))
    return project


def test_a_run_in_a_folder_that_is_not_utf_8_can_be_repeated_from_elsewhere(gbk_project):
    project = gbk_project
    project.workflow({"job": {"kind": "command", "command": 'test -n "$FIXED" || { pwd; false; }'}}, file=f"{GBK}.yaml")
    first = project.accelci("run", f"{GBK}.yaml", "--out", GBK).expect(1)
    assert r"\udccf" in first.results["info"]["folder"]
    assert (first.folder / "index.html").is_file()
    project.root = project.root.parent
    project.accelci("rerun", first.folder, "--out", "again", env={"FIXED": "1"}).expect(0)
    assert project.accelci("merge", first.folder, "--out", "merged").expect(1).outcomes() == {"job": "failed"}


def test_ctest_entries_keep_paths_that_are_not_utf_8(gbk_project):
    needs.require(shutil.which("ctest"), "needs cmake")
    script = gbk_project.write("tests/op.sh", "true")
    gbk_project.write("build/CTestTestfile.cmake", b'add_test(op "/bin/sh" "%b")' % bytes(script))
    gbk_project.workflow({"ops": {"kind": "ctest", "root": "build"}})
    assert gbk_project.accelci("run").expect(0).outcomes() == {"op": "passed"}
