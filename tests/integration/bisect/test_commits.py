"""`accelci bisect` over commits."""

import signal
import subprocess

import pytest

from support.bisecting import CHECK, FAILS, PASSES, bisect, history
from support.project import wait_until


def left_in(tmp_path):
    return [
        path for kind in ("checkouts", "workspaces", "bisections") for path in (tmp_path / "state" / kind).glob("*")
    ]


def test_it_starts_from_the_last_pass_and_goes_into_the_merge(project, tmp_path):
    project.workflow({"check": CHECK}, {"devices": 4})
    history(project, [PASSES])
    project.accelci("run").expect(0)
    project.git("checkout", "-qb", "side")
    _, culprit, _ = history(project, [PASSES, FAILS, FAILS])
    project.git("checkout", "-q", "main")
    history(project, ["1", "2"], "notes")
    project.git("merge", "-q", "--no-ff", "-m", "Merge the side", "side")
    merge = project.git("rev-parse", "HEAD")
    project.commit()
    project.write("check.sh", "exit 7")
    recorded, runs = (tmp_path / "state/history.db").read_bytes(), [*(project.root / "reports").iterdir()]
    answer = bisect(project, "check").expect(0)
    assert (answer["culprit"], answer["merges"]) == (culprit, [merge])
    assert answer["confidence"] > 0.98
    assert answer["runs"] == sum(each["failed"] + each["passed"] for each in answer["evidence"])
    assert answer["card_seconds"] > 0
    assert project.git("status", "--porcelain") == "M check.sh"
    assert ((tmp_path / "state/history.db").read_bytes(), [*(project.root / "reports").iterdir()]) == (recorded, runs)
    assert not left_in(tmp_path)


@pytest.mark.extended
def test_a_broken_build_and_another_failure_leave_a_range(project):
    project.workflow({"check": CHECK | {"build": "sh -n check.sh"}}, {"devices": 4})
    commits = history(project, [PASSES, PASSES, "if", "echo no such operator; exit 1", FAILS, FAILS])
    answer = bisect(project, "check", "--good", commits[0]).expect(3)
    assert (answer["culprit"], answer["suspects"]) == (None, commits[2:5])
    reasons = {each["candidate"]: each["no_evidence"] for each in answer["evidence"]}
    assert reasons[commits[2][:12]][0].startswith("build failed")
    assert reasons[commits[3][:12]][0].startswith("another failure")


@pytest.mark.extended
@pytest.mark.parametrize(("text", "words"), [(FAILS, "fails at --good"), (PASSES, "passes at --bad")])
def test_an_end_that_is_not_as_named_is_told(project, text, words):
    project.workflow({"check": CHECK}, {"devices": 4})
    answer = bisect(project, "check", "--good", history(project, [text] * 4)[0]).expect(3)
    assert (answer["culprit"], answer["rounds"]) == (None, 0)
    assert words in answer["summary"]


@pytest.mark.extended
@pytest.mark.parametrize("importer", ["test_it.py", "conftest.py"])
def test_an_import_that_breaks_is_searched_for_as_the_failure(project, importer):
    project.pytest_suite("import ops\ndef test_add(): pass", {"devices": 2})
    project.write(importer, "import ops\ndef test_add(): pass")
    history(project, [""], "ops.py")
    project.accelci("run").expect(0)
    culprit, _ = history(project, ["import no_such", "import no_such"], "ops.py")
    project.accelci("run").expect(1)
    [answer] = bisect(project, "--new-failures").expect(0)
    assert (answer["culprit"], answer["test"]) == (culprit, "test_it.py::test_add")
    assert "no_such" in answer["failure"]
    assert f"The culprit is the commit {culprit[:12]}" in project.accelci("notify", "--dry-run").output


@pytest.mark.extended
@pytest.mark.parametrize("was_fixed", [True, False])
def test_a_good_end_that_came_in_by_a_merge_does_not_vouch_for_the_commits_beside_it(project, was_fixed):
    project.workflow({"check": CHECK}, {"devices": 4})
    history(project, [FAILS if was_fixed else PASSES])
    project.git("checkout", "-qb", "side")
    [good] = history(project, [PASSES])
    project.git("checkout", "-q", "main")
    beside, *_ = history(project, [FAILS] * 4)
    project.git("merge", "-q", "--no-ff", "-m", "Merge the side", "side")
    [last] = history(project, [FAILS])
    assert bisect(project, "check", "--good", good).expect(0)["culprit"] == (last if was_fixed else beside)


