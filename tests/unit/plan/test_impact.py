"""The selector, on records that are written out here."""

import random

import pytest

from accelci.causes import Why
from accelci.plan.impact.files import ChangedFile
from accelci.plan.impact.graph import UsageGraph
from accelci.plan.impact.outline import difference
from accelci.plan.impact.selector import Impact, Reason, Selector, impact_of
from accelci.results.usage import (
    PYTEST,
    DamagedRecord,
    RecordedTest,
    UsageRecord,
    Use,
    User,
    as_bits,
    bits_in,
    joined,
    packed,
    unpacked,
)
from accelci.suites.base import Test

SOURCE = {
    "pkg/__init__.py": b"",
    "pkg/ops.py": b"LIMIT = 1\ndef a():\n    return 1\ndef b():\n    return 2\n",
    "pkg/patch.py": b"import torch\nfrom pkg.sizes import BLOCK\ntorch.block = BLOCK\n",
    "pkg/sizes.py": b"BLOCK = 1\nOTHER = 2\n",
    "pkg/optional.py": b"try:\n    from . import fast\nexcept ImportError:\n    fast = None\n",
    "tests/test_ops.py": b"from pkg import ops\n",
    "tests/test_other.py": b"import pkg.optional\n",
    "tools/release.py": b"x = 1\n",
    "data.json": b"",
    "NOTES.md": b"",
    "plain/__init__.py": b"",
    "plain/unused.py": b"",
}
OWN, OTHER = Use("own", "tests/test_ops.py"), Use("own", "tests/test_other.py")
USES = {
    "a": [OWN, Use("function", "pkg/ops.py", 2)],
    "b": [OWN, Use("function", "pkg/ops.py", 4)],
    "other": [OTHER, Use("file", "data.json"), Use("file", "pyproject.toml"), Use("folder", "docs")],
}


def record_of(uses=USES, commit="ab", started=0):
    record = UsageRecord(commit=commit, started=started)
    modules = (path for path in SOURCE if path.startswith(("pkg/", "tests/", "plain/__")))
    record.add(PYTEST, [record.number(Use("module", path)) for path in modules])
    for test, used in uses.items():
        record.add(User("test", test), [*map(record.number, used)])
        record.tests[test] = RecordedTest("passed", len(test))
    return record


def selected(path, new, rules=(), record=None):
    graph = UsageGraph(record or record_of(), SOURCE, SOURCE.get)
    impact = impact_of(graph, [ChangedFile(path, SOURCE.get(path), new)], dict(rules))
    return impact.why_whole.kind if impact.why_whole else set(impact.reasons)


@pytest.mark.parametrize(
    ("path", "old", "new", "expected"),
    [
        ("pkg/ops.py", b"return 1", b"return 0", {"a"}),
        ("pkg/ops.py", b"return 1", b"return (1)  # one", set()),
        ("pkg/ops.py", b"\n", b"\r\n", set()),
        ("pkg/ops.py", b"LIMIT", b"\xef\xbb\xbfLIMIT", set()),
        ("pkg/ops.py", b"LIMIT", b"# coding: gbk\n# \xd6\xd0\nLIMIT", set()),
        ("pkg/ops.py", b"LIMIT = 1", b"LIMIT = 2", {"a", "b"}),  # no code names it, so a framework may read it
        ("pkg/ops.py", b"def a()", b"def a(x)", {"a"}),
        ("pkg/ops.py", b"return 1", b"os.environ['A'] = 'b'", {"a", "b", "other"}),
        ("pkg/ops.py", b"return 1", b"yield 1", {"a"}),
        ("pkg/ops.py", b"return 1", b"return (", Why.UNREADABLE_PYTHON),
        ("pkg/ops.py", b"LIMIT = 1", b"import os; os.environ['A'] = 'b'", Why.ACTS_ON_IMPORT),
        ("pkg/ops.py", b"LIMIT = 1", b"import transfer_to_npu", Why.ACTS_ON_IMPORT),
        ("pkg/ops.py", b"def a():\n    return 1", b"@triton.jit\ndef a():\n    return 0", Why.COMPILED_FUNCTION),
        ("pkg/ops.py", b"LIMIT = 1", b"import release; LIMIT = release.x", Why.ACTS_ON_IMPORT),
        ("pkg/sizes.py", b"BLOCK = 1", b"BLOCK = 2", Why.ACTS_ON_IMPORT),
        ("pkg/sizes.py", b"OTHER = 2", b"OTHER = 3", set()),
        ("pkg/ops.py", b"LIMIT = 1", b"LIMIT = 1\ndef c(): pass", set()),
        ("pkg/__init__.py", b"", b"def __getattr__(name): pass", {"a", "b", "other"}),
        ("tools/release.py", b"1", b"2", Why.UNKNOWN_FILE),
        ("data.json", b"", b"1", {"other"}),
    ],
)
def test_an_edit(path, old, new, expected):
    assert selected(path, SOURCE[path].replace(old, new)) == expected


