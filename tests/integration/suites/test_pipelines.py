"""A failure before a `|`, held against real shells."""

import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.config.pipelines import with_checked_pipes

FLOOD = f"{sys.executable} -Sc 'while True: print(1)'"  # exits 1 on a closed pipe, not by the signal


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipes")

    def run(script, *shell):
        env = os.environ | {"ACCELCI_AGENT": str(folder)}
        done = subprocess.run([*shell, "-ec", script], cwd=folder, env=env, capture_output=True, text=True, timeout=30)
        return done.returncode, done.stdout

    return run


@pytest.mark.parametrize("shell", ["bash", "sh"])
@pytest.mark.parametrize(
    ("script", "status", "printed"),
    [
        ("sh -c 'echo a; exit 3' 2>&1 | tee log\necho on", 3, "a\n"),
        ("false | tee log | tail -1", 1, ""),
        ("echo a | (cat; exit 4) |\n  # why\n  cat", 4, "a\n"),
        ("sh -c 'kill -SEGV $$' | cat", 139, ""),
        ("yes | sh -c 'read a; exit 5' | tee log", 5, ""),
        ("(false; echo on) | tee log", 1, ""),
        ("false | cat && echo on", 1, ""),
        ("false | cat || echo caught", 0, "caught\n"),
        ("set +e; (exit 6) | cat; echo $?; false; echo $? | cat", 0, "6\n1\n"),
        ('f() { (exit "$1") | cat; }; f 0; f 7', 7, ""),
        ("out=$(false | tee log); echo on", 1, ""),
        ("cat <<E | { cat; exit 2; } | cat\na | b\nE", 2, "a | b\n"),
        ("yes | head -1", 0, "y\n"),
        ("yes | { read a; echo $a; }", 0, "y\n"),
        (f"{FLOOD} | tee log | head -1", 0, "1\n"),
        (f"{FLOOD} | sed 1q", 0, "1\n"),
        ("(echo refused; exit 1) | grep -q refused", 0, ""),
        ("echo 'false | cat' \"a|b\" \\| $((1|2)) # | false", 0, "false | cat a|b | 3\n"),
        ("false | cat &\nwait $!", 1, ""),
        ("sh -c '(echo $0; exit 3) | tee log' name | cat", 3, "name\n"),
        (r"""a=b; A=c bash -e -c "(echo $a ${a} \$A \"|\" '\n' | tr -d '\\\\'; exit 3) | cat" """, 3, "b b c | n\n"),
        ("bash -c 'yes | head -1'; echo sh -c 'false | cat'", 0, "y\nsh -c false | cat\n"),
        ('sh -c "echo $(echo a | cat) | cat"', 0, "a\n"),
    ],
)
def test_status_and_output(run, shell, script, status, printed):
    assert run(with_checked_pipes(script), shell) == (status, printed)


@pytest.mark.parametrize(
    ("script", "status", "printed"),
    [
        ("false |& cat", 1, ""),
        ("set +o pipefail; false | cat; a=$(false | cat); sh -c 'false | cat'", 0, ""),
        ("false | cat\nset +o pipefail", 1, ""),
        ('false | cat; echo "${PIPESTATUS[@]}"; (exit 2) | cat', 2, "1 0\n"),
        ("f() { false | cat; }; export -f f; bash -c f", 1, ""),
        ("a=(x y); b=(); [[ a =~ (a|b) || x ]]; ((1 | 2)); time false | cat", 1, ""),
        ("function f { for ((i = 0; i < 1; i++)) do false | cat; done; }; f", 1, ""),
        ("set -uxo pipefail\n\necho $LINENO | cat", 0, "3\n"),
    ],
)
def test_what_only_bash_has(run, script, status, printed):
    assert run(with_checked_pipes(script), "bash") == (status, printed)


def test_a_list_that_hands_a_script_to_a_shell(project):
    command = "[bash, -c, 'false | tee log']"
    project.write("accelci.yaml", f"suites: {{unit: {{kind: command, command: {command}}}}}")
    project.accelci("run").expect(1)


FORMS = [
    *("%s; %s", "%s\n%s", "%s && %s", "%s || %s", "{ %s; %s; } | cat", "( %s ) | cat # it's\n%s", "! { %s; }\n%s"),
    *("if %s; then %s; else echo fi; fi | cat", "for a in do done; do %s; %s; done", "f() { %s; }; f | cat; %s"),
    *("case a in b|c) echo esac;; (a|d) %s\n;; *) %s;; esac", "while { %s; } && false; do %s; done 2>&1 | cat"),
]
COMMANDS = st.sampled_from(["echo a", "false", "false | cat", "echo $? | cat", "echo b >&1 | cat|cat", "(exit 3)|cat"])
SCRIPTS = st.recursive(COMMANDS, lambda part: st.builds(str.__mod__, st.sampled_from(FORMS), st.tuples(part, part)))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(SCRIPTS, st.sampled_from(["bash", "sh"]))
def test_where_every_reader_reads_all_it_is_the_same_as_pipefail(run, script, shell):
    assert run(with_checked_pipes(script), shell) == run(script, "bash", "-o", "pipefail")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"a|()'\"{};&\n#\\ ", "$(", "<<", "case ", "if ", "function ", "[[ "])).map("".join))
def test_any_text_is_kept_in_its_order(script):
    checked = iter(with_checked_pipes(script))
    assert all(character in checked for character in script)
