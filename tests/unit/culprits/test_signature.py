"""Which failures are the same one."""

from accelci.culprits.signature import is_alike, signature_of
from accelci.model import Attempt

TEST = ["def test_sum():", "    assert total(1) == 1", "    assert total(2) == 3"]
LIBRARY = ["def total(n):", "    raise ValueError(f'bad {n}')", "def other():", "    raise ValueError('bad')"]


def signature(message, line, raised_at=None, *, above=0, test=TEST):
    files = {"test_it.py": ["# more"] * above + test, "library.py": ["# more"] * above + LIBRARY}
    details = f"test_it.py:{line + above}: \n" + (f"library.py:{raised_at + above}: ValueError" if raised_at else "")
    attempt = Attempt(outcome="failed", message=message, details=details, file="test_it.py", line=line + above)
    return signature_of(attempt, "", files.get)


def test_values_and_line_numbers_do_not_count():
    edited = [line.replace("3", "3.5") for line in TEST]
    assert signature("assert 4 == 3", 3) == signature("AssertionError: assert [] == 3.5", 3, above=7, test=edited)
    assert signature("ValueError: bad 1", 2, 2) == signature("ValueError: worse", 2, 2, above=3)


def test_the_exception_the_statement_and_the_place_that_raised_do():
    failures = [("assert 0", 2), ("assert 0", 3), ("KeyError: 1", 2), ("ValueError: x", 2, 2), ("ValueError: x", 2, 4)]
    assert len({signature(*failure) for failure in failures}) == len(failures)


def of_command(last_words, output=""):
    return signature_of(Attempt(outcome="failed", message=f"the command {last_words}"), output, lambda file: [])


def test_a_command_is_told_by_its_traceback_or_else_by_its_words():
    def raised(text):
        return of_command(f"exited with status 1: {text}", f'Traceback:\n  File "/a/b.py", line 3, in f\n{text}')

    assert raised("KeyError: one") == raised("KeyError: two") != raised("OSError: one")
    assert of_command("exited with status 1: loss 0.31") == of_command("exited with status 1: loss -2e-3")
    assert of_command("exited with status 1: loss 0.31") != of_command("exited with status 1: no such file")
    assert of_command("exited with status 1") != of_command("exited with status 2")
    assert of_command("was killed by SIGSEGV (x)") != of_command("was killed by SIGABRT (x)")


def test_a_recorded_failure_is_alike_by_its_exception():
    assert is_alike("assert 1 == 2", "AssertionError: too far")
    assert not is_alike("KeyError: 'a'", "OSError: a")
