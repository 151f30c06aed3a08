"""The real executor, given its commands by hand."""

import contextlib
from types import SimpleNamespace

from accelci.app.execute import prepare_run, run_plan
from accelci.app.workspace import Workspace
from accelci.dispatch import messages as m
from accelci.dispatch.executor.executor import Executor
from accelci.dispatch.jobs import CustomJob
from accelci.dispatch.options import Options
from accelci.dispatch.providers.host import HostProvider
from accelci.dispatch.recording import Recording
from accelci.hosts.base import LocalHost
from accelci.hosts.locks import LockFolder
from accelci.model import Selection
from accelci.plan.load import load_plan
from accelci.results.folder import RunFolder
from accelci.suites.base import in_shell
from accelci.suites.registry import kind_of
from support.project import wait_until


def test_a_lease_stays_held_between_two_workers(project, monkeypatch, tmp_path):
    for name in ("ACCELCI_LOCKS", "ACCELCI_STATE"):
        monkeypatch.setenv(name, project.env[name])
    plan = load_plan(project.workflow({"one": {"kind": "command", "command": "true"}}), Selection())
    [cell], lease = plan.cells, m.LeaseId("one/box", 1)

    def ask(command, answer):
        executor.execute(command)
        return wait_until(lambda: isinstance(message := executor.receive(0.1), answer) and message)

    def holders():
        return [record.tag for record in LockFolder(LocalHost()).survey() if "cpu:1" in record.resources]

    def note_the_agent(context):
        context.spawn(in_shell("echo $PPID $ACCELCI_DEVICES >> seen"))
        context.wait(60)

    with contextlib.closing(Recording(RunFolder.create("run", tmp_path / "out"), [].append)) as recording:
        executor = Executor("run", plan, Options(), recording)
        target = ask(m.PrepareCell(cell, executor.hosts_of[cell.name][0]), m.CellPrepared).result
        ask(m.AcquireLease(lease, target=target, devices=["cpu:1"], resources=frozenset(["cpu:1"])), m.LeaseGranted)
        [holder] = holders()
        for _ in range(2):
            kind, job = kind_of("one", cell.suite, "cpu", ()), CustomJob(cell.name, note_the_agent)
            ask(m.StartWorker(lease, kind=kind, job=job), m.ToolkitWanted)
            assert ask(m.UseToolkit(lease, None), m.WorkerExited).reason is m.ExitReason.DONE
            assert holders() == [holder]
        ask(m.ReleaseLease(lease), m.LeaseReleased)
        assert holders() == []
        ask(m.CloseProviders(), m.ProvidersClosed)
    agents, slots = zip(*map(str.split, (project.root / "seen").read_text().splitlines()), strict=True)
    assert (len(set(agents)), slots) == (2, ("1", "1"))


def test_a_bug_in_closing_a_host_does_not_lose_the_results(project, monkeypatch, caplog):
    for name in ("ACCELCI_LOCKS", "ACCELCI_STATE"):
        monkeypatch.setenv(name, project.env[name])
    close = HostProvider.close
    monkeypatch.setattr(HostProvider, "close", lambda provider: close(provider) or 1 / 0)
    workspace = Workspace(project.workflow({"one": {"kind": "command", "command": "true"}}))
    run = run_plan(prepare_run(workspace, workspace.plan(), Options()), SimpleNamespace(signal=None))
    assert run.verdict == "passed"
    assert "ZeroDivisionError" in caplog.text
