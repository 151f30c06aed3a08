"""Tests with `nodes` on a real cluster. It has one machine, and neither Volcano nor Kueue: the tests act for those."""

import json

import pytest

from support.backends import ON_CLUSTER
from support.nodes import (
    ALL_REDUCE,
    EXCHANGE,
    SECONDS,
    case_logs,
    events_so_far,
    needs_frameworks,
    nodes_of,
    wait_until,
    with_frameworks,
)

pytestmark = ON_CLUSTER

WAITS = "while [ -e /gate/closed ]; do sleep 0.1; done"


def start(project, runner=None, script="true", **keys):
    gate = project.write("../gate/closed", "")
    suite = {"kind": "command", "command": script, "nodes": 2, **keys}
    project.workflow({"job": suite}, {"mounts": [f"{gate.parent}:/gate:ro"], **(runner or {})})
    return project.start("run"), gate


def gang_jobs(cluster):
    jobs = cluster.get("jobs", "apis/batch/v1")["items"]
    return [job for job in jobs if job["spec"]["completionMode"] == "Indexed"]


def test_an_indexed_job_holds_the_nodes_and_a_deleted_pod_costs_no_retry(pods, cluster):
    pods.write("wire.py", EXCHANGE)
    meet = 'python3 -c \'import wire; print(wire.exchange("from " + wire.os.environ["ACCELCI_NODE_RANK"]))\''
    process, gate = start(pods, script=f"{WAITS}; {meet}", devices=2, locks=["switch"])
    wait_until(lambda: events_so_far(pods, "attempt_started"))
    [job], [service] = gang_jobs(cluster), cluster.get("services")["items"]
    name, nodes = job["metadata"]["name"], sorted(cluster.pods(), key=lambda pod: pod["spec"]["hostname"])
    assert (service["metadata"]["name"], service["spec"]["clusterIP"]) == (name, "None")
    assert [f"{pod['spec']['hostname']}.{pod['spec']['subdomain']}" for pod in nodes] == [
        f"{name}-{n}.{name}" for n in (0, 1)
    ]
    assert all(service["spec"]["selector"].items() <= pod["metadata"]["labels"].items() for pod in nodes)
    cluster.kubectl("delete", "pod", nodes[1]["metadata"]["name"])
    gate.unlink()

    run = pods.finish(process, SECONDS).expect(0)
    first, last = run.test("job")["attempts"]
    assert (first["outcome"], first["message"][:6]) == ("not_run", "node 1")
    assert nodes_of(last) == [(cluster.node, "passed")] * 2
    assert [*case_logs(run, "job").values()] == ["from 1\n", "from 0\n"]
    assert "several nodes run on node-a" in run.output


@pytest.mark.extended
@needs_frameworks
def test_torchrun_adds_up_across_pods(pods):
    pods.write("reduce.py", ALL_REDUCE)
    pods.runner |= {"vendor": "cpu", "devices": 2}
    del pods.runner["resource"]
    pods.workflow({"job": {"kind": "torchrun", "command": "reduce.py", "nodes": 2}}, with_frameworks())
    logs = case_logs(pods.accelci("run", timeout=SECONDS).expect(0), "job")
    said = [logs[f"node {rank}: rank {rank}"].splitlines()[-1].split() for rank in (0, 1)]
    assert [words[-1] for words in said] == ["11", "11"]
    assert said[0][3] != said[1][3]


@pytest.mark.extended
def test_a_marked_test_fails_on_its_far_node_in_a_restricted_namespace(pods, cluster):
    source = """
        import os, time, pytest
        def test_alone(): pass
        @pytest.mark.nodes(2)
        def test_far_side():
            if os.environ["ACCELCI_NODE_RANK"] == "0": time.sleep(600)
            assert False
    """
    pods.pytest_suite(source, {"user": "1500"})
    with cluster.enforcing("restricted"):
        run = pods.accelci("run", timeout=SECONDS).expect(1)
    assert run.outcomes() == {"test_alone": "passed", "test_far_side": "failed"}
    assert [outcome for _, outcome in nodes_of(run.test("test_far_side")["attempts"][0])] == ["not_run", "failed"]


