"""Files that real tools wrote, against what really happened."""

from collections import Counter

import pytest

from accelci.errors import UsageError
from accelci.results.foreign import read_results

pytestmark = pytest.mark.samples

# Passed (with flaky), failed, error, skipped, not run. None: refused.
MADE = {
    # The file has no cause for a timeout or a crash.
    "ctest-all.xml": (4, 11, 3, 3, 0),
    "ctest-dashboard.xml": (4, 11, 3, 3, 0),
    # It holds the last iteration alone.
    "gtest-repeat.xml": (2, 0, 0, 0, 0),
    # It shows that the cases never started, but no failure.
    "gtest-suite_fail.xml": (0, 0, 0, 0, 2),
    # A skipped subtest is written as a skipped test.
    "pytest-subtests.xml": (1, 2, 0, 1, 0),
    # The tests that never ran are absent.
    "pytest-collect-error.xml": (0, 0, 1, 0, 0),
    "pytest-sigint.xml": (1, 0, 1, 0, 0),
    "pytest-xdist-segv-norestart.xml": (1, 0, 1, 0, 0),
    "unittest-class.log": (1, 0, 2, 1, 0),
    "unittest-segv.log": (1, 0, 1, 0, 0),
    "xmlrunner-class.log": (1, 0, 2, 1, 0),
    "xmlrunner-class.xml": (1, 0, 2, 1, 0),
    "gtest-list-only.log": None,
}
PUBLIC = {
    # A failure outside any case.
    "enricomi-no-cases-but-tests.xml": (0, 0, 1, 0),
    "jenkins-suite-level-error.xml": (0, 0, 1, 0),
    "junit2html-eclipse-testrun.xml": (7, 0, 1, 0),
    # One name, repeated.
    "jenkins-negative-time.xml": (1, 0, 0, 0),
    "mikepenz-pass-then-fail.xml": (0, 0, 1, 0),
    # Malformed.
    "enricomi-pytest-truncated.xml": (1, 0, 1, 0),
    "mikepenz-surefire-truncated.xml": (0, 1, 1, 0),
    "xunitviewer-utf16.xml": (1, 0, 0, 0),
    "enricomi-non-junit.xml": None,
    "enricomi-zero-bytes.xml": None,
    "xunitviewer-bare-testcase.xml": None,
}


def counts(path, columns):
    try:
        found = Counter(test.outcome for test in read_results(path))
    except UsageError:
        return None
    return (found["passed"] + found["flaky"], found["failed"], found["error"], found["skipped"], found["not_run"])[
        :columns
    ]


@pytest.mark.parametrize(("folder", "first", "columns", "differing"), [("made", 6, 5, MADE), ("public", 2, 4, PUBLIC)])
def test_each_file_gives_the_truth_that_it_can_show(samples, folder, first, columns, differing):
    folder = samples / "results" / folder
    expected = {}
    for row in (folder / "EXPECTED.tsv").read_text().splitlines()[1:]:
        name, *_ = fields = row.split("\t")
        if name in differing or (name.startswith("pytest") and name.endswith(".log")):
            expected[name] = differing.get(name)
        else:
            expected[name] = tuple(map(int, fields[first : first + columns]))
    assert len(expected) > 40
    assert {name: counts(folder / name, columns) for name in expected} == expected
