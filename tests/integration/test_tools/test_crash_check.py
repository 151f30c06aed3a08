"""No test of a command may take a crash of accelci for a red run."""

import pytest

BREAKS = """
    import threading, typer

    def call(app, *args, original=typer.Typer.__call__, **keys):
        from accelci.names import did_you_mean
        {}
        return original(app, *args, **keys)

    typer.Typer.__call__ = call
"""
IN_A_THREAD = "(thread := threading.Thread(target=did_you_mean, args=[None, None])).start(), thread.join()"


@pytest.mark.parametrize("bug", ["did_you_mean(None, None)", IN_A_THREAD], ids=["exit 1", "exit 0"])
def test_a_traceback_of_accelcis_own_fails_the_test(project, bug):
    site = project.write("site/sitecustomize.py", BREAKS.format(bug)).parent
    with pytest.raises(AssertionError, match="a traceback of its own"):
        project.accelci("--version", env={"PYTHONPATH": str(site)})


def test_a_traceback_of_the_users_does_not(project):
    project.write("job.py", "raise OSError('no card')")
    project.workflow({"job": {"kind": "command", "command": "python job.py"}})
    assert 'job.py", line 1, in <module>' in project.accelci("run").expect(1).output
