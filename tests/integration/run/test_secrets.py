"""Made-up secrets are planted in a run. Then every byte that it stored or sent is searched."""

import base64
import contextlib
import json
import random
import re
import string
import zlib
from urllib.parse import quote

import pytest

from support.github.fixtures import github  # noqa: F401

SEED = 15
PRINTS = """
    import base64, json, os, pytest, subprocess, urllib.parse
    SECRETS = [os.environ[name] for name in ("READ_PIN", "WRITE_PIN")]

    def test_prints():
        for secret in [*SECRETS, os.environ.get("INHERITED_TOKEN", "none")]:
            print(secret, urllib.parse.quote(f"?t={secret}"), json.dumps({"t": secret}), secret.encode().hex())
            for user in ("a", "ab", "abc"):
                print(base64.encodebytes(f"{user * 20}:{secret}@host".encode()).decode())
        subprocess.run("cat .git/config", shell=True)
        assert dict(os.environ) == {}

    @pytest.mark.parametrize("secret", SECRETS)
    def test_login(secret):
        assert secret == SECRETS[1]
    """
MAKE = 'mkdir -p out; echo clean >out/clean; echo "$READ_PIN" | gzip >out/env.gz; touch "out/$WRITE_PIN"'


def planted(*names):
    rng = random.Random(SEED)
    return {name: "".join(rng.choices(string.ascii_letters + string.digits, k=rng.randint(24, 48))) for name in names}


def everything_in(*folders):
    """With the names of files, and with what the page holds in packed form."""
    for path in (path for folder in folders for path in folder.rglob("*")):
        data = path.read_bytes() if path.is_file() else b""
        yield path, bytes(path) + data
        for packed in re.findall(rb'octet-stream" id="\w+">([^<]+)<', data):
            yield path, zlib.decompress(base64.b64decode(packed))
        with contextlib.suppress(zlib.error):
            yield path, zlib.decompress(data, wbits=31)


def assert_nowhere(secrets, places):
    places = [(place, data.replace(b"\\n", b"").replace(b"\n", b"").lower()) for place, data in places]
    for name, secret in secrets.items():
        encoded = [base64.b64encode(b"x" * shift + secret.encode())[4:20].decode() for shift in range(3)]
        for form in (secret[:10], secret[-10:], quote(secret), secret.encode().hex()[:20], *encoded):
            assert not [place for place, data in places if form.lower().encode() in data], name


def test_no_byte_that_a_run_stores_or_sends_holds_a_secret(backend, github):  # noqa: F811
    project = backend.project
    env = planted("READ_PIN", "WRITE_PIN", "INHERITED_TOKEN", "remote")
    secrets, login = dict(env), env.pop("remote")
    project.write("test_it.py", PRINTS)
    suites = {
        "unit": {"kind": "pytest", "args": ["-vv"]},
        "make": {"kind": "command", "command": MAKE, "artifacts": ["out/*"]},
        "use": {"kind": "command", "command": 'zcat out/env.gz | grep "$READ_PIN"', "needs": ["make"]},
        f"s{env['INHERITED_TOKEN']}": {"kind": "command", "command": "true"},
    }
    project.workflow(suites, {"secrets": ["READ_PIN", "WRITE_PIN"]})
    commit = project.commit()
    project.git("remote", "add", "origin", f"https://me:{login}@git.example/o/r.git")
    github.add_pull(7, commit)
    project.env |= env | github.env | {"GITHUB_REPOSITORY": "o/r"}

    run = project.accelci("run", "--publish", "--verbose").expect(1)
    assert run.outcomes("unit/box") == {
        "test_prints": "failed",
        "test_login[***READ_PIN***]": "failed",
        "test_login[***WRITE_PIN***]": "passed",
    }
    assert [cell["verdict"] for cell in run.results["cells"]].count("passed") == 3
    assert "the artifact out/env.gz holds the secret READ_PIN" in run.output
    assert [path.read_text() for path in run.folder.glob("artifacts/*/out/clean")] == ["clean\n"]
    published = project.accelci("publish", "--pr", 7, "--checks").expect(0)
    assert "***" in github.comments[0]["body"]

    sent = json.dumps([request.body for request in github.requests])
    stored = everything_in(project.root / "reports", project.locks)
    history = [(path, path.read_bytes()) for path in project.root.parent.glob("state/history*")]
    assert history
    said = [("sent", sent.encode()), ("printed", (run.output + published.output).encode())]
    assert_nowhere(secrets, [*stored, *history, *said])


def test_a_probe_that_prints_a_secret_leaves_it_in_no_quarantine(backend):
    project, secrets = backend.project, planted("PIN")
    probe = f'if [ -e {project.root}/sick ]; then echo "{"x" * 280} $PIN"; exit 1; fi'
    project.workflow(
        {"unit": {"kind": "command", "command": "touch sick; false"}}, {"secrets": ["PIN"], "probe": probe}
    )
    run = project.accelci("run", "--verbose", env=secrets)
    assert "x ***" in run.results["quarantines"][0]["reason"]
    assert_nowhere(secrets, [*everything_in(run.folder, project.locks), ("printed", run.output.encode())])


@pytest.mark.extended
def test_rerun_and_the_printed_command_find_a_masked_test_after_its_secret_is_renewed(project):
    source = """
        import os, pytest
        @pytest.mark.parametrize("token", [os.environ["READ_TOKEN"], os.environ["WRITE_TOKEN"]])
        def test_login(token): assert token.startswith("good")
        """
    project.pytest_suite(source)
    project.env |= {"READ_TOKEN": "expired-made-up", "WRITE_TOKEN": "good-made-up-1"}
    name = "test_it.py::test_login[***READ_TOKEN***]"
    assert f"--test '{name}'" in project.accelci("run").expect(1).output
    again = project.accelci("rerun", env={"READ_TOKEN": "good-made-up-2"}).expect(0)
    assert [test["id"] for test in again.tests().values() if not test["carried_from"]] == [name]
    assert len(again.tests()) == 2
    assert list(project.accelci("run", "--test", name).expect(1).tests()) == [name]


def test_a_later_run_says_why_it_lacks_a_withheld_artifact(project):
    make = {"kind": "command", "command": 'echo "$A_TOKEN" >env.txt', "artifacts": ["env.txt"]}
    project.workflow({"make": make, "use": {"kind": "command", "command": "true", "needs": ["make"]}})
    project.env |= planted("A_TOKEN")
    project.accelci("run", "--suite", "make", "--out", "first").expect(0)
    later = project.accelci("run", "--suite", "use", "--with", "first").expect(1)
    assert "env.txt of make/box held a secret" in later.test("artifacts")["message"]


def test_the_login_of_a_submodule_is_masked(project):
    project.workflow({"unit": {"kind": "command", "command": "git -C lib remote get-url origin"}})
    project.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", project.root, "lib")
    project.git("-C", "lib", "remote", "set-url", "origin", "https://me:made-up-login@git.invalid/r")
    assert project.accelci("run").expect(0).log("unit") == "https://me:***@git.invalid/r\n"


def test_a_rerun_makes_a_withheld_artifact_again(project):
    make = {"kind": "command", "command": 'echo "$A_TOKEN" >env.txt', "artifacts": ["env.txt"]}
    use = {"kind": "command", "command": 'test -s env.txt && test -n "$MENDED"', "needs": ["make"]}
    project.workflow({"make": make, "use": use})
    project.env |= planted("A_TOKEN")
    project.accelci("run").expect(1)
    assert project.accelci("rerun", env={"MENDED": "1"}).expect(0).outcomes() == {"make": "passed", "use": "passed"}
