import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.report.text import log_safe, shell_word

pieces = st.sampled_from(
    [*"#[:\r\n\t '\\$`!", "##[", "::", "\x1b", "\x1b[0m", "\x9b", "\u2028", "\u200b", "\u3000", "测"]
)


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(st.lists(st.lists(pieces, max_size=6).map("".join), min_size=10, max_size=20))
def test_a_shell_gives_back_each_printed_word(words):
    command = log_safe(" ".join([r"printf '%s\0'", *map(shell_word, words)]))
    done = subprocess.run(["bash", "-c", command], capture_output=True, check=True)
    assert done.stdout.decode().split("\0")[:-1] == words
