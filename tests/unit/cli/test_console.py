import logging
import re

import pytest

from accelci.cli import console
from accelci.masking.mask import MASK

log = logging.getLogger("accelci.dispatch.example")


@pytest.fixture(autouse=True)
def separate_streams(monkeypatch):
    monkeypatch.setattr(console, "_stderr_is_stdout", lambda: False)


def test_a_record_is_one_line_on_standard_error_with_its_time(capsys):
    with console.Console(verbose=True):
        log.debug("lease %d of %s", 3, "100% 单元")
    out, err = capsys.readouterr()
    assert out == ""
    assert re.fullmatch(r"\d\d:\d\d:\d\d\.\d{3} accelci.dispatch.example: lease 3 of 100% 单元\n", err)


def test_users_text_is_inert(capsys):
    with console.Console(verbose=True):
        log.debug("%s failed", "a\n::error::b\r\x1b[2J\x07##[group]\u2028c")
    assert capsys.readouterr().err.endswith(r": a\n::error::b\r\x1b[2J\x07## [group]\u2028c failed" + "\n")


def test_secrets_are_masked_in_arguments_and_tracebacks_also_those_learned_later(capsys):
    MASK.add("first\nsecond-line")
    with console.Console(verbose=True):
        MASK.add("hunter2%s")
        log.debug("%s and %r", "hunter2%s", "first\nsecond-line")
        log.debug("lost", exc_info=ValueError("login hunter2%s"))
    arguments, traceback = capsys.readouterr().err.splitlines()
    assert arguments.endswith(": *** and '***'")
    assert traceback.endswith(r": lost\nValueError: login ***")


def test_nothing_is_logged_after_the_command_or_without_the_flag(capsys):
    with console.Console(verbose=True):
        pass
    with console.Console():
        log.debug("a lease")
    assert capsys.readouterr() == ("", "")
