"""What it costs to record the uses of the shipped suites' tests."""

import json
import random
import shutil
import statistics
from collections.abc import Iterator

import yaml

from benchmarks.measure import BIN, Figure, Harness
from benchmarks.overheads import REPOSITORY

_PAIRS = {"deepspeed": 4, "paddle_ops": 16}  # a short run varies more


def recording(harness: Harness, seed: int) -> Iterator[Figure]:
    """The broadcast suite has metrics, so it never records."""
    harness.env["PATH"] = f"{REPOSITORY / '.venv-frameworks/bin'}:{harness.env['PATH']}"
    shutil.copytree(REPOSITORY / "testsuites", harness.root, dirs_exist_ok=True)
    suites = {}
    for name in _PAIRS:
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

    for name, count in _PAIRS.items():
        seconds(f"{name}_recorded", count)  # so that the frameworks' files are in memory
        orders = [(name, f"{name}_recorded"), (f"{name}_recorded", name)] * (count // 2)
        random.Random(seed).shuffle(orders)
        pairs = [{suite: seconds(suite, turn) for suite in order} for turn, order in enumerate(orders)]
        ratios = [pair[f"{name}_recorded"] / pair[name] for pair in pairs]
        plain = statistics.median(pair[name] for pair in pairs)
        detail = f"{count} pairs, {min(ratios):.2f} to {max(ratios):.2f}; {plain:.1f} s without"
        yield Figure(f"{name}, recorded / not", statistics.median(ratios), 1.1, detail)
