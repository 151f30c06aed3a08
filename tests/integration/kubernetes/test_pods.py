"""What accelci asks of a real cluster, and what it makes of the answers."""

import json

import pytest
import yaml

from support.backends import ON_CLUSTER, journal, wait_for_start
from support.project import wait_until

pytestmark = ON_CLUSTER


def in_worker(**keys):
    return {"spec": {"containers": [{"name": "worker", **keys}]}}


def as_a_pod_would(project, cluster):
    """Leaves accelci only what the cluster gives a pod: a service account's files, and two variables."""
    project.write("../account/token", cluster.token)
    project.write("../account/namespace", cluster.namespace)
    project.write("../account/ca.crt", cluster.certificate.read_bytes())
    there = "/run/secrets/kubernetes.io/serviceaccount"
    script = f'mount -n -t tmpfs pod /run && mkdir -p {there} && cp ../account/* {there} && exec "$@"'
    project.prefix = ["unshare", "--mount", "sh", "-c", script, "pod"]
    project.env |= {"KUBERNETES_SERVICE_HOST": cluster.address, "KUBERNETES_SERVICE_PORT": "6443"}
    project.env |= {"KUBECONFIG": "", "HOME": str(project.root)}


def test_a_slice_is_asked_for_and_a_deleted_pods_test_moves(ascend, cluster):
    as_a_pod_would(ascend, cluster)
    gate = ascend.write("../gate/closed", "")
    runner = {
        "max_pods": 1,
        "secrets": ["HUB_TOKEN"],
        "mounts": [f"{gate.parent}:/gate:ro"],
        "shm_size": "64m",
        "node_selector": {"kubernetes.io/hostname": cluster.node},
        "tolerations": [{"key": "npu", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}],
        "pull_secrets": ["registry"],
        "pod": in_worker(env=[{"name": "ASCEND_VISIBLE_DEVICES", "value": "5"}]),  # as a device plugin would
    }
    ascend.pytest_suite(
        """
        import os, shutil, time, pytest
        def test_waits():
            while os.path.exists("/gate/closed"): time.sleep(0.1)
        def test_sees():
            assert (os.environ["ACCELCI_DEVICES"], os.environ["ASCEND_VISIBLE_DEVICES"]) == ("5", "5")
            assert "ASCEND_RT_VISIBLE_DEVICES" not in os.environ
            assert os.environ["HUB_TOKEN"].startswith("hush")
            assert not os.path.exists("/var/run/secrets")
            assert shutil.disk_usage("/dev/shm").total == 64 << 20
        @pytest.mark.devices(2)
        def test_ids_unknown():
            assert (os.environ["ACCELCI_DEVICES"], os.environ["ACCELCI_DEVICE_COUNT"]) == ("", "2")
        @pytest.mark.devices(8)
        def test_too_wide(): pass
        """,
        runner,
        memory="10g",
        env={"ASCEND_RT_VISIBLE_DEVICES": "7"},
    )
    process = ascend.start("run", env={"HUB_TOKEN": "hush-hush-hush"})
    wait_for_start(ascend, "test_waits")
    [pod] = cluster.pods()
    limits = pod["spec"]["containers"][0]["resources"]["limits"]
    assert limits == {cluster.resource: "1", f"{cluster.resource}-memory": "16384"}
    assert runner["tolerations"][0] in pod["spec"]["tolerations"]
    assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    assert "hush" not in json.dumps(pod)
    cluster.kubectl("delete", "pod", pod["metadata"]["name"])
    gate.unlink()

    run = ascend.finish(process).expect(0)
    assert run.outcomes() == {
        "test_waits": "passed",
        "test_sees": "passed",
        "test_ids_unknown": "passed",
        "test_too_wide": "skipped",
    }
    lost, moved = run.test("test_waits")["attempts"]
    assert (lost["outcome"], moved["host"], moved["devices"]) == ("not_run", cluster.node, [5])
    assert f"its pod on {cluster.node} was deleted" in lost["message"]
    assert not run.test("test_ids_unknown")["attempts"][0].get("devices")
    workers = [event for event in journal(run.folder) if event["event"] == "worker_started"]
    assert {(worker["host"], *worker["devices"]) for worker in workers} == {(cluster.node,), (cluster.node, 5)}


