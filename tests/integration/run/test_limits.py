"""Unusual but valid surroundings."""

import fcntl
import os
import shutil

import pytest

from accelci.backends import folder_cache
from accelci.backends.kept_locks import kept_locks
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


def test_many_caches_stay_locked_with_few_open_files(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELCI_STATE", str(tmp_path))
    before = len(os.listdir("/proc/self/fd"))
    try:
        folders = [folder_cache.take_cache(f"{n % 400}", "a cache").parent for n in range(1024)]
        assert len(os.listdir("/proc/self/fd")) - before < 140
        assert {folder_cache.lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB) for folder in folders} == {None}
    finally:
        kept_locks.release()
    assert all(map(folder_cache.remove, set(folders)))
