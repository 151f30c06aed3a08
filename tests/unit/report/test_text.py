import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.report.text import duration, log_safe, place, utc

pieces = st.sampled_from(
    [*"#[:\r\n\t '\\$`!", "##[", "::", "\x1b", "\x1b[0m", "\x9b", "\u2028", "\u200b", "\u3000", "测"]
)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(pieces | st.characters()).map("".join))
def test_no_text_becomes_a_command(text):
    shown = log_safe(text)
    assert "##[" not in shown
    assert not any(line.lstrip().startswith("::") for line in shown.splitlines())
    assert not set(shown) & set("\x1b\x9b\r\0\u200b")


def test_ordinary_text_is_left_alone():
    text = "tests/通信.py::test_a[😀-#1]\n\tstd::abort，\u3000[red]"
    assert log_safe(text) == text


@pytest.mark.parametrize(
    ("seconds", "words"), [(0.04, "0.0s"), (9.96, "10s"), (59.6, "1m 00s"), (754, "12m 34s"), (7500, "2h 05m")]
)
def test_durations(seconds, words):
    assert duration(seconds) == words


def test_places():
    assert place("npu-01", [6, 0, 1, 2, 3, 8, 9]) == "npu-01 [0-3,6,8,9]"
    assert place("npu-01", []) == "npu-01"


@pytest.mark.parametrize(("seconds", "day"), [(86_400, "1970-01-02"), (1e300, "1970-01-01"), (math.nan, "1970-01-01")])
def test_any_time_has_a_date(seconds, day):
    assert utc(seconds, "%Y-%m-%d") == day
