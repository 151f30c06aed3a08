import codecs
import os
from xml.sax.saxutils import escape, quoteattr

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.errors import UsageError
from accelci.results.foreign import decoding, limits, read_results

CHINESE = '<testsuite><testcase name="加法[昇腾]"><failure message="结果错误"/></testcase></testsuite>'


def suite(*cases, attributes=""):
    return f"<testsuite {attributes}>{''.join(cases)}</testsuite>"


PASS, FAIL = '<testcase name="a"/>', '<testcase name="a"><failure/></testcase>'
RETRIED = '<testcase name="a"><flakyError message="lost"><stackTrace>at x</stackTrace></flakyError></testcase>'


@pytest.mark.parametrize(
    ("content", "outcome"),
    [
        (suite(FAIL, PASS), "failed"),
        (suite(PASS, FAIL), "failed"),
        (suite(FAIL, PASS, attributes='name="pytest" tests="1"'), "failed"),
        (suite(PASS, PASS, attributes='name="pytest" tests="2"'), "passed"),
        (suite(PASS, PASS, attributes='name="pytest" tests="1"'), "flaky"),
        (suite(PASS, PASS, attributes='name="other" tests="1"'), "passed"),
        (suite(RETRIED, attributes='errors="1"'), "flaky"),
        (suite(RETRIED, FAIL), "failed"),
        (suite('<testcase name="a"><error/><rerunFailure/></testcase>'), "error"),
        (suite('<testcase name="a"><skipped/><failure/></testcase>'), "failed"),
        (suite('<testcase name="a" status="notrun"/>'), "skipped"),
        (suite('<testcase name="a" status="run" result="skipped"/>'), "skipped"),
        (suite('<testcase name="a" status="FAILED"/>'), "failed"),
        (suite(FAIL, attributes='xmlns="urn:junit"'), "failed"),
        ('<j:testsuite><j:testcase name="a"><j:failure/></j:testcase></j:testsuite>', "failed"),
        (f"<!-- c --><!DOCTYPE testsuite SYSTEM 'junit.dtd'>{suite(FAIL)}", "failed"),
    ],
)
def test_the_outcome_of_one_name(outcomes, content, outcome):
    assert outcomes(content) == {"a": outcome}


def test_one_name_in_two_suites_is_two_tests(outcomes):
    suites = suite(FAIL, attributes='name="mlu"') + suite(PASS, attributes='name="npu"')
    assert outcomes(f"<testsuites>{suites}</testsuites>") == {"a [mlu]": "failed", "a [npu]": "passed"}


@pytest.mark.parametrize(
    "content",
    [
        suite(PASS, attributes='name="s" failures="1"'),
        f'<testsuites name="s" errors="2">{suite(PASS)}</testsuites>',
        suite(PASS, '<error message="no class"/>', attributes='name="s" errors="1"'),
    ],
)
def test_a_failure_outside_any_case_is_an_error(read, content):
    assert [(test.id, test.step) for test in read(content).values() if test.outcome == "error"] == [("s", True)]


@pytest.mark.parametrize(
    ("attributes", "inside", "outcome"),
    [
        ('status="run" time="0" timestamp="2026-01-01T00:00:00"', "", "passed"),
        ('status="run" time="0" timestamp="1970-01-01T08:00:00"', "", "skipped"),
        ('status="run" time="0" timestamp="1969-12-31T19:00:00"', "<skipped/>", "not_run"),
        ('file="op.cc" line="3"', "", "not_run"),
    ],
)
def test_googletest_cases_that_never_started(outcomes, attributes, inside, outcome):
    case = f'<testcase classname="Op" name="Add" {attributes}>{inside}</testcase>'
    root = '<testsuites name="AllTests" timestamp="2026-01-01T00:00:00">'
    assert outcomes(f"{root}{suite(case)}</testsuites>") == {"Op.Add": outcome}


def test_subtests_of_unittest_xml_reporting_are_one_test(read):
    case = '<testcase classname="m.T" name="test_a (i={})" file="m.py" timestamp="0"><{} message="x"/></testcase>'
    suites = suite(case.format(1, "failure"), attributes='name="m.T-20260101000000"')
    suites += suite(case.format(2, "skipped"), attributes='name="unittest.case._SubTest-20260101000000"')
    [test] = read(f"<testsuites>{suites}</testsuites>").values()
    assert (test.id, test.outcome) == ("m.T::test_a", "failed")
    assert [(case.name, case.outcome) for case in test.attempts[0].cases] == [("(i=1)", "failed"), ("(i=2)", "skipped")]


@pytest.mark.parametrize(
    ("time", "seconds"),
    [("0,001", 0.001), ("2,503.1", 2503.1), ("1.234,5", 1234.5), ("1e-05", 1e-05), ("-3", 0), ("nan", 0), ("", 0)],
)
def test_times(read, time, seconds):
    assert read(suite(f'<testcase name="a" time="{time}"/>'))["a"].attempts[0].seconds == seconds


@pytest.mark.parametrize("declared", [None, "UTF-8", "GBK", "UTF-16", "UTF-16 LE", "cp037", "nonsense"])
@pytest.mark.parametrize("actual", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "gbk"])
def test_the_bytes_decide_the_encoding(read, declared, actual):
    declaration = f'<?xml version="1.0" encoding="{declared}"?>' if declared else ""
    assert read((declaration + CHINESE).encode(actual)) == read(CHINESE)
    assert read(CHINESE)["加法[昇腾]"].message == "结果错误"


