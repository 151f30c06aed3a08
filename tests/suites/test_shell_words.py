"""Where `args` land in a script, held against the shell itself."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.config.shell import first_words, has_open_quote, with_arguments


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("echo a # it's b\n\n  # and c\n", "a x y"),
        ("echo a;# b", "a x y"),
        ("echo a \\\n  b \\\n", "a b x y"),
        ("echo a#b $# ${#} \\# ' #' \" #\"", "a#b 0 0 #  #  # x y"),
        ("echo $(echo a)#b", "a#b x y"),
        ("echo \"$(echo \"it's\")\" $'\\'' # c", "it's ' x y"),
        ("echo 'a\n# b'", "a\n# b x y"),
        ("echo $((1 << 2)) <<< a\necho b # c", "4\nb x y"),
        ("xargs echo <<-'END' # a\n\tb \\'\n\tEND\n", "x y b '"),
        ("cat <<A; cat <<B\nit's\nA\n# b\nB\necho c >&1 # d", "it's\n# b\nc x y"),
    ],
)
def test_arguments_reach_the_last_command(script, printed):
    done = subprocess.run(["bash", "-ec", with_arguments(script, ["x y"])], capture_output=True, text=True, check=True)
    assert done.stdout == f"{printed}\n"
    assert not has_open_quote(script)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("ab=#'\"\\$()<;& \n", max_size=14))
def test_any_script_is_read_and_a_leading_comment_changes_no_word(script):
    assert with_arguments(script, ["X"]).replace(" X ", "") == script
    assert first_words(f"#'\n{script}") == [(at + 3, word) for at, word in first_words(script)]
