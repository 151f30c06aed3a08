import pytest

from accelci.names import probably_meant


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("test_allreduce", "test_all_reduce"),
        ("tests/test_comm.py::test_allreduce", "tests/test_comm.py::test_all_reduce"),
        ("tests/test_com.py", "tests/test_comm.py"),
        ("tests/test_comm.py::zzz", None),
    ],
)
def test_the_name_that_was_probably_meant(typed, meant):
    assert probably_meant(typed, ["tests/test_comm.py::test_a", "tests/test_comm.py::test_all_reduce[2]"]) == meant
