"""Untrusted runs and secrets, through the command."""

import pytest

from support.workflows import refusal

SECRET = "hf_a-value-to-hide"
SHOW = {"show": {"kind": "command", "command": 'echo "token=$HF_TOKEN alias=$ALIAS"; touch ran; exit 1'}}


def stored(finished):
    files = (path for path in finished.folder.rglob("*") if path.is_file())
    return finished.output + "".join(path.read_text(errors="replace") for path in files)


@pytest.mark.slow
def test_a_local_runner_is_refused_except_on_a_machine_of_githubs(project, tmp_path):
    project.workflow({"touch": {"kind": "command", "command": "touch ../ran"}})
    project.git("update-ref", "refs/remotes/origin/main", project.commit())
    project.write("monitor.sh", f"#!/bin/sh\ntouch {tmp_path}/ran\n").chmod(0o755)
    project.git("config", "core.fsmonitor", "./monitor.sh")
    job = {"GITHUB_BASE_REF": "main", "RUNNER_ENVIRONMENT": "self-hosted"}
    assert "outside a container" in project.accelci("run", "--untrusted", env=job).expect(2).output
    assert "Name it with --base" in project.accelci("run", "--untrusted").expect(2).output
    assert not (tmp_path / "ran").exists()

    job["RUNNER_ENVIRONMENT"] = "github-hosted"
    info = project.accelci("run", "--untrusted", "--out", tmp_path / "run", env=job).expect(0).results["info"]
    assert (info["untrusted"], info["trusted_ref"]) == (True, project.git("rev-parse", "HEAD"))
    assert "is untrusted" in project.accelci("run", "--with", tmp_path / "run").expect(2).output
    (project.root / "reports").symlink_to(tmp_path)
    assert "the run's folder" in project.accelci("run", "--untrusted", env=job).expect(2).output


@pytest.mark.engine
def test_a_container_gets_secrets_masked_and_a_forks_gets_none(project, rig):
    project.prefix = rig.prefix
    project.env |= {"DOCKER_HOST": rig.docker_host, "HF_TOKEN": SECRET}
    project.env |= dict.fromkeys(["GITHUB_TOKEN", "ALIAS"], "ghs_the-jobs-own-token")
    project.runner = {"backend": "docker", "image": rig.image, "network": "none"}
    project.workflow(SHOW, {"secrets": ["HF_TOKEN", "ALIAS", "UNSET"]})
    project.commit()
    trusted = project.accelci("run").expect(1)
    assert "token=*** alias=\n" in trusted.log("show")
    assert SECRET not in stored(trusted)
    assert "the secret UNSET is not set" in trusted.output
    assert "the secret ALIAS holds a credential" in trusted.output

    project.runner = {"backend": "local", "secrets": ["HF_TOKEN"]}
    project.workflow(SHOW)
    forked = project.accelci("run", "--untrusted", "--base", "main").expect(1)
    assert "token= alias=\n" in forked.log("show")
    assert not (project.root / "ran").exists()


def test_a_secret_in_a_tests_name_or_shortened_by_pytest_is_masked(project):
    token = "hf_AbCdEfGhIjKlMnOpQrStUvWxYz01234567"
    source = """
        import os, pytest
        @pytest.mark.parametrize("token", [os.environ["HF_TOKEN"]])
        def test_it(token):
            print("hello")
            assert token == "x" * 40
        """
    project.pytest_suite(source, {"secrets": "HF_TOKEN"})
    finished = project.accelci("run", env={"HF_TOKEN": token}).expect(1)
    everything = stored(finished) + finished.output + " ".join(map(str, finished.folder.rglob("*")))
    assert "'***...***'" in everything
    assert token[:8] not in everything
    assert token[-8:] not in everything


def test_a_local_tests_secret_is_masked(project):
    project.workflow(SHOW, {"secrets": "HF_TOKEN"})
    finished = project.accelci("run", env={"HF_TOKEN": SECRET}).expect(1)
    assert "token=***" in finished.log("show")
    assert SECRET not in stored(finished)


@pytest.mark.parametrize("name", ["GITHUB_TOKEN", "GH_TOKEN", "ACTIONS_RUNTIME_TOKEN", f"HF_TOKEN={SECRET}"])
def test_only_the_names_of_ones_own_variables_are_secrets(project, name):
    project.workflow(SHOW, {"secrets": [name]})
    message = refusal(project)
    assert ("not its value" if "=" in name else "belongs to the Actions job") in message
    assert SECRET not in message
