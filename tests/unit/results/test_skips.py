from dataclasses import replace

import pytest

from accelci import events
from accelci.model import Selection
from accelci.results.fingerprints import fingerprints_of
from accelci.results.fold import with_comparison
from accelci.results.format_1 import with_sessions
from accelci.results.verdict import judge
from support.runs import attempt, cell

T = "tests/gpu/test_a.py::TestA::test_it[1.5]"
FILES = ("ops.py", "tests/gpu/test_a.py", "tests/gpu/conftest.py", "helper.py", "accelci.yaml", "README")
SKIP = attempt("skipped", "no module ops", skip_files=("tests/gpu/test_a.py", "helper.py"))


class Branch:
    """Runs on a source that the test edits, compared through the history or through a chain of baselines."""

    def __init__(self, runs, folder, chained):
        self.runs, self.folder, self.chained = runs, folder, chained
        self.versions, self.edits, self.baseline = dict.fromkeys(FILES, 0), 0, None

    def __call__(self, tests, *edited, branch="main", setting=None, model="910B", extend=None, **keys):
        self.edits += bool(edited)
        versions = self.versions | dict.fromkeys(edited, self.edits)
        for name, version in versions.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(str(version))
        source = f"c{max(versions.values())}"

        def more(builder):
            builder.add(events.VersionsRecorded(cell="unit/box", host="npu-01", versions={"model": model}))
            if extend:
                extend(builder)

        keys = {
            "baseline": self.baseline,
            "fingerprints": fingerprints_of(self.folder, None, FILES).replace("+", ""),
            "cell": cell("unit/box", fail_on_new_skips=setting, files=("accelci.yaml",)),
            **keys,
        }
        tests = tests if isinstance(tests, dict) else {T: tests}
        run = self.runs({"a": "passed", **tests}, branch, commit=source, source_digest=source, extend=more, **keys)
        if branch == "main":
            self.versions, self.baseline = versions, self.runs.folder.path if self.chained else None
        return run

    def pull(self, *args, **keys):
        return self(*args, branch=None, **keys)


@pytest.fixture(params=[False, True], ids=["history", "a chain of baselines"])
def main(runs, tmp_path, request):
    branch = Branch(runs, tmp_path / "source", request.param)
    branch("passed")
    return branch


def found(run):
    """The verdict, and the excuse of the one new skip."""
    [change] = run.comparison.changes
    assert (change.test, change.kind, change.blocks) == (T, "now_skipped", run.verdict == "failed")
    return run.verdict, change.excuse


RED = ("failed", None)


@pytest.mark.parametrize(
    ("edited", "model", "excuse"),
    [
        (["ops.py"], "910B", None),
        (["ops.py", "accelci.yaml", "tests/gpu/conftest.py"], "910B", None),
        (["tests/gpu/test_a.py"], "910B", "asked_for"),
        (["ops.py", "helper.py"], "910B", "asked_for"),
        (["ops.py"], "310P", "versions_differ"),
        ([], "910B", "no_change"),
    ],
)
def test_each_setting_against_each_excuse(main, edited, model, excuse):
    assert found(main.pull(SKIP, *edited, model=model)) == ("passed" if excuse else "failed", excuse)
    assert found(main.pull(SKIP, *edited, model=model, setting=True)) == ("failed", excuse)
    assert found(main.pull(SKIP, *edited, model=model, setting=False)) == ("passed", None)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("", ""),  # pytest 7 skips the whole session for one folder's conftest
        ("tests/gpu", ""),
        ("tests/gpu/__init__.py", ""),
        ("tests/gpu/test_a.py", ""),
        ("tests/gpu/test_a.py::TestA", ""),
        ("tests/gpu/test_a.py::TestA::test_it[NOTSET]", "got empty parameter set for (n)"),
    ],
)
def test_one_skipped_entry_stands_for_all_the_tests_in_it(main, entry, message):
    skip = {entry: attempt("skipped", message, skip_files=("tests/gpu/conftest.py",))}
    assert found(main.pull(skip, "ops.py")) == RED
    assert found(main(skip, "ops.py")) == found(main(skip, "README")) == RED
    assert found(main(skip, "tests/gpu/conftest.py")) == ("passed", "asked_for")
    assert main(skip, "README").comparison.changes == ()


