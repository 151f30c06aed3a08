"""A project with a past and a pull request, really run on simulated cards. It makes the README's picture:

PYTHONPATH=tests python -m support.showcase docs/images/report.png
"""

import sys
import tempfile
from pathlib import Path

import yaml

from rig.tools import FakeTools
from support.browser import chromium
from support.project import Project

OPS = """
    import os, time
    import pytest
    import engine

    VENDOR = os.environ.get("ACCELCI_VENDOR")

    @pytest.fixture(autouse=True)
    def work():
        time.sleep(engine.PACE)

    @pytest.mark.parametrize("size", range(2, 8))
    def test_softmax(size):
        assert sum(engine.softmax([0.5] * size)) == pytest.approx(1)

    @pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
    def test_cast(dtype):
        if (VENDOR, dtype) == ("mlu", "bfloat16"):
            pytest.skip("this card has no bfloat16")

    def test_top_k():
        assert engine.top_k([3, 1, 2], 2) == [3, 2]

    def test_fused_adam():
        if VENDOR == "ascend" and not engine.FUSED:
            pytest.skip("the fused kernel was not built")
"""
COMM = """
    import os, pathlib, time
    import pytest
    import engine

    VENDOR = os.environ.get("ACCELCI_VENDOR")

    @pytest.fixture(autouse=True)
    def work():
        time.sleep(2 * engine.PACE)

    @pytest.mark.parametrize("ranks", [2, 4, 8])
    def test_reduce_scatter(ranks):
        print(f"\\x1b[32mINFO\\x1b[0m {ranks} ranks joined")
        shards = engine.scatter(list(range(16)), ranks)
        assert len(shards) == ranks

    def test_all_to_all():
        assert VENDOR != "mlu", "all_to_all is not implemented"

    def test_barrier():
        tries = pathlib.Path(os.environ["TRIES"], VENDOR)
        with tries.open("a") as file:
            file.write(".")
        if VENDOR == "ascend" and len(tries.read_text()) in (2, 4, 5):
            raise TimeoutError("rank 1 did not reach the barrier")

    def test_broadcast():
        assert engine.scatter([1], 1) == [[1]]
"""
ENGINE = """
    import math, os

    PACE = {pace}
    FUSED = {fused}

    def softmax(values):
        return [math.exp(value) / sum(map(math.exp, values)) for value in values]

    def top_k(values, k):
        return sorted(values, reverse={top_k})[:k]

    def scatter(values, ranks):
        if {unaligned} and os.environ["ACCELCI_VENDOR"] == "ascend" and ranks > 1:
            raise ValueError(f"a bucket of {{len(values)}} is not aligned for {{ranks}} ranks")
        return [values[rank::ranks] for rank in range(ranks)]
"""


def run_all(base, pace=0.02):
    """Two runs of main, then the pull request. Returns the project, and the last run."""
    project, tools = Project(base), FakeTools(base / "tools")
    tools.ascend(range(2))
    tools.mlu(range(2))
    (base / "tries").mkdir()
    project.env |= {"PATH": f"{tools.path}:{project.env['PATH']}", "PYTHONDONTWRITEBYTECODE": "1"}
    project.write("test_ops.py", OPS)
    project.write("test_comm.py", COMM)
    suites = {
        "ops": {"kind": "pytest", "paths": ["test_ops.py"], "fail_on_new_skips": False},
        "comm": {"kind": "pytest", "paths": ["test_comm.py"], "retries": 1, "env": {"TRIES": str(base / "tries")}},
    }
    runners = {vendor: {"vendor": vendor} for vendor in ("ascend", "mlu")}
    project.write("accelci.yaml", yaml.safe_dump({"name": "pr", "runners": runners, "suites": suites}, sort_keys=False))

    def run(**engine):
        project.write("engine.py", ENGINE.format(pace=pace, **engine))
        project.commit()
        return project.accelci("run").expect(1)

    for _ in range(2):
        run(fused=True, top_k=False, unaligned=False)
    project.git("switch", "-c", "align-buckets")
    return project, run(fused=False, top_k=True, unaligned=True)


def main(picture):
    with tempfile.TemporaryDirectory() as base, chromium() as browser:
        _, run = run_all(Path(base), pace=0.5)
        page = browser.new_page(viewport={"width": 1200, "height": 1000})
        page.goto((run.folder / "index.html").as_uri())
        page.wait_for_selector(".hero")
        bottom = page.locator(".split").last.bounding_box()
        page.screenshot(
            path=picture, clip={"x": 0, "y": 0, "width": 1200, "height": bottom["y"] + bottom["height"] + 22}
        )


if __name__ == "__main__":
    main(sys.argv[1])
