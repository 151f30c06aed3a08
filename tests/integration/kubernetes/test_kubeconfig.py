import http.server
import json
import ssl
import subprocess
import threading

import pytest
import urllib3

from accelci.backends.kubernetes.api import Api, Unreachable

CARDS = {"backend": "kubernetes", "image": "i", "vendor": "ascend", "resource": "huawei.com/Ascend910B2"}


def test_without_a_usable_kubeconfig_nothing_runs_and_no_credential_is_shown(project):
    project.runner = CARDS
    project.workflow({"unit": {"kind": "command", "command": "true"}})
    project.env.pop("KUBERNETES_SERVICE_HOST", None)
    run = project.accelci("run", env={"KUBECONFIG": "absent"}).expect(3)
    assert "there is no kubeconfig at absent" in run.output
    project.write("broken", "users: [{token: hush-hush")
    run = project.accelci("run", env={"KUBECONFIG": "broken"}).expect(3)
    assert "it is not a kubeconfig" in run.output
    assert "hush" not in run.output


class Answers(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"gitVersion": "v1"}')


def as_strict_as_python_3_13(make_context):
    def strict(*args, **options):
        context = make_context(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    return strict


@pytest.mark.parametrize("authority", ["old", "other"])
def test_an_authority_with_no_key_identifier_is_trusted_and_no_other(project, monkeypatch, authority):
    """Old EKS clusters have one: kubernetes-client/python#2394. The user logs in with a certificate."""

    def make(name, *options):
        new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-config", project.write("empty.cnf", "")]
        none = ["-addext", "subjectKeyIdentifier=none", "-addext", "authorityKeyIdentifier=none"]
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run([*new, *none, *files, *options], cwd=project.root, check=True, capture_output=True)

    for name in ("old", "other"):
        make(name, "-addext", "basicConstraints=critical,CA:TRUE")
    make("peer", "-CA", "old.crt", "-CAkey", "old.key", "-addext", "subjectAltName=IP:127.0.0.1")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(project.root / "peer.crt", project.root / "peer.key")
    tls.load_verify_locations(project.root / "old.crt")
    tls.verify_mode = ssl.CERT_REQUIRED
    for module, name in ((ssl, "create_default_context"), (urllib3.connection, "create_urllib3_context")):
        monkeypatch.setattr(module, name, as_strict_as_python_3_13(getattr(module, name)))
    with http.server.HTTPServer(("127.0.0.1", 0), Answers) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        cluster = {"server": f"https://127.0.0.1:{server.server_port}", "certificate-authority": f"{authority}.crt"}
        config = {
            "clusters": [{"name": "eks", "cluster": cluster}],
            "users": [{"name": "eks", "user": {"client-certificate": "peer.crt", "client-key": "peer.key"}}],
            "contexts": [{"name": "eks", "context": {"cluster": "eks", "user": "eks"}}],
            "current-context": "eks",
        }
        monkeypatch.setenv("KUBECONFIG", str(project.write("kubeconfig", json.dumps(config))))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        if authority == "old":
            assert Api(None).call("GET", "/version") == {"gitVersion": "v1"}
        else:
            with pytest.raises(Unreachable, match="certificate verify failed"):
                Api(None).call("GET", "/version")