def test_a_skipped_folder_is_asked_for_by_the_file_of_a_test_in_it(main):
    skip = {"tests/gpu": attempt("skipped", skip_files=("tests/gpu/conftest.py",))}
    assert found(main.pull(skip, "tests/gpu/test_a.py")) == ("passed", "asked_for")


def test_a_skipped_neighbour_stands_for_no_test_that_was_removed(main):
    others = dict.fromkeys(["tests/gp", "tests/gpu/test_a.py::Test", "tests/gpu/test_a.py::TestA::test_it[2]"], SKIP)
    run = main.pull(others, "ops.py")
    assert (run.verdict, {change.kind for change in run.comparison.changes}) == ("passed", {"added", "removed"})


@pytest.mark.parametrize(("reason", "otherwise"), [("disabled", ("passed", "asked_for")), ("too_wide", RED)])
def test_the_workflow_asks_for_the_skips_that_accelci_makes(main, reason, otherwise):
    def pull(edited):
        return found(main.pull([], edited, extend=lambda builder: builder.passed_over([T], reason, "")))

    assert (pull("accelci.yaml"), pull("ops.py")) == (("passed", "asked_for"), otherwise)


def test_the_base_branch_stays_red_until_the_skip_is_accepted_and_others_only_list_it(main):
    assert found(main(SKIP, "ops.py")) == found(main(SKIP)) == found(main(SKIP, "README", model="310P")) == RED
    assert found(main.pull(SKIP, "README")) == found(main.pull(SKIP, setting=True)) == ("passed", "already_skipped")
    assert found(main(SKIP, "helper.py")) == ("passed", "asked_for")
    assert main(SKIP, "README").comparison.changes == ()


def test_a_strict_suite_is_red_once_for_a_skip_that_was_asked_for(main):
    assert found(main(SKIP, "helper.py", setting=True)) == ("failed", "asked_for")
    assert main(SKIP, "README", setting=True).verdict == "passed"


def test_a_fault_that_was_mended_is_no_excuse_for_the_next(main):
    main(SKIP, "ops.py")
    main("passed", "ops.py")
    assert found(main.pull(SKIP, "ops.py")) == RED


@pytest.mark.parametrize("entry", [T, "tests/gpu/test_a.py"])
def test_a_test_that_skipped_with_no_change_is_excused_for_20_runs(main, entry):
    main({entry: SKIP})
    for _ in range(19):
        main("passed", "README")
    assert found(main.pull({entry: SKIP}, "ops.py")) == ("passed", "skips_at_times")
    main("passed", "README")
    assert found(main.pull({entry: SKIP}, "ops.py")) == RED


@pytest.mark.parametrize("main", [False], indirect=True)
@pytest.mark.parametrize("again", [[("passed",)], [("passed", "README"), (SKIP, "README"), ("passed", "README")]])
def test_the_history_also_knows_a_test_that_came_back_by_itself(main, again):
    for step in [(SKIP, "README"), *again]:
        main(*step)
    assert found(main.pull(SKIP, "ops.py")) == ("passed", "skips_at_times")


@pytest.mark.parametrize("main", [False], indirect=True)
def test_a_part_of_the_same_commit_does_not_hide_the_change(main):
    part = {"selection": Selection(tests=("a",))}
    main({}, "ops.py", **part)
    module = {"tests/gpu/test_a.py": SKIP}
    assert found(main(module, **part)) == RED
    main({}, **part)
    assert found(main(module)) == RED
    main(module, "helper.py", **part)
    assert main(module, "README").comparison.changes == ()


