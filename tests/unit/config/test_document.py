"""Files as people save them, and files that must be refused."""

import contextlib
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from accelci.config.document import read_document
from accelci.config.settings import NameList, Runner, Suite
from accelci.errors import UsageError
from support.workflows import plan, refusal

SEEDED = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
WORKFLOW = """\
# 昇腾测试
suites:
  unit:  # 单元
    kind: command
    command: |
      echo one
      echo two
"""
UNIT = "suites: {unit: {kind: pytest}}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "gbk"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(project, encoding, newline):
    saved = WORKFLOW.replace("\n", newline).encode(encoding)
    assert plan(project, saved).cells[0].suite.command == "echo one\necho two\n"


def test_anchors_and_merges(project):
    text = """
        suites:
          a: &base {kind: pytest, retries: 1, timeout: 5}
          b: {retries: 2, <<: *base}
        ---
        """
    assert [(cell.suite.retries, cell.suite.timeout) for cell in plan(project, text).cells] == [(1, 5), (2, 5)]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "at least one suite"),
        ("- a", 1, "must be a mapping"),
        (UNIT + "runners: {}", 2, "at least one runner"),
        (UNIT + "matrx: {}", 2, "Did you mean 'matrix'?"),
        (UNIT + "name: a\n\nname: b", 4, "'name' is written twice, first on line 2"),
        (UNIT + "timeout: never", 2, "not a duration"),
        (UNIT + "---\nname: b", 3, "second YAML document"),
        (UNIT + "name: 夜间".encode("gbk").decode("latin-1"), 2, "Save the file as UTF-8"),
        (UNIT + "name: \x1b[0m", 2, "control character"),
        (UNIT + "name: a\0", 2, "NUL"),
        (UNIT + 'name: "a\\0"', 2, "NUL"),
        (UNIT + "name: !!python/name:os.system", 2, "tags"),
        (UNIT + "name: &a [*a]", 2, "no finished anchor"),
        (UNIT + "name: " + "[" * 100_000, 2, "nest"),
        (UNIT + "runners: {box: gone.yaml}", 2, "cannot read gone.yaml"),
        ("name:\xc2\xa0pr\n" + UNIT, 2, "no-break spaces"),
        ("```yaml\n" + UNIT, 1, "Markdown fence"),
        (UNIT + 'name: "a\\nb"', 2, "one line"),
        ("suites:\n\tunit: {}", 2, "spaces, not tabs"),
        ("suites:\n  a:\n    when:\n      - !docs/**\n", 4, "quotes around a value that starts with !"),
        ("suites:\n  a:\n    when: [**.py]", 3, "quotes around a value that starts with *"),
        ("suites:\n  a: {devices: ${{ matrix.n }}}", 2, "quotes around a value that holds"),
        ("suites:\n  a:\n    kind: pytest\n    needs:\n      - a\n      - 3: b", 6, "needs: must be a single value"),
        ("suites:\n  a/b: {kind: pytest}", 2, "cannot name a suite"),
        ("suites:\n  a: {kind: pytest}\n  A: {kind: pytest}", 3, "differ only in case"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_file_is_refused_at_its_line(project, text, line, cause):
    message = refusal(project, text.encode("latin-1"))
    assert message.startswith(f"accelci.yaml:{line}: ")
    assert cause in message


def test_aliases_cannot_expand_or_nest_without_end(project):
    wide = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    assert "aliases expand this file past" in refusal(project, wide)
    deep = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(1200))
    assert "nested more than" in refusal(project, deep)


def test_a_huge_file_is_refused(project):
    assert "larger than the limit of 1 MiB" in refusal(project, UNIT + "#" * 2**20)


def test_an_error_in_a_file_of_its_own_names_that_file(project):
    workflow = UNIT + "runners: {box: box.yaml}"
    project.write("box.yaml", "vendor: cpu\ndevices: many")
    assert refusal(project, workflow).startswith("box.yaml:2: runner 'box': devices:")
    project.write("box.yaml", "# vendor: ascend")
    assert refusal(project, workflow) == "accelci.yaml:2: the file 'box.yaml' is empty."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_a_list_as_paddle_writes_it(project, encoding):
    lines = ["disable_ut_npu", "test_a ", "", "# 已知问题 [1", "test_b.py  # slow", "t[a #1] # [x]", "test_a", "c#d"]
    project.write("tools/disable_ut_npu", "\r\n".join(lines).encode(encoding))
    suite = plan(project, "suites: {ops: {preset: paddle, disable: tools/disable_ut_npu}}").cells[0].suite
    assert suite.disable == (NameList(origin="disable_ut_npu", patterns=("test_a", "test_b.py", "t[a #1]", "c#d")),)


def test_names_mix_with_files_per_model(project):
    project.write("all.txt", "a\n")
    project.write("910b", "b\n")
    text = "suites: {ops: {preset: paddle, disable: [{file: all.txt}, c, {file: 910b, model: '910B*'}]}}"
    assert plan(project, text).cells[0].suite.disable == (
        NameList(origin="disable", patterns=("c",)),
        NameList(origin="all.txt", patterns=("a",)),
        NameList(origin="910b", patterns=("b",), model="910B*"),
    )


def test_a_map_of_tests_in_a_json_file(project):
    project.write("map.json", json.dumps({"src/算子.cc": ["test_a"]}, indent="\t"))
    suite = plan(project, "suites: {a: {kind: pytest, tests_for: map.json}}").cells[0].suite
    assert suite.tests_for == {"src/算子.cc": ("test_a",)}


WORDS = st.sampled_from(["", "0", "-1", "all", "pytest", "docker", "a:b", "${{ matrix.x }}", "~x", ".", "9" * 400])
TEXT = WORDS | st.text(st.characters(max_codepoint=0xD7FF, min_codepoint=1), max_size=8)
TREES = st.recursive(TEXT, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3))


@SEEDED
@given(TREES.filter(lambda tree: '"<<"' not in json.dumps(tree)))
def test_any_json_reads_back(project, tree):
    assert read_document(project.write("a.json", json.dumps(tree).encode())).plain() == tree


@settings(SEEDED, max_examples=100)
@given(st.sampled_from([*Runner.model_fields, *Suite.model_fields, "x", "include", "exclude", "suite"]), TREES)
def test_any_value_loads_or_is_refused_with_a_place(project, key, value):
    runner, suite, matrix = {"backend": "docker", "image": "i"}, {"kind": "pytest"}, {"x": ["1"]}
    (runner if key in Runner.model_fields else suite if key in Suite.model_fields else matrix)[key] = value
    text = json.dumps({"runners": {"box": runner}, "suites": {"unit": suite}, "matrix": matrix}).encode()
    with contextlib.suppress(UsageError):
        assert plan(project, text).cells
        return
    assert refusal(project, text).startswith("accelci.yaml:1: ")
