"""`tests_for: auto` beside pytest-testmon on a real project: `python -m benchmarks.selection_trials CLONE PYTHON CODE`.

It replays the clone's last commits, and then puts faults into the folder CODE. PYTHON needs pytest, pytest-testmon and
what the tests import. The clone's branches and files are overwritten.
"""

import argparse
import ast
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

_SECONDS = 40  # after which a whole run counts as red
_TESTMON = ("--testmon", "--testmon-forceselect")  # or a project's own `-m` turns it off
_LOG_PLUGIN = """
import os
def pytest_runtest_logstart(nodeid, log=open(os.environ["TESTS_LOG"], "w", buffering=1)): print(nodeid, file=log)
"""
_OPERATORS: dict[type[ast.AST], type[ast.AST]] = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.And: ast.Or, ast.Or: ast.And,
    ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.Lt: ast.GtE, ast.Gt: ast.LtE, ast.LtE: ast.Gt, ast.GtE: ast.Lt,
    ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.In: ast.NotIn, ast.NotIn: ast.In,
}  # fmt: skip


def _git(*words: str) -> str:
    return subprocess.check_output(["git", *words], text=True)


def _faults_in(source: bytes) -> Iterator[tuple[ast.expr, str]]:
    """Each expression that can be made wrong, with its wrong text. They are inside and outside of functions."""
    tree = ast.parse(source)
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    in_text = {part for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for part in ast.walk(node)}
    for node in ast.walk(tree):
        if not isinstance(node, ast.expr) or node in docstrings or node in in_text:
            continue
        match node:
            case ast.Constant(value=bool() as value):
                yield node, repr(not value)
            case ast.Constant(value=int() | str() as value):
                yield node, repr(value + 1 if isinstance(value, int) else f"{value}x")
            case ast.BinOp(op=op) | ast.BoolOp(op=op) | ast.Compare(ops=[op]) if type(op) in _OPERATORS:
                other = _OPERATORS[type(op)]()
                fields = vars(node) | ({"ops": [other]} if isinstance(node, ast.Compare) else {"op": other})
                yield node, f"({ast.unparse(type(node)(**fields))})"


def _with_fault(source: bytes, node: ast.expr, text: str) -> bytes:
    lines = source.splitlines(keepends=True)
    start = len(b"".join(lines[: node.lineno - 1])) + node.col_offset
    end = len(b"".join(lines[: (node.end_lineno or 1) - 1])) + (node.end_col_offset or 0)
    return source[:start] + text.encode() + source[end:]


