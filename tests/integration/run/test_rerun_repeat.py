"""`rerun` after `--repeat`."""


def test_a_rerun_repeats_as_often_as_the_earlier_run(project):
    project.write("accelci.yaml", "suites: {unit: {kind: command, command: test -e mended}}")
    project.accelci("run", "--repeat", "2").expect(1)
    project.write("mended", "")
    assert len(project.accelci("rerun").expect(0).tests()["unit"]["attempts"]) == 2
