"""Which copy of a package the tests import."""

import sysconfig
import venv

import pytest

# A rank that is spawned must get the same copy.
TEST = """
import multiprocessing, os, ops
def copy(): return ops.COPY
def test_it(): assert copy() == os.environ["EXPECTED"]
def test_child():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(eval, ["__import__('ops').COPY"]) == os.environ["EXPECTED"]
"""
SITE = "$(python3 -c 'import sysconfig; print(sysconfig.get_path(\"purelib\"))')"


def install(copy):
    return f"mkdir -p {SITE}/ops && echo 'COPY = \"{copy}\"' >{SITE}/ops/__init__.py"


def suite(expected, env=None, **keys):
    return {"kind": "pytest", "paths": ["tests"], "env": {"EXPECTED": expected, **(env or {})}, **keys}


def write_project(project):
    project.write("ops/__init__.py", "COPY = 'checkout'")
    project.write("site/ops/__init__.py", "COPY = 'path'")
    project.write("tests/test_it.py", TEST)


@pytest.mark.extended
@pytest.mark.everywhere
def test_the_build_wins_over_the_checkout_and_a_release_does_not(backend):
    write_project(backend.project)
    release = {"setup": install("release")}
    suites = {"built": suite("build", build=install("build"), **release)}
    suites["in-place"] = suite("checkout", build="true", **release)
    backend.project.workflow(suites)
    backend.project.accelci("run").expect(0)


def test_pythonpath_wins_also_for_a_plugin_and_where_pytest_puts_the_checkout_first(project, tmp_path):
    write_project(project)
    venv.create(tmp_path / "image", symlinks=True)
    [packages] = tmp_path.glob("image/lib/*/site-packages")
    (packages / "ops.py").write_text("COPY = 'release'")
    (packages / "tools.pth").write_text(sysconfig.get_path("purelib"))
    project.write("pytest.ini", "[pytest]")
    project.write("packaged/__init__.py", "")
    project.write("packaged/test_it.py", TEST)
    path = {"PYTHONPATH": "site"}
    suites = {
        "release": suite("checkout"),
        "plugin": suite("path", path | {"PYTEST_PLUGINS": "ops"}, args="-p ops"),
        "packaged": suite("path", path, paths=["packaged"], args="-k 'not child'"),
    }
    project.workflow(suites, {"devices": 1, "python": str(tmp_path / "image/bin/python")})
    project.accelci("run").expect(0)


def test_the_checkout_stays_where_it_holds_the_tests_or_the_copy_adds_nothing(project):
    write_project(project)
    project.write("conftest.py", "")
    project.write("ops/tests/__init__.py", "")
    project.write("ops/tests/test_it.py", "import ops\ndef test_it(): assert ops.COPY == 'checkout'")
    project.write("same/ops/__init__.py", "COPY = 'checkout'")
    project.write("covered/test_it.py", "import ops\ndef test_it(): pass")
    project.write(".coveragerc", "[run]\nomit = ops/tests/*")
    suites = {
        "inside": suite("", {"PYTHONPATH": "site"}, paths=["ops"]),
        "covered": suite("", {"PYTHONPATH": "same"}, paths=["covered"], args="--cov=ops --cov-fail-under=100"),
    }
    project.workflow(suites, {"devices": 1})
    project.accelci("run").expect(0)
