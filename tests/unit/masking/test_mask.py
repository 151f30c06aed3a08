import base64
import bz2
import gzip
import html
import io
import json
import lzma
import random
import shlex
import string
import tarfile
import zipfile
from urllib.parse import quote, quote_plus

import pytest

from accelci import events
from accelci.agent.wire import clip
from accelci.masking import files
from accelci.masking.mask import MASK
from accelci.model import Attempt, Shard
from accelci.plan.shards import select_shard
from accelci.suites.base import Test
from accelci.suites.endings import last_line

TOKEN, OTHER = "hf_made0up1for2this3test4", "hf_other5made6up7value8"


def word(rng, letters, least, most):
    return "".join(rng.choices(letters, k=rng.randint(least, most)))


@pytest.mark.parametrize(
    ("name", "value", "masked"),
    [
        *((name, "12345678", True) for name in ("HF_TOKEN", "A_SECRET", "PGPASSWORD", "AWS_KEY", "npm_authtoken")),
        ("HF_TOKEN", "1234567", False),
        *((name, "12345678", False) for name in ("TOKENIZERS_PARALLELISM", "MONKEY", "SECRET_FILE", "PWD")),
    ],
)
def test_an_inherited_credential_is_known_by_its_name(name, value, masked):
    MASK.add_credentials({name: value})
    assert MASK.text(f"a{value}b") == ("a***b" if masked else f"a{value}b")


TEXT_ENCODINGS = [
    *(str, repr, ascii, json.dumps, html.escape, quote, quote_plus, shlex.quote),
    lambda text: quote(text, safe=""),
    lambda text: repr(text.encode()),
    lambda text: json.dumps(text, ensure_ascii=False),
    lambda text: repr(json.dumps(text)),
    lambda text: json.dumps(json.dumps(text)),
    lambda text: quote(quote(text, safe=""), safe=""),
    lambda text: json.dumps(text).replace("<", "\\u003c").replace(">", "\\u003e").replace("&", "\\u0026"),
    lambda text: text.encode().hex(),
    lambda text: text.encode().hex(" ").upper(),
]


@pytest.mark.parametrize("seed", range(40))
def test_no_encoding_gives_it_back_wherever_it_stands(seed):
    rng = random.Random(seed)
    secret = word(rng, string.ascii_letters + string.digits + "+/=&<>\\%@:密é", 8, 90)
    MASK.add_credentials({"A_TOKEN": secret})
    before, after = (word(rng, "().,;", 0, 80) for _ in range(2))
    whole = before + secret + after
    for encode in TEXT_ENCODINGS:
        assert "***" in (masked := MASK.text(encode(whole)))
        assert len(masked) <= len(encode(before + after)) + 8
    for encode in (base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes):
        assert len(MASK.output(encode(whole.encode()))) <= len(encode((before + after).encode())) + 9
    assert MASK.text(before + after) == before + after


def test_colours_wrapped_lines_and_utf_16_hide_nothing():
    MASK.add(TOKEN)
    assert MASK.text(f"a {TOKEN[:9]}\x1b[31m{TOKEN[9:20]}\r\n  {TOKEN[20:]} b\n") == "a *** b\n"
    assert MASK.output(f"a{TOKEN}b".encode("utf-16-le")) == b"a\0***\0b\0"


def test_what_a_cut_leaves_is_masked_and_a_mere_likeness_is_not():
    MASK.add(TOKEN)
    assert MASK.text(f"'{TOKEN[:12]}...{TOKEN[-9:]}'") == "'***...***'"
    assert MASK.text(clip(TOKEN + "x" * 99 + TOKEN, 40)).startswith("***\n[accelci: ")
    assert last_line(f"{'x' * 285}{TOKEN}".encode()) == f"{'x' * 285}***"
    assert MASK.text(f"{TOKEN[:20]}X") == f"{TOKEN[:20]}X"


def test_secrets_that_overlap_or_span_lines_leave_nothing():
    for secret in ("abcdefgh1234", "1234ijklmnop", "first line\nsecond line"):
        MASK.add(secret)
    assert MASK.text("abcdefgh1234ijklmnop, second line") == "******, ***"


def test_logins_in_git_settings_are_secrets_and_user_names_are_not():
    header = base64.b64encode(b"x-access-token:made-up").decode()
    MASK.add_logins(
        f"remote.a.url=https://me:pass%2Fword@git.example/o/r\nurl.https://{TOKEN}@git.example/.insteadof=x\n"
        f"remote.b.url=ssh://developer@git.example/o/r\nhttp.extraheader=AUTHORIZATION: basic {header}"
    )
    assert MASK.text(f"pass/word pass%2Fword {TOKEN} {header} developer") == "*** *** *** *** developer"
    MASK.add_logins(f"remote.c.url=https://git.example/r?ref=developer&private_token={OTHER}")
    assert MASK.text(f"{OTHER} developer") == "*** developer"


def test_masked_names_stay_apart_and_lead_back_to_their_tests():
    MASK.add_credentials({"A_TOKEN": TOKEN, "B_TOKEN": OTHER})
    values = [TOKEN, OTHER, TOKEN + OTHER, OTHER + TOKEN, "***", TOKEN.encode().hex(), base64.b64encode(TOKEN.encode())]
    names = tuple(f"test[{value}]" for value in values)
    pieces = tuple(f"test[{TOKEN[:length]}...]" for length in (9, 10))
    masked = MASK.record(names + pieces)
    assert len(set(masked)) == len(masked)
    assert TOKEN[:8] not in str(masked)
    assert MASK.record(masked) == masked
    assert MASK.unmasked(masked[: len(names)]) == names


def test_names_and_shards_do_not_depend_on_the_value():
    seen = []
    for values in (("a" + TOKEN, "b" + OTHER), ("z" + OTHER, "y" + TOKEN)):
        MASK.clear()
        MASK.add_credentials(dict(zip(("A_TOKEN", "B_TOKEN"), values, strict=True)))
        tests = [Test(id=f"t[{value}]") for value in values]
        share, ours = select_shard(Shard(index=1, count=2), "unit/box", tests, tests)
        assert ours < {test.id for test in tests}
        seen.append((share, MASK.record(ours)))
    assert seen[0] == seen[1]


def test_a_record_keeps_its_fixed_words_and_a_name_keeps_its_first_spelling():
    names = {}
    event = events.AttemptFinished(worker=1, cell="c", test="a_skipped", attempt=Attempt(outcome="skipped"))
    assert MASK.record(event, names) is event
    MASK.add("skipped", "WORD")
    assert MASK.record(event, names) is event
    assert (MASK.record(event).test, MASK.record(event).attempt.outcome) == ("a_***WORD***", "skipped")


def zipped(data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner", data)
    return packed.getvalue()


def tarred(data):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        (entry := tarfile.TarInfo("inner")).size = len(data)
        archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def zipapp(data):
    return b"#!/usr/bin/python3\n" + zipped(data)


@pytest.mark.parametrize(
    "pack",
    [bytes, gzip.compress, bz2.compress, lzma.compress, zipped, zipapp, tarred, lambda data: tarred(zipped(data))],
)
def test_a_file_is_searched_across_blocks_and_inside_archives(pack, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK", 512)
    MASK.add(TOKEN, "A_TOKEN")
    assert files.secret_in(io.BytesIO(pack(b"x" * 500 + TOKEN.encode() + b"x" * 500))) == "A_TOKEN"
    assert files.secret_in(io.BytesIO(clean := pack(b"x" * 2000))) is None
    assert files.secret_in(io.BytesIO(clean[:-9])) is None
