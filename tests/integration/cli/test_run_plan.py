from pathlib import Path
from types import SimpleNamespace

from accelci import events
from accelci.app.execute import prepare_run, run_plan
from accelci.app.workspace import Workspace
from accelci.dispatch.options import Options

NEVER_CANCELLED = SimpleNamespace(signal=None)


def test_two_workspaces_run_in_one_process_and_leave_no_report_history_or_output(project, monkeypatch, capfd):
    for name in ("ACCELCI_LOCKS", "ACCELCI_STATE"):
        monkeypatch.setenv(name, project.env[name])
    monkeypatch.chdir(project.root)
    project.workflow({"unit": {"kind": "command", "command": "test -e mended"}})
    broken = project.commit()
    project.write("mended", "")
    mended = project.commit()
    project.git("worktree", "add", "--detach", "../before", broken)

    found, seen = {}, []
    for workspace in (Workspace(Path("../before/accelci.yaml")), Workspace(Path("accelci.yaml"))):
        run = run_plan(prepare_run(workspace, workspace.plan(), Options()), NEVER_CANCELLED, seen.append)
        found[run.info.commit] = run.verdict

    assert found == {broken: "failed", mended: "passed"}
    assert sum(isinstance(event, events.RunFinished) for event in seen) == 2
    assert not Path("reports").exists()
    assert not list(Path(project.env["ACCELCI_STATE"]).glob("history*"))
    assert capfd.readouterr() == ("", "")