class Trials:
    """Owns both tools' state for the clone in the working folder."""

    def __init__(self, python: str, scratch: Path, args: Sequence[str]) -> None:
        self._python, self._scratch, self._args = python, scratch, args
        self._base = _git("branch", "--show-current").strip()
        (scratch / "log_tests.py").write_text(_LOG_PLUGIN)
        (scratch / "state").mkdir()
        suite = {"kind": "pytest", "args": args, "tests_for": "auto", "timeout": "20s"}
        runner = {"devices": 1, "python": python}
        Path("accelci.yaml").write_text(json.dumps({"runners": {"cpu": runner}, "suites": {"unit": suite}}))
        Path(".git/info").mkdir(exist_ok=True)
        Path(".git/info/exclude").write_text("accelci.yaml\n__pycache__\n")

    def _run(self, state: str, *command: str) -> int:
        scratch = self._scratch
        env = {"ACCELCI_STATE": f"{scratch}/{state}", "TESTMON_DATAFILE": f"{scratch}/{state}/testmon"}
        env |= {"ACCELCI_LOCKS": f"{scratch}/locks", "TESTS_LOG": f"{scratch}/tests", "PYTHONPATH": str(scratch)}
        return subprocess.run(command, env=os.environ | env, capture_output=True, check=False).returncode

    def _accelci(self, state: str, *words: str) -> int:
        shutil.rmtree(out := self._scratch / "run", ignore_errors=True)
        return self._run(state, sys.executable, "-m", "accelci", "run", "--out", str(out), *words)

    def _pytest(self, state: str, *words: str) -> int:
        command = (self._python, "-m", "pytest", "-p", "log_tests", *self._args, *words)
        return self._run(state, "timeout", "--signal=KILL", str(_SECONDS), *command)

    def replay(self, count: int) -> None:
        """Each commit runs whole, and says what the record of its parent would have left out."""
        commits = _git("rev-list", "--first-parent", "--reverse", f"--max-count={count + 1}", "HEAD").split()
        seconds, causes = Counter[str](), Counter[str]()
        for number, commit in enumerate(commits):
            _git("checkout", "-qfB", self._base, commit)
            status = self._accelci("state")
            [cell] = json.loads((self._scratch / "run/results.json").read_bytes())["cells"]
            times = {test["id"]: test["attempts"][-1]["seconds"] for test in cell["tests"] if test["attempts"]}
            self._pytest("state", *_TESTMON)
            by_testmon = set((self._scratch / "tests").read_text().splitlines())
            if not (choice := cell["sessions"][-1]["choice"]):
                raise SystemExit(f"pytest cannot list the tests of {commit}")
            saved = {
                "whole": sum(times.values()),
                "accelci": sum(times.get(test, 0) for test in choice["left_out"]),
                "testmon": sum(each for test, each in times.items() if test not in by_testmon),
            }
            why = choice["why_whole"] or {"kind": "selected"}
            print(commit[:8], status, {name: round(each, 2) for name, each in saved.items()}, why, flush=True)
            if number:
                seconds.update(saved)
                causes[why["kind"]] += 1
        for name in ("accelci", "testmon") if count else ():
            print(f"{name} saves {seconds[name] / seconds['whole']:.1%}")
        print(dict(causes))

    def faults(self, folder: Path, count: int, seed: int) -> None:
        """A fault is missed if the whole run is red, and the selected one green."""
        if self._pytest("state"):
            raise SystemExit("the tests fail without any fault")
        _git("checkout", "-qB", "change")
        sources = {file: file.read_bytes() for file in sorted(folder.rglob("*.py"))}
        faults = [(file, *fault) for file, source in sources.items() for fault in _faults_in(source)]
        random.Random(seed).shuffle(faults)
        found = Counter[str]()
        for number, (file, node, text) in enumerate(faults[:count]):
            file.write_bytes(_with_fault(sources[file], node, text))
            os.utime(file, (number, number))  # Python takes a file of the same size and second for unchanged
            if self._pytest("state", "-x"):
                shutil.rmtree(self._scratch / "copy", ignore_errors=True)  # so that no test has failed lately
                shutil.copytree(self._scratch / "state", self._scratch / "copy")
                green = {
                    "accelci": self._accelci("copy", "-x", "--changed-since", self._base) == 0,
                    "testmon": self._pytest("copy", "-x", *_TESTMON) in (0, 5),
                }
                found.update(["red", *(name for name in green if green[name])])
                print(f"{file}:{node.lineno} {text[:60]!r} is missed by {[*filter(green.get, green)]}", flush=True)
            file.write_bytes(sources[file])
        print(f"{found['red']} of {count} are red: accelci misses {found['accelci']}, testmon {found['testmon']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone")
    parser.add_argument("python", type=os.path.abspath)
    parser.add_argument("code", type=Path)
    parser.add_argument("args", nargs="*", help="for pytest")
    parser.add_argument("--commits", type=int, default=50)
    parser.add_argument("--faults", type=int, default=250)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    os.chdir(options.clone)
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        trials = Trials(options.python, Path(scratch), options.args)
        trials.replay(options.commits)
        if options.faults:
            trials.faults(options.code, options.faults, options.seed)


if __name__ == "__main__":
    main()
