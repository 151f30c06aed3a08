import pytest

from support.backends import wait_for_start
from support.owner import HOLDS, status, wait_for_runs

pytestmark = pytest.mark.slow


def test_the_owner_sees_who_waits_for_whom_and_cancels_the_holder(host):
    pull = {"GITHUB_REPOSITORY": "org/\x1b[31mvllm", "GITHUB_REF": "refs/pull/7/merge", "GITHUB_HEAD_REF": "fix"}
    first = host.start("run", "--out", "one", env=pull)
    wait_for_start(host, "job", "one")
    second = host.start("run", "--out", "two")
    running, waiting = wait_for_runs(host, ["running", "waiting"])
    cards = [{"vendor": "ascend", "id": n} for n in (0, 1)]
    assert [running[key] for key in ("branch", "pull_request", "pid", "cards")] == ["fix", 7, first.pid, cards]
    [wish] = waiting["waits_for"]
    assert (waiting["project"], wish["count"], wish["among"], wish["held_by"]) == ("project", 2, cards, [running["id"]])
    text = host.accelci("status").expect(0).output
    assert all(words in text for words in ("#7", f"2 of ascend [0,1], held by {running['id']}", "org/vllm", "Disk"))

    quarantined = host.accelci("quarantine", 0, 1, "--reason", "ECC").expect(0).output
    assert quarantined.count(f"still held by job/box of run {running['id']}") == 2
    assert host.accelci("devices").expect(0).output.count("ECC; held by job/box") == 2
    host.accelci("quarantine", 0, 1, 5, "--lift").expect(2)
    assert host.accelci("devices").expect(0).output.count("ECC") == 2
    host.finish(second).expect(3)

    assert running["id"] in host.accelci("cancel", running["id"][:-1]).expect(2).output
    host.accelci("cancel", running["id"]).expect(0)
    cancelled = host.finish(first).expect(143)
    assert cancelled.results["verdict"] == "cancelled"
    assert "has cancelled this run" in cancelled.output
    after = status(host)
    [use] = after["card_use"]
    assert (after["runs"], use["cards"], [*use["by_project"]]) == ([], 2, [pull["GITHUB_REPOSITORY"]])
    assert use["card_seconds"] >= 2 * cancelled.test("job")["attempts"][0]["seconds"] > 0


@pytest.mark.root
def test_only_its_user_or_root_may_cancel_a_run(project, other_user):
    project.workflow({"job": HOLDS})
    roots = project.start("run", "--out", "one")
    wait_for_start(project, "job", "one")
    project.prefix = other_user
    theirs = project.start("run", "--out", "two")
    running, waiting = wait_for_runs(project, ["running", "waiting"])
    assert "you may not" in project.accelci("cancel", running["id"]).expect(2).output
    project.prefix = []
    project.accelci("cancel", waiting["id"]).expect(0)
    project.finish(theirs).expect(143)
    project.write("go", "")
    project.finish(roots).expect(0)


@pytest.mark.extended
def test_a_reservation_shows_its_reason_keeps_runs_off_and_ends_in_time(host):
    (host.root / "accelci.yaml").rename(host.root / "other.yaml")
    command = "echo $ACCELCI_DEVICES > mine; until test -e go; do sleep 0.05; done; exit 5"
    shell = host.start("shell", "--ids", "1", "--for", "2h", "--reason", "HCCL hang", "-c", command)
    [reserved] = wait_for_runs(host, ["running"])
    assert (reserved["reason"], round((reserved["until"] - reserved["started"]) / 3600)) == ("HCCL hang", 2)
    run = host.start("run", "other.yaml")
    wait_for_runs(host, ["running", "waiting"])
    host.write("go", "")
    assert (host.finish(shell).status, (host.root / "mine").read_text()) == (5, "1\n")
    assert "HCCL hang" in host.finish(run).expect(0).output

    assert "has ended after" in host.accelci("shell", "--devices", 2, "--for", 0.5, "-c", "sleep 60").expect(124).output
    assert not [*host.locks.glob("*/*")]
    assert "only 2 card(s)" in host.accelci("shell", "--devices", 3).expect(2).output
    assert "no card 4" in host.accelci("shell", "--ids", "1,4").expect(2).output


@pytest.mark.root
def test_a_folder_that_cannot_be_read_is_named_and_the_others_count(host):
    private, readable = "reports/20260101-000000-aaaaaa", "reports/20260102-000000-bbbbbb"
    for run in (private, readable):
        host.write(f"{run}/results.json", "{}")
    (host.root / private).chmod(0)
    host.prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    disk = status(host)["disk"]
    assert (private in disk["errors"][0], disk["by_kind"]["run"] > 0) == (True, True)
