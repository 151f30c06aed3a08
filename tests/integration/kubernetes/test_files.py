"""Pods share no folder, and yet a suite finds what its set-up, its build and its fixtures have made."""

import pytest

from support.backends import ON_CLUSTER

pytestmark = ON_CLUSTER

CMAKE = """
cmake_minimum_required(VERSION 3.20)
project(pods NONE)
enable_testing()
add_test(NAME prepare COMMAND sh -c "hostname >prepared; rm stale")
add_test(NAME use COMMAND sh ${CMAKE_SOURCE_DIR}/use.sh)
set_tests_properties(prepare PROPERTIES FIXTURES_SETUP data)
set_tests_properties(use PROPERTIES FIXTURES_REQUIRED data RESOURCE_GROUPS "2,npu:1")
"""
USE = """
set -ex
test "$(cat prepared)" != "$(hostname)"
test ! -e stale
test "$(id -u)" = 1500
python3 -c 'import from_setup, from_build'
git status --short
cp ~/from-setup made.txt
cp ~/from-setup ~/kept/
"""
PACKAGES = "$(python3 -c 'import site; print(site.getsitepackages()[0])')"


@pytest.mark.extended
def test_set_up_build_fixtures_and_caches_reach_other_pods(ascend, cluster, tmp_path):
    ascend.write("CMakeLists.txt", CMAKE)
    ascend.write("use.sh", USE)
    suite = {
        "kind": "ctest",
        "root": "build",
        "setup": [f"touch {PACKAGES}/from_setup.py", "hostname >~/from-setup"],
        "build": ["cmake ..", "touch stale", f"touch {PACKAGES}/from_build.py"],
        "caches": ["~/kept"],
        "artifacts": ["made.txt"],
    }
    runner = {"user": "1500", "cache_volume": "kept"}
    ascend.workflow({"ops": suite}, runner)
    ascend.write("build/.gitkeep", "")
    ascend.commit()
    (kept := tmp_path / "kept").mkdir()
    kept.chmod(0o777)
    with cluster.claim_on("kept", kept):
        first = ascend.accelci("run").expect(0)
        # A new environment would name another pod than the cache does.
        again = {"kind": "command", "command": "cmp ~/from-setup ~/kept/from-setup"}
        ascend.workflow({"ops": {key: suite[key] for key in ("root", "setup", "caches")} | again}, runner)
        ascend.accelci("run").expect(0)
    assert first.outcomes() == {"prepare": "passed", "use": "passed"}
    [made] = first.folder.glob("artifacts/*/made.txt")
    assert made.read_text().startswith("accelci-")
    assert len([*kept.glob("*/environments/*.tar.gz")]) == 1
    assert not (ascend.root / "build/CMakeCache.txt").exists()
    assert "environment: ops of" in ascend.accelci("clean", "--older-than=0").expect(0).output
