"""What it costs to record the uses of the shipped suites' tests."""

import json
import shutil
import statistics
from collections.abc import Iterator

import yaml

from benchmarks.measure import BIN, Figure, Harness
from benchmarks.overheads import REPOSITORY

_TURNS = 3


def recording(harness: Harness, seed: int) -> Iterator[Figure]:
    """The broadcast suite has metrics, so it never records."""
    harness.env["PATH"] = f"{REPOSITORY / '.venv-frameworks/bin'}:{harness.env['PATH']}"
    shutil.copytree(REPOSITORY / "testsuites", harness.root, dirs_exist_ok=True)
    names, suites = ("deepspeed", "paddle_ops"), {}
    for name in names:
        suite = yaml.safe_load((harness.root / name / "suite.yaml").read_text())
        harness.write(f"{name}/recorded.yaml", json.dumps(suite | {"tests_for": "auto"}))
        suites |= {name: f"{name}/suite.yaml", f"{name}_recorded": f"{name}/recorded.yaml"}
    harness.write("accelci.yaml", json.dumps({"runners": {"cpu": {"devices": 4}}, "suites": suites}))
    harness.write(".gitignore", "build\n__pycache__\n")
    for words in (["init", "-qb", "main"], ["add", "-A"], ["commit", "-qm", "suites"]):
        harness.time("git", "-c", "user.name=bench", "-c", "user.email=bench@example.invalid", *words)

    def seconds(suite: str, turn: int) -> float:
        out = harness.root.parent / f"{suite}-{turn}"
        cost = harness.time(BIN / "accelci", "run", "--suite", suite, "--out", out)
        if (out / "usage").exists() != suite.endswith("_recorded"):
            raise SystemExit(f"{out} should have a record only with `tests_for: auto`")
        return cost.seconds

    for name in names:
        turns = [(seconds(name, turn), seconds(f"{name}_recorded", turn)) for turn in range(_TURNS)]
        plain, recorded = (statistics.median(each) for each in zip(*turns, strict=True))
        yield Figure(f"{name}, recorded / not", recorded / plain, 1.1, f"{recorded:.1f} s / {plain:.1f} s")
