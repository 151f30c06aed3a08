"""Runs Paddle's test_runner.py, which prints unittest's report only on failure and so hides that all was skipped."""

import io
import os
import runpy
import sys
import unittest
from typing import Any


def main() -> None:
    run = unittest.TextTestRunner.run

    def run_aloud(runner: Any, tests: Any) -> Any:
        result, report = run(runner, tests), getattr(runner.stream, "stream", None)
        if result.wasSuccessful() and isinstance(report, io.StringIO):
            print(report.getvalue(), file=sys.stderr)
        return result

    unittest.TextTestRunner.run = run_aloud  # type: ignore[method-assign, assignment]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    del sys.argv[0]
    sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    main()