@pytest.mark.parametrize(
    ("path", "new", "expected"),
    [
        ("pkg/fast.py", b"", {"other"}),
        ("tests/test_new.py", b"def test_it(): pass", set()),
        ("tests/test_new.py", b"import torch\ntorch.manual_seed(1)", Why.ACTS_ON_IMPORT),
        ("tests/conftest.py", b"", Why.UNKNOWN_FILE),
        ("docs/new/page.md", b"", {"other"}),
        ("README.md", b"", set()),
        ("weights.bin", b"", Why.UNKNOWN_FILE),
        ("data.json", None, Why.UNKNOWN_FILE),
        ("NOTES.md", None, Why.UNKNOWN_FILE),
        ("plain/unused.py", None, Why.UNKNOWN_FILE),
        ("pkg/ops.py", None, {"a", "b"}),
        ("pyproject.toml", b"", Why.BUILD_FILE),
        ("csrc/gather.mlu", b"", Why.NATIVE_SOURCE),
    ],
)
def test_a_file_that_comes_or_goes(path, new, expected):
    assert selected(path, new) == expected


def test_a_rule_accounts_for_a_file_but_hides_no_test_that_used_it():
    assert selected("pyproject.toml", b"", {"pyproject.toml": []}) == {"other"}


def test_a_function_that_may_run_unseen_counts_for_all_who_import_its_file():
    record = record_of(USES | {"b": [*USES["b"], Use("unprobed", "pkg/ops.py")]})
    assert selected("pkg/ops.py", SOURCE["pkg/ops.py"].replace(b"return 1", b"pass"), record=record) == {"a", "b"}


def test_a_program_that_cannot_be_watched_may_read_prose():
    record = record_of(USES | {"b": [*USES["b"], Use("blind", "markdownlint")]})
    assert selected("NOTES.md", b"new", record=record) == {"b"}


def test_what_a_selected_test_leaves_selects_its_readers_and_theirs():
    more = {
        "a": [*USES["a"], Use("fills fixture", "first")],
        "second": [Use("fixture", "first"), Use("fills fixture", "next")],
        "third": [Use("fixture", "next")],
    }
    record = record_of(USES | more)
    for text, expected in ((b"return 1", {"a", "second", "third"}), (b"return 2", {"b"})):
        assert selected("pkg/ops.py", SOURCE["pkg/ops.py"].replace(text, b"return 0"), record=record) == expected


def test_a_reader_brings_the_earlier_writer_of_its_file_and_stays_behind_it():
    uses = {"f::write": [Use("fills files", "w")], "f::other": [], "f::read": [Use("files of", "w")]}
    graph = UsageGraph(record := record_of(uses | {"g::read": uses["f::read"]}), SOURCE, SOURCE.get)
    writers = impact_of(graph, [], {}).writers
    for reader, expected in (("f::read", {"f::write": 1, "f::read": 1}), ("g::read", {"g::read": 1})):
        impact, tests = (
            Impact(reasons={reader: Reason(1, "")}, writers=writers),
            [Test(id=each) for each in record.tests],
        )
        _, reasons = Selector(impact=impact, applies=True, recorded=record.tests).choose(tests, tests, (), {})
        assert {test: reason.rank for test, reason in reasons.items()} == expected


