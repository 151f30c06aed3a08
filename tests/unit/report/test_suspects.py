"""What the reports say of a failure's cause."""

from accelci import events
from accelci.model import Culprit
from accelci.notify.message import message_of
from accelci.report.markdown import as_markdown
from support.runs import RunBuilder, attempt


def markdown(builder, tmp_path):
    return as_markdown(builder.run(), builder.save(tmp_path), commit=None, link=None, most_bytes=60_000)


def test_order_is_the_suspect_only_of_a_test_that_failed_after_others_and_passed_alone(tmp_path):
    def tried(failed_after, passed_after):
        failure = attempt("failed", process="a", tests_before=failed_after)
        return [failure, attempt("passed", process="b", tests_before=passed_after)]

    tests = {"t.py::victim[a b]": tried(3, 0), "t.py::first": tried(0, 0), "t.py::same_process": tried(3, 3)}
    text = markdown(RunBuilder().tests(tests).end(), tmp_path)
    assert text.count("accelci bisect") == 1
    assert "`accelci bisect --cell unit/box --order 't.py::victim[a b]'`" in text


def test_a_culprit_is_shown_as_text_that_can_ping_nobody(tmp_path):
    culprit = Culprit(commit="1" * 40, summary="The culprit is 111 (Tell @all <b>)")
    builder = RunBuilder().tests({"t": "failed"}).end()
    seconds = builder.run().seconds
    builder.add(events.FailureBisected(cell="unit/box", test="t", culprit=culprit, at=builder.info.started + 900))
    assert (builder.run().verdict, builder.run().seconds) == ("failed", seconds)
    assert f"`{culprit.summary}`" in markdown(builder, tmp_path)
    assert "The culprit is 111 (Tell ＠all ‹b›)" in message_of(builder.run(), None).text(4000)