def test_a_test_that_fails_on_one_card_has_that_card_as_its_cause(project, fake_tools):
    fake_tools.ascend([0, 1, 2])
    project.env["PATH"] = f"{fake_tools.path}:{project.env['PATH']}"
    project.runner = {"vendor": "ascend"}
    project.workflow({"check": CHECK})
    answer = bisect(project, "check", "--good", history(project, ["test $ACCELCI_DEVICES != 2"] * 3)[0]).expect(3)
    assert (answer["culprit"], answer["devices"], answer["rounds"]) == (None, [2], 0)


def test_what_cannot_be_searched_is_refused(project, tmp_path):
    project.workflow({"check": CHECK})
    first, _, last = history(project, [PASSES, PASSES, FAILS])

    def refusal(*args):
        return project.accelci("bisect", "check", *args).expect(2).output

    assert "the history has no pass of this test" in refusal()
    assert "--good is newer than --bad" in refusal("--good", last, "--bad", first)
    fork = project.git("commit-tree", "-p", last, "-m", "a fork's", "HEAD^{tree}")
    project.git("update-ref", "refs/remotes/origin/pr/7", fork)
    assert "may be a fork's" in refusal("--good", first, "--bad", fork)
    assert "outside a container" in refusal("--good", first, "--bad", fork, "--untrusted", "--base", "main")
    project.git("clone", "-q", "--depth=2", f"file://{project.root}", str(tmp_path / "shallow"))
    project.root = tmp_path / "shallow"
    assert "It is a shallow clone" in refusal("--good", first)


@pytest.mark.extended
def test_it_goes_on_after_its_budget_and_after_a_kill(project, tmp_path):
    hold = tmp_path / "hold"
    project.workflow({"check": CHECK | {"command": f"echo >> {tmp_path}/ran; . ./check.sh"}})
    waits = f"while [ -e {hold} ]; do touch {hold}.seen; sleep 0.1; done"
    commits = history(project, [PASSES, waits, FAILS])
    search = ("check", "--good", commits[0])
    assert "(--budget)" in bisect(project, *search, "--budget", "0.001s").expect(3)["summary"]
    hold.touch()
    process = project.start("bisect", *search, stdout=subprocess.DEVNULL)
    wait_until(hold.with_suffix(".seen").exists, seconds=300)
    assert "bisect check" in project.accelci("status", "--json").output
    process.send_signal(signal.SIGKILL)
    process.wait()
    wait_until(lambda: not [*(tmp_path / "state/checkouts").iterdir()])
    hold.unlink()
    (tmp_path / "ran").write_text("")
    answer = bisect(project, *search).expect(0)
    assert answer["culprit"] == commits[2]
    assert answer["runs"] >= (tmp_path / "ran").read_text().count("\n") + 3
    assert not left_in(tmp_path)


@pytest.mark.extended
def test_new_failures_get_their_culprit_also_in_a_merge_and_in_chat(project):
    project.workflow({"check": CHECK})
    history(project, [PASSES])
    project.accelci("run").expect(0)
    _, culprit, _ = history(project, [PASSES, FAILS, FAILS])
    project.accelci("run", "--out", "../night").expect(1)
    [answer] = bisect(project, "--new-failures", "--run", "../night").expect(0)
    assert answer["culprit"] == culprit
    merged = project.accelci("merge", "../night", "--out", "../merged").expect(1)
    assert merged.test("check")["culprit"]["commit"] == culprit
    assert f"The culprit is the commit {culprit[:12]}" in project.accelci("notify", "../merged", "--dry-run").output


@pytest.mark.extended
def test_each_commit_gets_the_artifacts_of_its_own_source(project):
    wheel = {"kind": "command", "command": "cp check.sh made.sh", "devices": 0, "artifacts": ["made.sh"]}
    project.workflow({"wheel": wheel, "check": CHECK | {"command": "sh made.sh", "needs": ["wheel"]}}, {"devices": 3})
    commits = history(project, [PASSES, PASSES, FAILS, FAILS, FAILS])
    assert bisect(project, "check", "--good", commits[0]).expect(0)["culprit"] == commits[2]


@pytest.mark.extended
def test_120_commits_on_8_slots_take_at_most_5_rounds(project):
    project.workflow({"check": CHECK | {"build": "sh -n check.sh"}}, {"devices": 8})
    commits = history(project, ["if" if n == 80 else PASSES if n < 77 else FAILS for n in range(121)])
    answer = bisect(project, "check", "--good", commits[0]).expect(0)
    print(answer["rounds"], "rounds,", answer["runs"], "trials")
    assert answer["culprit"] == commits[77]
    assert any(each["no_evidence"] for each in answer["evidence"])
    assert answer["rounds"] <= 5
