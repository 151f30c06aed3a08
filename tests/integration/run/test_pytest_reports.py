"""A test's properties, warnings and expected failures, and its own time limit."""

import pytest
from lxml import etree

TESTS = """
import os, warnings, pytest
warnings.warn("imported without a card")
class Unprintable:
    def __str__(self): raise ValueError
@pytest.fixture
def late(record_property):
    yield
    record_property("peak", 2.5)
def test_measures(record_property, late):
    record_property("loss", 1)
    record_property("loss", os.environ["HUB_TOKEN"])
    record_property("odd", Unprintable() if os.environ["ODD"] else "<test_it.Unprintable")
    warnings.simplefilter("always")
    for _ in range(3): warnings.warn("aten::mul falls back to CPU", RuntimeWarning)
def test_breaks():
    warnings.warn("sent " + os.environ["HUB_TOKEN"])
    assert os.path.exists("../mended")
@pytest.mark.xfail(reason="no kernel")
def test_xfails(): assert 0
@pytest.mark.xfail(reason="no kernel")
def test_xpasses(): pass
"""


@pytest.mark.variants
@pytest.mark.parametrize("keys", [{}, {"workers": 2}])
def test_all_is_kept_masked_and_carried_into_a_rerun(project, keys):
    project.env["HUB_TOKEN"] = "hf-0123456789"
    project.env["ODD"] = "" if keys else "1"  # xdist cannot send such a value
    project.pytest_suite(TESTS, {"devices": 1}, **keys)
    project.commit()
    runs = [project.accelci("run").expect(1)]
    (project.root.parent / "mended").touch()
    runs.append(project.accelci("rerun").expect(0))
    assert "2 passed, 1 xpassed, 1 xfailed" in runs[1].output
    for run in runs:
        [measured] = run.test("test_measures")["attempts"]
        values = [(each["name"], each["value"].partition(" ")[0]) for each in measured["properties"]]
        assert values == [("loss", "1"), ("loss", "***"), ("odd", "<test_it.Unprintable"), ("peak", "2.5")]
        warning = {"category": "RuntimeWarning", "message": "aten::mul falls back to CPU", "file": "test_it.py"}
        assert measured["warnings"] == [warning | {"line": 14, "count": 3}]
        expected = [run.test(name)["attempts"][0] for name in ("test_xfails", "test_xpasses")]
        assert [(each["outcome"], each["xfail"]) for each in expected] == [
            ("skipped", "xfailed"),
            ("passed", "xpassed"),
        ]
        assert "falls back to CPU (3 times, in 1 test)" in run.output
        assert "imported without a card (1 time, in collection)" in run.output
        assert "UserWarning: sent *** (1 time" in run.output
        junit = etree.parse(run.folder / "junit.xml")
        assert junit.xpath("//testsuite/properties/*[@name='test_it.py::test_measures::peak']/@value") == ["2.5"]
        assert not [file for file in run.folder.rglob("*.*") if file.is_file() and b"0123456789" in file.read_bytes()]


@pytest.mark.extended
@pytest.mark.variants
@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"workers": 2}])
def test_a_timeout_mark_wins_over_the_suites_limit(project, keys):
    source = "import time, pytest\n@pytest.mark.timeout({})\ndef test_it(): time.sleep({})"
    suites = {}
    for name, mark, sleep, limit in [("longer", 60, 5, "4s"), ("none", 0, 5, "4s"), ("shorter", "timeout=1", 50, "2m")]:
        project.write(f"test_{name}.py", source.format(mark, sleep))
        suites[name] = {"kind": "pytest", "paths": [f"test_{name}.py"], "timeout": limit, **keys}
    project.workflow(suites, {"devices": 3})
    run = project.accelci("run").expect(1)
    assert [run.outcomes(f"{name}/box")["test_it"] for name in suites] == ["passed", "passed", "error"]
    assert "timed out after 1" in run.test("test_it", "shorter/box")["message"]