@pytest.mark.parametrize("declared", ["UTF-8", "ISO-8859-1"])
@pytest.mark.parametrize("actual", ["utf-8", "latin-1"])
def test_western_text(outcomes, declared, actual):
    content = f'<?xml version="1.0" encoding="{declared}"?><testsuite><testcase name="cafés"/></testsuite>'
    assert outcomes(content.encode(actual)) == {"cafés": "passed"}


@pytest.mark.parametrize(
    "junk", [b"\xff", b"\xb4\xed\xce\xf3\xb4", b"\x00\x1b[31m", "\uffff".encode(), b"&#27;&#xD800;"]
)
@pytest.mark.parametrize("wrapping", [b"%s", b"<![CDATA[%s]]>"])
def test_bytes_that_xml_forbids_cost_no_result(outcomes, junk, wrapping):
    content = b'<testsuite><testcase name="a"><failure>%s</failure></testcase><testcase name="b"/></testsuite>'
    assert outcomes(content % (wrapping % junk)) == {"a": "failed", "b": "passed"}


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16"])
def test_pieces_may_end_anywhere(read, monkeypatch, encoding):
    cases = [f'<testcase name="算子{n}&#27;"><failure message="结果错误 &amp; {n}"/></testcase>' for n in range(40)]
    content = suite(*cases).encode(encoding)
    whole = read(content)
    assert len(whole) == 40
    for size in range(40, 60):
        monkeypatch.setattr(decoding, "PIECE_BYTES", size)
        assert read(content) == whole


def test_a_file_cut_anywhere_keeps_its_finished_cases_and_is_never_green(read):
    first = f'<testsuite name="s">{PASS}'
    content = f'{first}<testcase name="b"><system-out><![CDATA[text]]></system-out></testcase></testsuite>'
    for end in range(len("<testsuite"), len(content)):
        tests = read(content[:end])
        assert (tests["reading results"].outcome, tests["reading results"].step) == ("error", True)
        assert ("a" in tests) == (end >= len(first))
        assert ("b" in tests) == ("</testcase>" in content[:end])


def test_a_second_document_is_not_silently_dropped(outcomes):
    assert outcomes(suite(PASS) + suite(FAIL))["reading results"] == "error"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (codecs.BOM_UTF8 + b" \n", "empty"),
        ("<project/>", "root is <project>"),
        ("<Site><Build/></Site>", "other than Test.xml"),
        ('<?xml version="1.0"?>', "before its first element"),
        ("<!-- --><testsuite·x><failure/></testsuite·x>", "root is <testsuite·x>"),
        ("<testsu", "before its first element"),
        ('{"tests": []}', "neither XML nor"),
        ("=== test session starts ===\n", "--junitxml"),
        ('<!DOCTYPE testsuite [<!ENTITY a "b">]><testsuite><testcase name="&a;"/></testsuite>', "entities"),
        ('<!DOCTYPE x [<!ENTITY a SYSTEM "beside.txt">]><testsuite>&a;</testsuite>', "entities"),
        ("<testsuite>" * (limits.DEPTH + 1), "nest deeper"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, content, cause):
    with pytest.raises(UsageError, match=f"given.xml: .*{cause}"):
        read(content)


def test_files_that_cannot_be_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(limits.FILE_BYTES + 1)
    for file, cause in (("absent", "No such file"), ("pipe", "not a plain file"), ("huge", "limit of 2 GiB")):
        with pytest.raises(UsageError, match=f"^shown.xml: .*{cause}"):
            read_results(tmp_path / file, name="shown.xml")


def test_a_long_text_keeps_both_ends_and_a_longer_one_is_refused(read, monkeypatch):
    content = suite(f'<testcase name="a"><failure>first\n{"x" * 3_000_000}last</failure></testcase>')
    details = read(content)["a"].attempts[0].details
    assert details.startswith("first")
    assert details.endswith("last")
    assert "[accelci: 2,934,474 bytes left out]" in details
    monkeypatch.setattr(limits, "TEXT_CHARACTERS", 1 << 20)
    with pytest.raises(UsageError, match="longer than the limit"):
        read(content)


def test_passing_output_cannot_crowd_out_a_failure(read, monkeypatch):
    monkeypatch.setattr(limits, "OTHERS_OUTPUT", 25)
    cases = [f'<testcase name="{n}"><system-out>0123456789</system-out></testcase>' for n in range(4)]
    tests = read(suite(*cases, '<testcase name="a"><failure/><system-err>why</system-err></testcase>'))
    assert [test.attempts[0].details for test in tests.values()] == ["0123456789", "0123456789", "", "", "why"]


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    st.dictionaries(
        st.text(st.characters(exclude_categories=("Cs", "Cc", "Cn")), min_size=1),
        st.tuples(st.sampled_from(["failure", "error", "skipped", "system-out"]), st.text()),
        max_size=5,
    ),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_any_name_and_output_read_back(tmp_path_factory, cases, encoding):
    path = tmp_path_factory.getbasetemp() / "any.xml"
    written = [
        f"<testcase name={quoteattr(n)}><{tag}>{escape(text)}</{tag}></testcase>" for n, (tag, text) in cases.items()
    ]
    path.write_bytes(suite(*written).encode(encoding))
    outcome = {"failure": "failed", "system-out": "passed"}
    expected = {name: outcome.get(tag, tag) for name, (tag, _) in cases.items()}
    assert {test.id: test.outcome for test in read_results(path)} == expected