@pytest.mark.extended
def test_each_pod_that_cannot_start_says_why(ascend, cluster):
    runners = {
        "unpulled": {"image": "127.0.0.1:1/absent:1", "pull": "missing"},
        "pythonless": {"python": "python2", "busy_timeout": "2m"},
        "huge": {"pod": in_worker(resources={"requests": {"cpu": 4000}}), "busy_timeout": 7},
        "wide": {"width": 8},
        "quota": {"width": 4},
        "memory": {"pod": in_worker(resources={"limits": {"hugepages-2Mi": "64Gi", "memory": "1Gi"}})},
        "unknown": {"resource": "huawei.com/Ascend310P"},
        "forbidden": {"namespace": "default"},
    }
    widths = {"wide": 8, "quota": 4}
    workflow = {
        "runners": {name: ascend.runner | keys for name, keys in runners.items()},
        "suites": {name: {"kind": "command", "command": "true", "devices": widths.get(name, 0)} for name in runners},
        "matrix": {"include": [{"suite": name, "runner": name} for name in runners]},
    }
    ascend.write("accelci.yaml", yaml.safe_dump(workflow))
    quota = {"hard": {f"requests.{cluster.resource}": "2", "requests.hugepages-2Mi": "900Mi"}}
    with cluster.holding({"kind": "ResourceQuota", "metadata": {"name": "cards"}, "spec": quota}):
        wait_until(lambda: cluster.get("resourcequotas/cards")["status"].get("used"))
        run = ascend.accelci("run").expect(3)
    assert {(test["outcome"], test["reason"]) for test in run.tests().values()} == {("not_run", "machine")}
    for name, words in {
        "unpulled": "the image 127.0.0.1:1/absent:1 cannot be pulled",
        "pythonless": "has no python2",
        "huge": "busy_timeout of 7 s: Unschedulable: 0/1 nodes are available: 1 Insufficient cpu",
        "wide": f"no node has 8 of {cluster.resource}: the largest has 4",
        "quota": "the namespace accelci has exceeded quota: cards",
        "memory": "no such pod is allowed",
        "unknown": "no node of the cluster offers huawei.com/Ascend310P",
        "forbidden": 'cannot create resource "jobs"',
    }.items():
        [test] = run.tests(f"{name}/{name}").values()
        assert words in test["message"]
    assert "waits, for up to 7 s: Unschedulable" in run.output
    listed = ascend.accelci("devices").expect(0).output
    assert f"runner 'wide' gets {cluster.resource} from a cluster, which has 4 on {cluster.node}" in listed


@pytest.mark.extended
def test_on_a_busy_cluster_one_warm_pod_does_it_all_and_memory_is_a_tests_own_fault(ascend, cluster):
    cards = {"name": "other", "image": cluster.image, "resources": {"limits": {cluster.resource: "3"}}}
    spec = {"containers": [cards], "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": False}
    ascend.pytest_suite(
        """
        import os, signal, socket, subprocess, time, pytest
        HOG = ["python3", "-c", "b'x' * (1 << 30)"]
        @pytest.mark.parametrize("n", range(4))
        def test_quick(n): print(socket.gethostname())
        @pytest.mark.devices(0)
        def test_hog():
            subprocess.run(HOG)
            time.sleep(1)
            os.kill(1, signal.SIGTERM)  # under cgroup v1, the rest of the container would live on
            time.sleep(60)
        """,
        {"width": 2, "busy_timeout": 8, "pod": in_worker(resources={"limits": {"memory": "200Mi"}})},
    )
    with cluster.holding({"kind": "Pod", "metadata": {"name": "other"}, "spec": spec}):
        wait_until(lambda: cluster.get("pods/other")["spec"].get("nodeName"))
        run = ascend.accelci("run").expect(1)
    assert run.outcomes() == {f"test_quick[{n}]": "passed" for n in range(4)} | {"test_hog": "error"}
    assert len({run.log(f"test_quick[{n}]").strip() for n in range(4)}) == 1
    [attempt] = run.test("test_hog")["attempts"]
    assert "out-of-memory killer" in attempt["message"]


@pytest.mark.extended
def test_a_lock_holds_across_runs(ascend, cluster):
    shared = ascend.write("../shared/closed", "").parent
    line = "mkdir /shared/inside; while [ -e /shared/closed ]; do sleep .2; done; rmdir /shared/inside"
    ascend.workflow({"one": {"kind": "command", "command": line, "locks": ["port"]}}, {"mounts": [f"{shared}:/shared"]})
    first = ascend.start("run", "--out", "../first")
    wait_until((shared / "inside").exists)
    second = ascend.start("run", "--out", "../second")
    assert any("another pod has the lock port" in line for line in second.stdout)
    (shared / "closed").unlink()
    for run in (first, second):
        ascend.finish(run).expect(0)
