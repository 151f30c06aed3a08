"""What is posted, as GitHub's own Markdown parser reads it."""

from dataclasses import replace
from pathlib import Path

import cmarkgfm
from cmarkgfm.cmark import Options
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import html

from accelci import events
from accelci.model import Baseline, Change, Comparison, Label
from accelci.report.markdown import as_markdown, size, within_bytes
from accelci.results.folder import RunFolder
from support.runs import COMMIT, RunBuilder, attempt, cell

OUR_TAGS = {"div", "h2", "h3", "p", "ul", "li", "strong", "code", "pre", "details", "summary"}
OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
PIECES = ["@evil", "#1", "`", "```", "`" * 300, "~~~", "|", "\\", "\\|", "\n", "\r", " ", "    ", "\0", "\u2028", "😀"]
PIECES += [
    "<img src=evil>",
    "</details>",
    "<!--",
    "-->",
    "[evil](x)",
    "https://evil.example",
    "**",
    "# ",
    "测",
    "&#64;",
]


def rendered(run, most_bytes=65_000):
    text = as_markdown(run, RunFolder(Path("absent")), commit=COMMIT, link=None, most_bytes=most_bytes)
    assert size(text) <= most_bytes
    markup = cmarkgfm.github_flavored_markdown_to_html(text, Options.CMARK_OPT_UNSAFE)
    return html.fragment_fromstring(markup, create_parent="div")


def everything(text, copies=1):
    """A run with this text wherever a user can put some."""
    names = [f"{text}{n}/box" for n in range(copies)]
    waiting = cell(f"{text}/later", selected=False, awaited_events=(text,), awaited_labels=(text,))
    builder = RunBuilder(*names, cell(f"{text}/out", selected=False, unaffected=True, why=text), waiting, workflow=text)
    labels, changes = [], []
    for name in names:
        bad = attempt("failed", text, details=text, host=text, file=name)
        tests = {f"a{text}": bad, f"b{text}": bad, f"flaky{text}": [bad, "passed"], f"muted{text}": bad}
        builder.tests(tests | {f"lost{text}": []}, name, muted=[f"muted{text}"])
        builder.passed_over([f"lost{text}"], "machine", name, name)
        builder.add(
            events.VersionsRecorded(cell=name, host=text, versions={"model": text}),
            events.CardQuarantined(host=name, vendor=text, device=3, reason=text),
            events.Notice(level="warning", text=name),
        )
        labels += [Label(cell=name, test=f"a{text}", kind="machine", fault=text)]
        labels += [Label(cell=name, test=f"b{text}", kind="already_failing", commit=text)]
        changes += [Change(cell=name, test=text, kind="now_skipped")]
    baseline = Baseline(source="run", run=text, branch=text, commit=text)
    comparison = Comparison(baseline=baseline, labels=tuple(labels), changes=tuple(changes))
    return replace(builder.end().run(), comparison=comparison)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), st.sampled_from([1, 6]))
def test_users_text_stays_text(text, copies):
    page = rendered(everything(text, copies))
    assert {element.tag for element in page.iter()} <= OUR_TAGS
    assert [len(row) for row in page.iter("tr")] == [4] * (copies + 2)
    assert not [words for words in page.xpath("//text()[not(ancestor::code)]") if set(words) & set("@#`|<\\测")]
    assert page.xpath("/descendant::h3[last()]/text()") == ["Warnings"]
    assert not page.xpath("//details//h3")


def test_every_part_is_there_within_any_limit():
    run = everything("`测😀|" * 400, copies=40)
    for most_bytes in (10_000, 65_000, 200_000):
        titles = [title.text for title in rendered(run, most_bytes).iter("h3")]
        assert titles[0] == "80 failures"
        assert titles[-1] == "Warnings"


def test_a_failure_has_its_label_its_cause_and_its_command():
    bad = attempt("failed", "assert 3 == 4", details="E   assert 3 == 4")
    builder = RunBuilder().tests({"t.py::old": bad, "t.py::broke": bad, "t.py::shaky": [bad, "passed"]})
    builder.add(events.CardQuarantined(host="npu-01", vendor="ascend", device=5, reason="ECC errors")).end()
    labels = (
        Label(cell="unit/box", test="t.py::old", kind="already_failing", record=("passed", "failed"), commit="1" * 40),
        Label(cell="unit/box", test="t.py::broke", kind="new", record=("passed",), commit="2" * 40),
        Label(cell="unit/box", test="t.py::shaky", kind="flaky", retried=True),
    )
    comparison = Comparison(baseline=Baseline(source="history", run="r0", branch="main"), labels=labels)
    page = rendered(replace(builder.run(), comparison=comparison))
    assert page.xpath("//strong/text()") == ["new", "already failing", "flaky"]
    for words in (
        "npu-01 [4,5]",
        "assert 3 == 4",
        "fails on main since 11111111",
        "accelci run --cell unit/box --test t.py::broke",
        "npu-01 [5] ascend: ECC errors",
    ):
        assert words in page.text_content()


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("a测😀", min_size=20, max_size=200), st.integers(40, 300))
def test_a_cut_keeps_the_limit_and_counts_what_is_missing(text, limit):
    cut = within_bytes(text, limit)
    head = cut.partition(" ")[0]
    assert len(cut.encode()) <= limit
    assert text.startswith(head)
    assert cut in (text, f"{head} [{len(text) - len(head)} more characters]")
