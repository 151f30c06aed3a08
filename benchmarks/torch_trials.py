"""`run --against` on a real torch operation: `python -m benchmarks.torch_trials PYTHON_WITH_TORCH`.

The change does 10% more multiplications, or none. One torch process serves all samples, since importing torch for each
would take an hour.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from accelci.app.against import compare_revisions
from accelci.app.workspace import Workspace
from accelci.dispatch.run import Cancellation
from accelci.model import Selection

MEASURE = """
import sys, time, torch
torch.set_num_threads(1)
matrix = torch.rand(96, 96)
def measure(count):
    times = []
    for _ in range(40):
        began = time.perf_counter()
        for _ in range(count): matrix @ matrix
        times.append(time.perf_counter() - began)
    return min(times)
while True:
    with open(sys.argv[1]) as asked: count = int(asked.read())
    with open(sys.argv[2], "w") as answer: print("seconds", measure(count), file=answer)
"""


def _commit(count: int, command: str) -> str:
    metrics = {"seconds": {"better": "lower", "tolerance": "3%", "pattern": r"seconds (\S+)"}}
    suite = {"kind": "command", "command": command, "metrics": metrics}
    Path("accelci.yaml").write_text(json.dumps({"runners": {"cpu": {"devices": 1}}, "suites": {"matmul": suite}}))
    Path("count").write_text(str(count))
    git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "change"]):
        subprocess.run([*git, *words], check=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()


def _trials(name: str, base: str, runs: int) -> None:
    cancel, found = Cancellation(), []
    while len(found) < runs and not cancel.signal:
        for each in compare_revisions(Workspace(Path("accelci.yaml")), Selection(), base, cancel)[0]:
            found.append(each)
            print(name, len(found), each.verdict, each.change, each.low, each.high, each.pairs, flush=True)
    pairs = statistics.median(each.pairs for each in found) if found else 0
    print(f"{name}: {dict(Counter(each.verdict for each in found))}, with a median of {pairs} pairs", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--slower", type=int, default=3, metavar="RUNS")
    parser.add_argument("--unchanged", type=int, default=50, metavar="RUNS")
    options = parser.parse_args()
    python = os.path.abspath(options.python)
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        os.environ |= {"ACCELCI_STATE": f"{folder}/state", "ACCELCI_LOCKS": f"{folder}/locks"}
        os.mkdir(f"{folder}/work")
        os.chdir(f"{folder}/work")
        Path("measure.py").write_text(MEASURE)
        for pipe in (pipes := [f"{folder}/asked", f"{folder}/answer"]):
            os.mkfifo(pipe)
        with subprocess.Popen([python, "measure.py", *pipes]) as server:
            try:
                base = _commit(10, command := f"cat count > {pipes[0]}; cat {pipes[1]}")
                _trials("unchanged", base, options.unchanged)
                _commit(11, command)
                _trials("10% slower", base, options.slower)
            finally:
                server.kill()


if __name__ == "__main__":
    main()