def test_a_new_module_may_be_found_by_a_computed_name():
    source = SOURCE | {"pkg/ops.py": b"\ndef a(name): import_module(f'pkg.{name}')\n\ndef b(): import_module('json')"}
    graph = UsageGraph(record_of(), source, source.get)
    assert impact_of(graph, [ChangedFile("pkg/mlu.py", None, b"")], {}).reasons.keys() == {"a"}
    assert not impact_of(graph, [ChangedFile("tests/test_new.py", None, b"")], {}).reasons


def test_a_copy_in_the_build_folder_stands_for_its_source():
    record = record_of({"copied": [Use("module", "build/release.py")], "a": USES["a"]})
    assert selected("tools/release.py", b"x = 2", record=record) == {"copied"}


def test_statements_that_swap_places_have_changed():
    assert len(difference(b"x = 1\nx = 2", b"x = 2\nx = 1").statements) == 2


def choose(tests, impact, found=(), **known):
    recorded = {test.id: RecordedTest("passed", len(test.id)) for test in tests if test.id != "new"}
    selector = Selector(impact=impact, applies=True, recorded=recorded, environment={"driver": ["23", "24"]}, **known)
    return selector.choose(tests, tests, found, {})


def test_new_and_lately_failed_tests_run_first():
    tests = [Test(id=name) for name in ("used", "idle", "new", "failed")]
    choice, reasons = choose(tests, Impact(reasons={"used": Reason(2, "")}), failed_lately={"failed"})
    assert (sorted(reasons, key=reasons.get), choice.left_out) == (["failed", "new", "used"], {"idle": 4})


def test_the_quickest_test_runs_where_no_other_would():
    assert [*choose([Test(id="longer"), Test(id="short")], Impact())[1]] == ["short"]


def test_a_selected_test_brings_its_group_its_followers_and_what_it_needs():
    tests = [
        Test(id="set_up"),
        Test(id="used", requires=("set_up",), group="g"),
        Test(id="fellow", group="g"),
        Test(id="follower", after=("used",)),
        Test(id="idle", requires=("set_up",)),
    ]
    assert [*choose(tests, Impact(reasons={"used": Reason(2, "")}))[0].left_out] == ["idle"]


def test_another_version_or_a_stale_rule_leaves_no_test_out():
    tests = [Test(id="a"), Test(id="bb")]
    assert choose(tests, Impact(), [("driver", "24")])[0].left_out == {"bb": 2}
    for choice, _ in (choose(tests, Impact(), [("driver", "25")]), choose(tests, Impact(rules={"gone": "a.cc"}))):
        assert choice.why_whole
        assert not choice.left_out


def test_the_parts_of_the_newest_commit_are_joined():
    parts = [record_of({"old": USES["a"]}, "cd"), *(record_of({test: USES[test]}, started=1) for test in ("b", "a"))]
    record = joined(map(packed, parts))
    assert record.tests.keys() == {"a", "b"}
    assert selected("pkg/ops.py", SOURCE["pkg/ops.py"].replace(b"return 1", b"pass"), record=record) == {"a"}


def test_a_damaged_record_is_refused_or_reads_the_same():
    record, chance = record_of(), random.Random(1)
    data = packed(record)
    for size in range(len(data)):
        with pytest.raises(DamagedRecord):
            unpacked(data[:size])
    for at in range(10, len(data)):  # the header has only a time and the like
        try:
            read = unpacked(data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :])
        except DamagedRecord:
            continue
        assert read == record


def test_bits_hold_any_set_of_numbers():
    chance = random.Random(2)
    for _ in range(100):
        numbers = chance.sample(range(300), chance.randrange(20))
        assert [*bits_in(as_bits(numbers))] == sorted(numbers)
