import pytest

from accelci.app.setup.host.env_file import HOOK_VARIABLE, EnvFile

LINE = f"{HOOK_VARIABLE}=/h"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", f"{LINE}\n"),
        ("A=1", f"A=1\n{LINE}\n"),
        ("A=中 \x0c=\r\n\r\nB=2", f"A=中 \x0c=\r\n\r\nB=2\r\n{LINE}\r\n"),
        (f"{LINE}\nA=1\n{LINE}", f"A=1\n{LINE}\n"),
        (f"export {HOOK_VARIABLE} = '/h' \n#{LINE}\n{HOOK_VARIABLE}=\n", f"#{LINE}\n{LINE}\n"),
    ],
)
def test_the_hook_is_set_once_and_all_else_stays_as_it_was_saved(before, after, encoding):
    found = EnvFile.parse(before.encode(encoding))
    assert set(found.hooks) <= {"/h"}
    assert found.with_hook("/h") == after.encode(encoding)
    assert EnvFile.parse(found.with_hook("/h")).variables[HOOK_VARIABLE] == "/h"


def test_bytes_of_another_encoding_stay():
    data = "# 代理\n".encode("gbk")
    assert EnvFile.parse(data).with_hook("/h") == data + f"{LINE}\n".encode()


def test_variables_are_those_that_the_runner_sets():
    assert EnvFile.parse(b'A=1\rA="2"=\r\nB=1\nB=\n=x\nC\n').variables == {"A": '"2"='}
