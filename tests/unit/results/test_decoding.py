import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.results.foreign import cases_in_output, decoding, read_results

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
WESTERN = ["café", "Größe", "naïve", "año", "élève à côté", "5 µs ±1°", "Müller", "São Paulo", "déjà vu"]
CHINESE = ["加法", "错误", "昇腾", "模型", "卡", "测试通过", "卷积算子精度", "错误 未知"]
DECLARATIONS = ["", *(f'<?xml version="1.0" encoding="{name}"?>' for name in ("UTF-8", "GBK", "ISO-8859-1", "cp037"))]


def text_of(data):
    return "".join(decoding.decoded(io.BytesIO(data)))


def junit(*names):
    return f"""<testsuite>{"".join(f'<testcase name="{name}"/>' for name in names)}</testsuite>"""


@pytest.mark.parametrize(("word", "encoding"), [*((w, "latin-1") for w in WESTERN), *((w, "gbk") for w in CHINESE)])
@pytest.mark.parametrize("declaration", DECLARATIONS[:2])
def test_one_short_word_in_a_legacy_encoding(declaration, word, encoding):
    text = declaration + junit(word)
    assert text_of(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("word", ["a", "é", "昇腾", "😀"])
def test_unicode_with_and_without_a_byte_order_mark(word, encoding):
    assert text_of(junit(word).encode(encoding)) == junit(word)


@pytest.mark.parametrize(
    ("word", "encoding"), [("表", "Shift_JIS"), ("測試", "Big5"), ("да", "KOI8-R"), ("żółć", "ISO-8859-2")]
)
def test_a_declared_encoding(word, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>{junit(word)}'
    assert text_of(text.encode(encoding)) == text


@seeded
@given(st.sampled_from(DECLARATIONS), st.text(), st.integers(4, 40))
def test_valid_utf_8_is_never_misread(declaration, text, size):
    text = f"{declaration}<testsuite>{text}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "PIECE_BYTES", size)
        assert text_of(text.encode()) == text


@pytest.mark.parametrize("stray", [b"\xff", "结".encode()[:2], "错误".encode("gbk")])
def test_a_stray_byte_after_twenty_words_leaves_them_in_utf_8(stray):
    text = junit(*["加法", "结果错误"] * 10)
    assert text_of(text.encode() + stray).startswith(text)


def test_gbk_that_starts_after_the_first_piece():
    text = junit(*["a"] * 20_000, "昇腾")
    assert len(text) > decoding.PIECE_BYTES
    assert text_of(text.encode("gbk")) == text


junk = st.lists(st.integers(0x80, 0xFF) | st.sampled_from(b"LP09"), max_size=8).map(bytes)


@seeded
@given(st.sampled_from(DECLARATIONS), junk, junk)
def test_no_outcome_in_junit_depends_on_the_encoding(tmp_path_factory, declaration, message, output):
    path = tmp_path_factory.getbasetemp() / "junk.xml"
    failure = b'<testcase name="a"><failure message="%s"><![CDATA[%s]]></failure></testcase>' % (message, output)
    path.write_bytes(b'%s<testsuite>%s<testcase name="b"/></testsuite>' % (declaration.encode(), failure))
    assert {test.id: test.outcome for test in read_results(path)} == {"a": "failed", "b": "passed"}


@seeded
@given(junk, st.sampled_from(["utf-8", "gbk"]))
def test_no_outcome_in_a_log_depends_on_the_encoding(output, encoding):
    before = "[==========] Running 1 test from 1 test suite.\n[ RUN      ] Op.未知\n"
    after = (
        "[       OK ] Op.未知 (0 ms)\n[==========] 1 test from 1 test suite ran. (0 ms total)\n[  PASSED  ] 1 test.\n"
    )
    log = text_of(before.encode(encoding) + output + after.encode(encoding))
    assert [case.outcome for case in cases_in_output(log)] == ["passed"]
