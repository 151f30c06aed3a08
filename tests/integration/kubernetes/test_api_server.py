"""An API server that throttles, loses answers or is silent, and the ways to log in to it."""

import json
from urllib.parse import quote

import pytest

from accelci.backends.kubernetes import api as api_module
from accelci.backends.kubernetes.api import Api, Refused, Unreachable
from rig.gateway import PASSWORD
from support.backends import ON_CLUSTER, wait_for_start
from support.project import wait_until

pytestmark = ON_CLUSTER


def api_with(project, cluster, monkeypatch, user=None, **of_cluster):
    config = json.loads(cluster.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= of_cluster
    config["users"][0]["user"] = user or config["users"][0]["user"]
    monkeypatch.setenv("KUBECONFIG", str(project.write("kubeconfig", json.dumps(config))))
    monkeypatch.setenv("no_proxy", "127.0.0.1" if "proxy-url" in of_cluster else f"127.0.0.1,{cluster.address}")
    return Api(None)


@pytest.mark.extended
def test_no_request_that_is_throttled_or_loses_its_answer_costs_a_test(ascend, gateway):
    gateway.faults = {
        "GET /api/v1/nodes": ["throttled", "lost"],
        "POST .*/jobs": ["lost", None, None, "lost"],  # the fourth makes the lock
        "PATCH .*/jobs/accelci-lock": ["throttled", None, "lost"],
        "PATCH .*/jobs/accelci-(?!lock)": ["throttled"],
        "POST .*dryRun": ["throttled", "lost"],
        "POST .*/pods$": ["throttled", "lost"],
        "GET .*/exec": ["throttled"],
    }
    ascend.workflow({"job": {"kind": "command", "command": "true", "locks": ["port"]}})
    run = ascend.accelci("run").expect(0)
    assert "warning" not in run.output
    assert not any(gateway.faults.values())
    throttled, again, _ = (at for at, request, _ in gateway.requests if "/nodes" in request)
    assert again - throttled >= 1, "Retry-After"


@pytest.mark.extended
def test_a_job_whose_first_renewal_is_throttled_is_not_taken_for_its_pod(ascend, gateway):
    gateway.faults = {"PATCH .*/jobs/": ["throttled"]}
    ascend.workflow({"job": {"kind": "command", "command": "true"}})
    run = ascend.accelci("run").expect(0)
    assert "warning" not in run.output
    assert not any(gateway.faults.values())


@pytest.mark.extended
def test_pods_outlive_unanswered_renewals_but_not_a_killed_run(ascend, cluster, gateway):
    ascend.workflow({"job": {"kind": "command", "command": "sleep 600"}})
    process = ascend.start("run")
    wait_for_start(ascend, "job")
    [pod] = cluster.pods()
    gateway.faults = {"PATCH": ["unanswered", "unanswered", "lost", "throttled"]}
    wait_until(lambda: not gateway.faults["PATCH"] or not cluster.pods(), 90)
    living = [each["metadata"]["uid"] for each in cluster.pods() if "deletionTimestamp" not in each["metadata"]]
    assert living == [pod["metadata"]["uid"]]
    wait_until(
        lambda: [fault for _, request, fault in gateway.requests if "PATCH" in request][-2:] == ["throttled", None]
    )
    [job] = cluster.get("jobs", "apis/batch/v1")["items"]
    assert job["spec"]["activeDeadlineSeconds"] > 3 * api_module._REQUEST_SECONDS
    process.kill()
    wait_until(lambda: not cluster.leftovers(), 60)  # the Job would stay for twice as long


@pytest.mark.extended
def test_a_run_ends_with_its_report_when_the_api_server_is_silent(ascend, gateway):
    gateway.faults = {"": ["unanswered"] * 1000}
    ascend.workflow({f"job{n}": {"kind": "command", "command": "true"} for n in range(8)})
    run = ascend.accelci("run").expect(3)
    assert all("does not answer" in test["message"] for test in run.tests().values())
    assert len(gateway.requests) <= 3


def test_a_credential_plugin_that_hangs_is_not_waited_for(project, cluster, monkeypatch):
    status = {"token": cluster.token, "expirationTimestamp": "2001-01-01T00:00:00Z"}
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}
    script = 'while [ -e "$0" ]; do sleep 0.1; done; echo "$1"'
    hangs = project.root / "hangs"
    plugin = {
        "apiVersion": answer["apiVersion"],
        "command": "sh",
        "args": ["-c", script, str(hangs), json.dumps(answer)],
    }
    api = api_with(project, cluster, monkeypatch, {"exec": plugin})
    assert api.find("pods/absent") is None
    hangs.touch()
    monkeypatch.setattr(api_module, "_REQUEST_SECONDS", 0.5)
    try:
        with pytest.raises(Unreachable, match=r"a request has taken over 0\.5 s"):
            api.find("pods/absent")
    finally:
        hangs.unlink()


def test_a_token_file_is_read_again_once_its_token_is_refused(project, cluster, monkeypatch):
    token = project.write("token", "outdated\n")
    api = api_with(project, cluster, monkeypatch, {"tokenFile": "token"})
    with pytest.raises(Refused, match="Unauthorized"):
        api.find("pods/absent")
    token.write_text(f"{cluster.token}\n")
    kubeconfig = project.root / "kubeconfig"
    config = json.loads(kubeconfig.read_text())
    config["contexts"].append({"name": "chosen later", "context": {"cluster": "rig", "user": "nobody"}})
    kubeconfig.write_text(json.dumps(config | {"current-context": "chosen later"}))
    assert api.find("pods/absent") is None


def test_a_proxy_gets_its_password_for_requests_and_for_streams(project, cluster, gateway, monkeypatch):
    proxy = f"http://{quote(PASSWORD, safe=':')}@127.0.0.1:{gateway.port}"
    api = api_with(project, cluster, monkeypatch, **{"proxy-url": proxy})
    assert api.find("pods/absent") is None
    with pytest.raises(Refused, match='pods "absent" not found'):
        api.execute("absent", "worker", ["true"])
    assert len(gateway.requests) == 2
