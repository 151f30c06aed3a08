import pytest

from accelci.report.summary import print_summary
from accelci.report.text import table
from accelci.results.folder import RunFolder
from support.runs import RunBuilder


def test_wide_characters_take_two_columns():
    assert table([("算子/昇腾", "passed", "1"), ("unit/box", "", "22"), ("a", "failed", "")], indent=2) == [
        "  算子/昇腾  passed  1",
        "  unit/box           22",
        "  a          failed",
    ]


@pytest.mark.parametrize(
    "text", ["[bold]a[/bold]", "[/]", "test[link=x]", ":smile:", "a\\[b]", " a  b", "x " * 3000 + "y"]
)
def test_text_is_shown_as_it_is_whatever_the_terminal(monkeypatch, text):
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": "dumb", "TTY_COMPATIBLE": "1"}.items():
        monkeypatch.setenv(name, value)
    assert table([(text, "end")]) == [f"{text}  end"]


def test_a_row_is_one_line():
    assert table([("a\nb\t\x1b[31m\u2028", "c")]) == [r"a\nb\t\x1b[31m\u2028  c"]


def test_no_rows_are_no_lines():
    assert table([]) == []


def test_the_summary_aligns_chinese_cells(tmp_path, capsys):
    builder = RunBuilder("算子/昇腾", "unit/box").tests({"t": "passed"}, "算子/昇腾").tests({"t": "passed"}).end()
    print_summary(builder.run(), RunFolder(tmp_path))
    assert "\n算子/昇腾  passed  1 passed\nunit/box   passed  1 passed\n" in capsys.readouterr().out