@pytest.mark.extended
def test_a_gang_that_is_partly_placed_gives_its_cards_back(pods, cluster):
    def other(name, cards):
        container = {"name": "other", "image": cluster.image, "resources": {"limits": {cluster.resource: str(cards)}}}
        spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
        return {"kind": "Pod", "metadata": {"name": name}, "spec": spec}

    def is_placed(name):
        return "nodeName" in cluster.get(f"pods/{name}")["spec"]

    with cluster.holding(other("first", 1)):
        wait_until(lambda: is_placed("first"))
        process, _ = start(pods, devices=2)
        wait_until(lambda: sorted("nodeName" in pod["spec"] for pod in cluster.pods()) == [False, True])
        with cluster.holding(other("second", 3)):
            wait_until(lambda: is_placed("second"))
    run = pods.finish(process, SECONDS).expect(0)
    assert "only 1 of its 2 pods found room" in run.output
    assert len(run.test("job")["attempts"]) == 1


@pytest.mark.extended
@pytest.mark.parametrize(
    ("runner", "devices", "words"),
    [({}, 3, "no room for 2 pods with 3"), ({"pod": {"spec": {"hostNetwork": True}}}, 1, "need a machine each")],
)
def test_a_gang_that_can_never_fit_does_not_wait(pods, runner, devices, words):
    test = pods.finish(start(pods, runner, devices=devices)[0]).expect(3).test("job")
    assert (test["outcome"], words in test["message"]) == ("not_run", True)


@pytest.mark.extended
def test_kueue_is_asked_to_admit_the_whole_job(pods, cluster):
    label = {"kueue.x-k8s.io/queue-name": "cards"}
    process, _ = start(pods, {"pod": {"metadata": {"labels": label}}})
    [job] = wait_until(lambda: gang_jobs(cluster))
    labelled = cluster.get("jobs?labelSelector=kueue.x-k8s.io/queue-name=cards", "apis/batch/v1")["items"]
    assert [each["metadata"]["name"] for each in labelled] == [job["metadata"]["name"]]
    assert (job["spec"]["suspend"], cluster.pods()) == (True, [])
    cluster.kubectl("patch", "job", job["metadata"]["name"], "--type=merge", '--patch={"spec": {"suspend": false}}')
    pods.finish(process, SECONDS).expect(0)


@pytest.mark.extended
def test_volcano_gets_a_pod_group(pods, cluster):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "podgroups.scheduling.volcano.sh"},
        "spec": {
            "group": "scheduling.volcano.sh",
            "scope": "Namespaced",
            "names": {"plural": "podgroups", "kind": "PodGroup"},
            "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
        },
    }

    def groups():
        return cluster.get("podgroups", "apis/scheduling.volcano.sh/v1beta1")["items"]

    with cluster.holding(definition):
        cluster.kubectl("wait", "--for=condition=Established", f"crd/{definition['metadata']['name']}")
        queue = {"metadata": {"annotations": {"scheduling.volcano.sh/queue-name": "ci"}}}
        process, _ = start(pods, {"scheduler": "volcano", "pod": queue})
        [group] = wait_until(lambda: len(cluster.pods()) == 2 and groups())
        assert group["spec"] == {"minMember": 2, "queue": "ci"}
        assert group["metadata"]["ownerReferences"][0]["uid"] == gang_jobs(cluster)[0]["metadata"]["uid"]
        for about in (pod["metadata"] for pod in cluster.pods()):
            assert about["annotations"]["scheduling.k8s.io/group-name"] == group["metadata"]["name"]
            binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": about["name"]}}
            binding["target"] = {"kind": "Node", "name": cluster.node}
            cluster.kubectl("create", "--validate=false", "--filename=-", input=json.dumps(binding))
        pods.finish(process, SECONDS).expect(0)


@pytest.mark.extended
def test_no_pod_outlives_a_killed_accelci(pods, cluster):
    process, _ = start(pods, script=WAITS)
    wait_until(lambda: events_so_far(pods, "attempt_started"))
    assert len(cluster.pods()) == 2
    process.kill()
    wait_until(lambda: not cluster.leftovers())


@pytest.mark.extended
def test_doctor_tries_the_pods_network(pods):
    pods.workflow({"job": {"kind": "command", "command": "true", "nodes": 2}})
    assert "2 nodes reach each other" in pods.accelci("doctor", timeout=SECONDS).output
