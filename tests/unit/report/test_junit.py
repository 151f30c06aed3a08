from dataclasses import replace
from pathlib import Path

import junitparser
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from accelci.model import Attempt, Case, Property, TestWarning
from accelci.report.junit import junit_xml
from accelci.report.text import printable, spelled
from accelci.results.folder import RunFolder
from support.runs import RunBuilder, attempt, cell

texts = st.text(st.characters(), max_size=12) | st.sampled_from(
    ["]]>", "</testcase>", "&amp;", "\0\x1b[31m", "\ud800", "\uffff", "a\r\nb", " 通信::测试[😀] "]
)
attempts = st.builds(
    Attempt,
    outcome=st.sampled_from(["passed", "failed", "error", "skipped", "not_run"]),
    seconds=st.floats(-1, 1e7) | st.just(float("nan")),
    message=texts,
    details=texts,
    host=texts,
    log=texts,
    xfail=st.sampled_from([None, "xfailed", "xpassed"]),
    properties=st.lists(st.builds(Property, name=texts, value=texts), max_size=2).map(tuple),
    warnings=st.lists(st.builds(TestWarning, category=texts, message=texts, file=texts), max_size=2).map(tuple),
)
any_tests = st.dictionaries(texts, st.lists(attempts, max_size=3), max_size=6)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def junit(builder, folder=None):
    return b"".join(junit_xml(builder.run(), folder or RunFolder(Path("no-such-run"))))


def cases(builder, folder=None):
    return {case.get("name"): case for case in etree.fromstring(junit(builder, folder)).iter("testcase")}


def children(case):
    return [(child.tag, child.get("type")) for child in case]


def outcome_read_from(case):
    if not case.result:
        return "flaky" if b"<flaky" in case.tostring() else "passed"
    [result] = case.result
    if isinstance(result, junitparser.Error):
        return "not_run" if result.type == "not_run" else "error"
    return "failed" if isinstance(result, junitparser.Failure) else "skipped"


@seeded
@given(any_tests, texts, st.booleans())
def test_any_run_reads_back_to_the_same_outcomes(tests, name, muted):
    builder = RunBuilder(name).tests(tests, name, muted=tests if muted else ()).end()
    expected = builder.run().cells[0].tests
    [suite] = junitparser.JUnitXml.fromstring(junit(builder))
    read = list(suite)
    assert [outcome_read_from(case) for case in read[: len(expected)]] == [test.outcome for test in expected]
    assert all(case.name == test.id for case, test in zip(read, expected, strict=False) if test.id.isprintable())
    heading = (suite.tests, suite.failures, suite.errors, suite.skipped)
    suite.update_statistics()
    assert heading == (suite.tests, suite.failures, suite.errors, suite.skipped)
    if not muted:
        assert (suite.failures + suite.errors == 0) == (builder.run().verdict == "passed")


@pytest.mark.samples
@seeded
@given(any_tests, texts, st.booleans(), st.sampled_from([None, 15]))
def test_any_run_satisfies_the_schema(samples, tests, name, strict, signal):
    schema = etree.XMLSchema(file=str(samples / "results" / "junit-10.xsd"))
    builder = RunBuilder(cell(name, fail_on_flaky=strict)).tests(tests, name).end(signal)
    schema.assertValid(etree.fromstring(junit(builder)))


@seeded
@given(st.lists(texts | st.sampled_from("\"'<>&\t\n"), max_size=4).map("".join))
def test_any_text_reads_back_as_it_is_shown(text):
    failed = replace(attempt("failed", text), details=f"({text})")
    tree = etree.fromstring(
        junit(RunBuilder(f"c{text}", workflow=text).tests({text: [failed, failed]}, f"c{text}").end())
    )
    [[case]] = tree
    failure, rerun = case
    assert tree.get("name") == case.get("name") == spelled(text)
    assert tree[0].get("name") == case.get("classname") == spelled(f"c{text}")
    assert failure.get("message") == rerun.get("message") == printable(text)
    assert failure.text == rerun.findtext("stackTrace") == printable(f"({text})\n\nfailed after 1.5s on npu-01 [4,5]")


def test_every_failed_attempt_is_kept():
    found = cases(
        RunBuilder().tests({"flaky": ["failed", "error", "passed"], "broken": ["error", "failed", "failed"]}).end()
    )
    assert children(found["flaky"]) == [("flakyFailure", "failed"), ("flakyError", "error")]
    assert children(found["broken"]) == [("failure", "failed"), ("rerunError", "error"), ("rerunFailure", "failed")]


def test_flaky_is_a_failure_under_fail_on_flaky():
    found = cases(RunBuilder(cell("unit/box", fail_on_flaky=True)).tests({"t": ["failed", "passed"]}).end())
    assert children(found["t"]) == [("failure", "flaky"), ("flakyFailure", "failed")]


def test_a_muted_failure_is_a_failure_that_says_so():
    [failure] = cases(RunBuilder().tests({"t": attempt("failed", "known")}, muted=["t"]).end())["t"]
    assert (failure.tag, failure.get("type"), failure.get("message")) == ("failure", "muted", "muted: known")


@pytest.mark.parametrize("tests", [{}, {"t": "skipped"}])
def test_a_cell_that_ran_nothing_is_an_error(tests):
    assert children(cases(RunBuilder().tests(tests).end())["nothing ran"]) == [("error", "not_run")]


def test_a_run_cancelled_after_its_last_test_is_an_error():
    assert children(cases(RunBuilder().tests({"t": "passed"}).end(signal=15))["cancelled"]) == [("error", "not_run")]


def test_one_test_in_two_cells_is_two_cases():
    builder = RunBuilder("unit/a", "unit/b").tests({"t": "failed"}, "unit/a").tests({"t": "passed"}, "unit/b").end()
    names = [(case.get("classname"), case.get("name")) for case in etree.fromstring(junit(builder)).iter("testcase")]
    assert names == [("unit/a", "t"), ("unit/b", "t")]


def test_a_failure_holds_its_failed_parts_and_the_end_of_its_log(tmp_path):
    folder = RunFolder(tmp_path)
    log = folder.write_log("unit/box", "t", b"first\n" + b"filler\n" * 50_000 + b"\x1b[31mlast\x1b[0m \xff\0\n")
    parts = (Case(name="rank 0", outcome="passed"), Case(name="rank 1", outcome="failed", message="out of memory"))
    failure, output = cases(RunBuilder().tests({"t": attempt("failed", log=log, cases=parts)}).end(), folder)["t"]
    assert failure.text == "rank 1: failed: out of memory\n\nfailed after 1.5s on npu-01 [4,5]"
    assert "filler\nlast \ufffd\\x00" in output.text
    assert "first" not in output.text


def test_a_log_outside_the_folder_is_not_read(tmp_path):
    (tmp_path / "private").write_text("secret")
    (tmp_path / "run").mkdir()
    builder = RunBuilder().tests({"t": attempt("failed", log="../private")}).end()
    assert b"secret" not in junit(builder, RunFolder(tmp_path / "run"))


def test_huge_texts_are_cut_to_what_parsers_accept():
    huge = replace(attempt("failed", "m" * 11_000_000), details="head" + "d" * 11_000_000 + "tail")
    [failure] = cases(RunBuilder().tests({"t": huge}).end())["t"]
    assert failure.text.startswith("head")
    assert "10,968,008 characters left out" in failure.text
    assert "tail\n" in failure.text
