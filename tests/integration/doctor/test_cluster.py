import pytest

from rig.ascend_driver import SOFTWARE
from support.backends import ON_CLUSTER, on_cluster
from support.doctor import findings, states, with_runners

pytestmark = ON_CLUSTER


@pytest.mark.extended
def test_a_cluster_gets_the_checks_in_a_pod(project, cluster):
    on_cluster(project, cluster, env={"PIP_NO_INDEX": "1"})
    before = set(cluster.leftovers())
    with_runners(project, slots={}, cards={"vendor": "ascend", "resource": cluster.resource})
    done = project.accelci("doctor").expect(3)
    assert [each.state for each in findings(done, runner="slots", check="test")] == ["ok"]
    assert states(done)["shared memory"] == {"ok"}
    [problem] = findings(done, state="problem")  # this cluster has no device plugin
    assert (problem.runner, problem.text) == ("cards", "there is no /dev/*davinci[0-9]* where the tests run")
    assert "device plugin" in problem.remedy
    assert set(cluster.leftovers()) <= before


@pytest.mark.extended
def test_a_requirement_that_a_cluster_cannot_check_is_a_note(project, cluster):
    on_cluster(project, cluster, env={"PIP_NO_INDEX": "1"})
    with_runners(project, slots={"requires": {"driver": ">=1"}})
    done = project.accelci("doctor").expect(0)
    [note] = findings(done, check="requires", state="note")
    assert note.text == "the required driver cannot be checked here. Use a `node_selector`"
    assert note.remedy == "See docs/kubernetes.md."


@pytest.mark.extended
def test_a_cluster_is_accepted_without_a_kill(project, cluster):
    on_cluster(project, cluster, devices=2, env={"PIP_NO_INDEX": "1", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"})
    files = {path.name: path.read_text() for path in (SOFTWARE / "small_torch/torch").glob("*.py")}
    volume = {"name": "torch", "configMap": {"name": "torch"}}
    worker = {
        "name": "worker",
        "volumeMounts": [{"name": "torch", "mountPath": "/usr/lib/python3/dist-packages/torch"}],
    }
    with_runners(project, slots={"pod": {"spec": {"volumes": [volume], "containers": [worker]}}})
    before = set(cluster.leftovers())
    with cluster.holding({"kind": "ConfigMap", "metadata": {"name": "torch"}, "data": files}):
        found = states(project.accelci("doctor", "--accept", timeout=300).expect(0))
    assert [found[check] for check in ("isolation", "width 1", "width 2", "kill")] == [{"ok"}] * 3 + [{"note"}]
    assert set(cluster.leftovers()) <= before
