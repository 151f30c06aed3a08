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
        ('echo "${U:-"a #1"}" ${U:-b #2} `echo c #3` # d', "a #1 b #2 c x y"),
        ('echo "$(cat <<A\n"it\'s)\nA\n)" a\\\n#b', "\"it's) a#b x y"),
        ("(echo a)# it's\necho $(case a in a) echo b;; esac) # c", "a\nb x y"),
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
@given(st.text("ab=#'\"\\$(){}`<;& \n", max_size=14))
def test_any_script_is_read_and_a_leading_comment_changes_no_word(script):
    assert with_arguments(script, ["X"]).replace(" X ", "") == script
    assert first_words(f"#'\n{script}") == [(at + 3, word) for at, word in first_words(script)]


def nestings(word):
    forms = [
        "${U:-%s #a}",
        '"${U:-%s #a}"',
        "$(echo %s # it's )\n)",
        '"$( (echo %s) ) #\'"',
        "$(cat <(echo %s))#a",
        '"$(cat <<E\n)\'\nE\necho %s)"',
    ]
    wrapped = st.builds(str.__mod__, st.sampled_from(forms), word)
    return wrapped | st.builds(str.__add__, word, word)


ATOMS = ["a", "a#", "\\#", "\\ #", "' #}'", '" #)"', '"\\" #"', "${#}", "$((2#1 << 1))", "`echo a #b`", "a\\\n#"]
WORDS = st.recursive(st.sampled_from(ATOMS), nestings, max_leaves=4)


@settings(derandomize=True, deadline=None, max_examples=120)
@given(WORDS, st.sampled_from(["", " # it's ${", ";#`", '\n\n# "\n']))
def test_bash_sees_the_same_words_and_then_the_arguments(word, tail):
    def printed(script):
        return subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=True).stdout

    script = f"A={word} printf [%s] {word}{tail}"
    assert printed(with_arguments(script, ["x y"])) == f"{printed(script)}[x y]"
    assert not has_open_quote(script)
    assert first_words(script)[0] == (len(word) + 3, "printf")


@pytest.mark.parametrize("script", ["echo it's", 'echo "a', 'echo "${U:-"a}"', 'echo $(echo "a)', 'echo "$(echo a)'])
def test_an_open_quote_is_found(script):
    assert has_open_quote(script)
    assert subprocess.run(["bash", "-nc", script], capture_output=True).returncode
