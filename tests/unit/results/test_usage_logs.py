"""Which test wrote a file that another reads, by the times in their logs."""

import pytest

from accelci.results.usage import UsageRecord, User, bits_in
from accelci.results.usage_logs import LogReader


def log(*turns):
    """Each turn is a test, the time of its start, and the times of the files that it reads."""
    lines = []
    for test, began, *written in turns:
        lines.append(f">\ttest\t{test}")
        for kind, text in (("began", began), *(("written", time) for time in written), ("end", "")):
            lines.append(f"{len(lines)}\t{kind}\t{text}\t0\t\t0\t")
    return "".join(f"{line}\n" for line in lines)


def writers_for(reader, *logs):
    record = UsageRecord(commit="ab", started=0)
    LogReader(record, ".").read({f"usage/{pid}": text for pid, text in enumerate(logs)}, {}, built=False)
    uses = [*record.numbers]
    used = {user.name: {uses[number][:2] for number in bits_in(bits)} for user, bits in record.users.items()}
    assert User("test", reader) in record.users
    return {test for test in used for _, name in used[reader] if ("fills files", name) in used[test]}


@pytest.mark.parametrize(
    ("written", "writers"),
    [(5, set()), (15, {"a"}), (20, {"a", "b", "c"}), (25, {"b", "c"}), (30, {"b", "c"}), (35, set())],
)
def test_a_file_is_of_each_test_that_may_have_run_at_its_time(written, writers):
    assert writers_for("d", log(("a", 10), ("b", 20), ("c", 20), ("d", 30, written))) == writers


def test_another_worker_may_have_written_an_earlier_file_but_not_the_tests_own():
    other = log(("x", 10), ("y", 30))
    assert writers_for("b", log(("a", 10), ("b", 20, 15)), other) == {"a", "x"}
    assert writers_for("b", log(("a", 10), ("b", 20, 25)), other) == set()
