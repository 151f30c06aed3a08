"""Input past a limit is refused, and the indexes that keep work linear agree with plain matching."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci import names
from accelci.config.notations import path_matches
from accelci.model import Selection
from accelci.names import NamePatterns, matches
from accelci.plan.load import load_plan

MANY = f"[{', '.join(map(str, range(1024)))}]"
USES = "'${{ matrix.v }}'"


def workflow(suite="", matrix="a: [x]"):
    return f"suites: {{u: {{kind: command, command: x, {suite}}}}}\nmatrix: {{{matrix}}}\n"


PAST_A_LIMIT = {
    "text": (workflow(f"setup: {USES * 2000}", f"a: x, include: [{{v: {'y' * 2000}}}]"), "past the limit of 1 MiB"),
    "lists": (workflow(f"pod: [{f'{USES},' * 2000}]", f"a: x, include: [{{v: {MANY}}}]"), "past the limit of 1 MiB"),
    "path": (f"suites: {{u: {USES * 2000}}}\nmatrix: {{a: x, include: [{{v: {'y' * 2000}}}]}}", "limit of 1 MiB"),
    "cells": (workflow(f"setup: [{USES}, {'y' * 20_000}]", f"v: {MANY}"), "past the limit of 16 MiB"),
    "name": (workflow(matrix=f"a: {'y' * 600}, b: {'y' * 600}"), "limit of 1,000 characters"),
    "keys": (workflow(matrix=", ".join(f"k{n}: x" for n in range(101))), "more than 100 keys"),
    "suites": (f"suites: {dict.fromkeys(range(1025), 'x')}", "more suites than the limit of 1,024"),
    "args": (workflow(f"args: {'y' * 140_000}"), "limit of 128 KiB"),
    "script": (workflow(f"build: '{'true | true;' * 2000}'"), "limit of 128 KiB, with the checks of its pipes"),
    "when": (workflow(f"when: {'a*' * 2049}"), "limit of 4,096 characters"),
    "glob": (workflow(f"mute: [{'a*' * 2049}]"), "limit of 4,096 characters"),
}


@pytest.mark.parametrize(("text", "message"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_with_its_line(project, text, message):
    project.write("accelci.yaml", text)
    assert re.search(rf"accelci.yaml:\d: .*{message}", project.accelci("plan").expect(2).output)


def test_cells_share_what_does_not_differ_between_them(project):
    project.write("known.txt", "test_a\n")
    file = project.write(
        "a.yaml", workflow(f"mute: known.txt, setup: [{USES}, {'y' * 20_000}]", f"v: [p, q], a: {list(range(500))}")
    )
    cells = load_plan(file, Selection()).cells
    assert len({id(cell.suite) for cell in cells}) == 2
    assert len({id(cell.runner) for cell in cells}) == len({id(cell.suite.mute[0].patterns) for cell in cells}) == 1


def joined(*pieces, most):
    return st.lists(st.sampled_from(pieces), min_size=1, max_size=most).map("".join)


PIECES = ("a", "b", "/", "::", ":", "[", "]", "long_name")


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(joined(*PIECES, "*", "?", most=3), unique=True, max_size=20), joined(*PIECES, "*", most=8))
def test_the_index_of_names_finds_what_each_would_match(patterns, test):
    assert NamePatterns(patterns).matching(test) == [pattern for pattern in patterns if matches(pattern, test)]


@pytest.mark.parametrize("form", ["a.py::test_x[%d]", "*test_x[%d]*", "test_?[%d]"])
def test_a_test_is_held_against_few_entries_of_a_long_list(monkeypatch, form):
    tried = []
    monkeypatch.setattr(names, "matches", lambda *both: tried.append(both) or matches(*both))
    assert NamePatterns(form % n for n in range(5000)).matching("a.py::test_x[1234]") == [form % 1234]
    assert len(tried) < 20


AS_REGEX = {"a": "a", "b": "b", "/": "/", "a?": "a?", "b+": "b+", "[a-b]": "[ab]", "[ab]+": "[ab]+", "/?a": "/?a"}
AS_REGEX |= {"a*": "a[^/]*", "b**a": "b.*a", "/**/": "/(?:.*/)?", "\\*": r"\*", "/*/": "/[^/]*/"}


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(list(AS_REGEX)), min_size=1, max_size=4), st.data())
def test_a_path_pattern_matches_as_its_regular_expression_does(pieces, data):
    regex = "".join(map(AS_REGEX.get, pieces))
    for path in data.draw(st.from_regex(regex, fullmatch=True, alphabet="ab/*")), data.draw(st.text("ab/", max_size=5)):
        assert path_matches("".join(pieces), path) == bool(re.fullmatch(regex, path))


@pytest.mark.parametrize("piece", ["a+", "*a", "**a", "a?", "**/a/"])
def test_a_pattern_that_would_backtrack_for_ever_gets_its_answer(piece):
    path = "a/" * 100 if "/" in piece else "a" * 60
    assert not path_matches(f"{piece * 40}{'a' * 30}b", path)
