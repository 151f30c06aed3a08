"""Runs Paddle's test_runner.py, which prints unittest's report only on failure and so hides that all was skipped."""

import io
import os
import runpy
import sys
import unittest
from typing import Any


class _Result(unittest.TextTestResult):
    """unittest shows a test as a mere skip when one of its subtests skips, whatever the others did."""

    _dotted: object = None

    def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
        super().addSubTest(test, subtest, err)
        if err is None and self.dots and test is not self._dotted:
            self._dotted = test
            self.stream.write(".")


def main() -> None:
    run = unittest.TextTestRunner.run

    def run_and_print(runner: Any, tests: Any) -> Any:
        report = getattr(runner.stream, "stream", None)
        if isinstance(report, io.StringIO) and runner.resultclass is unittest.TextTestResult:
            runner.resultclass = _Result
        result = run(runner, tests)
        if result.wasSuccessful() and isinstance(report, io.StringIO):
            print(report.getvalue(), file=sys.stderr)
        return result

    unittest.TextTestRunner.run = run_and_print  # type: ignore[method-assign, assignment]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    del sys.argv[0]
    sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    main()