def test_a_change_that_cannot_be_read_asks_for_nothing(main):
    main("passed", "README", fingerprints="")
    run = main.pull(SKIP, "helper.py")
    assert found(run) == RED
    assert "The changed files are not known" in run.cells[0].tests[-1].message


@pytest.mark.parametrize("tests", [{T: SKIP}, {"tests/gpu/test_a.py": SKIP}], ids=["test", "file"])
def test_a_blocking_skip_stands_elsewhere_until_the_test_runs_or_an_edit_accepts_it(main, tests):
    red = main.pull(tests, "ops.py")
    elsewhere = {"workflow": "no history", "baseline": None}
    for _ in range(2):
        red = main.pull(tests, "README", inputs=[red], **elsewhere)
        assert found(red) == RED
    assert main.pull("passed", inputs=[red], **elsewhere).verdict == "passed"
    assert found(main.pull(tests, "helper.py", inputs=[red], **elsewhere)) == ("passed", "asked_for")
    assert found(main.pull(tests, inputs=[red], setting=False, **elsewhere)) == ("passed", None)


def test_an_edit_accepts_a_skip_even_if_its_rerun_stops_before_that_test(main):
    def stop(builder):
        builder.passed_over([T], "stopped", "")

    run = main.pull(SKIP, "ops.py")
    for edited in ("README", "helper.py"):
        run = main.pull([], edited, inputs=[run], extend=stop)
    main.edits -= 1  # the same edit again
    assert found(main.pull(SKIP, "helper.py", inputs=[run])) == ("passed", "asked_for")


def test_a_blocking_skip_follows_its_cell_into_a_merge_of_two_workflows(main, runs, project):
    main.pull("passed", workflow="nightly")
    other = runs.folder.path
    main.pull(SKIP, "ops.py")
    changes = (
        project.accelci("merge", other, runs.folder.path, "--out", "gate").expect(1).results["comparison"]["changes"]
    )
    assert [(change["cell"], change["test"]) for change in changes if change["blocks"]] == [("ci/unit/box", T)]


def test_only_a_rerun_with_a_chosen_baseline_overrules_its_input(main, runs):
    red = main.pull(SKIP, "ops.py")
    main(SKIP)
    lenient = runs.folder.path
    assert found(main.pull(SKIP, inputs=[red], baseline=None)) == RED
    assert main.pull(SKIP, inputs=[red], baseline=lenient).verdict == "passed"
    assert found(main.pull(SKIP, inputs=[red], baseline=lenient, days_ago=2)) == RED  # a merge has its inputs' time


def test_a_gate_keeps_what_only_the_history_of_a_job_knew(main, runs):
    plain = runs.folder.path
    main(SKIP)
    main("passed")
    job = main.pull(SKIP, "ops.py")
    assert found(main.pull(SKIP, "ops.py", baseline=plain)) == RED
    assert found(main.pull(SKIP, "ops.py", baseline=plain, inputs=[job], days_ago=2)) == ("passed", "skips_at_times")


def test_a_failure_that_skips_when_run_again_stays_red_though_the_base_lacks_it(main):
    def pull(outcome, *inputs):
        return main.pull({T: "passed", "new": outcome}, inputs=inputs, setting=True)

    run = pull("failed")
    for _ in range(2):
        run = pull("skipped", run)
        assert run.verdict == "failed"
    assert pull("passed", run).verdict == pull("skipped", pull("skipped")).verdict == "passed"


@pytest.mark.parametrize(("setting", "verdict"), [(True, "failed"), (False, "passed")])
def test_a_run_of_the_first_release_keeps_its_verdict(main, setting, verdict):
    run = main.pull(SKIP, "ops.py", setting=False)
    stored = replace(run, info=replace(run.info, cells=(cell("unit/box", fail_on_new_skips=setting),)))
    assert (
        judge(with_sessions(with_comparison(stored, events.RunCompared(comparison=run.comparison)))).verdict == verdict
    )
