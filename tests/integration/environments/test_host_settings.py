import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.backends import network
from accelci.backends.environments.recipe import lines_of
from accelci.config.host import HostSettings, load_host_settings
from accelci.errors import UsageError

FETCH = "python -c 'import sys, urllib.request as u; u.urlopen(sys.argv[1])'"


@pytest.fixture
def host_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))
    (tmp_path / "accelci").mkdir()
    return tmp_path / "accelci/host.yaml"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("porxy: http://a:1", "Did you mean 'proxy'"),
        ("proxy: me:hunter2@a:1", "must be an address"),
        ("proxy: http://me:hunter2/x@a:1", "must be an address"),
        ("index: [http://a]", "single value"),
        ("ca_bundle: gone.pem", "cannot read"),
        ("ca_bundle: host.yaml", "no certificate"),
    ],
)
def test_a_mistake_names_its_line_but_no_password(host_file, line, cause):
    host_file.write_text(f"# this host\n{line}\n")
    with pytest.raises(UsageError, match=f"host.yaml:2: .*{cause}") as error:
        load_host_settings()
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_users_file_wins_key_by_key(host_file, tmp_path, encoding):
    (tmp_path / "system/accelci").mkdir(parents=True)
    (tmp_path / "system/accelci/host.yaml").write_text("proxy: http://a:1\nindex: http://b\nno_proxy: c, d\n")
    host_file.write_bytes("proxy:\r\nindex: http://e\r\n".encode(encoding))
    assert load_host_settings() == HostSettings(index="http://e", no_proxy=("c", "d"))


def test_a_mistake_stops_the_run_before_anything_starts(project):
    project.write("../user/accelci/host.yaml", "proxy: nonsense\n")
    project.workflow({"one": {"kind": "command", "command": "touch ran"}})
    assert "host.yaml:1: proxy must be" in project.accelci("run").expect(2).output
    assert not (project.root / "ran").exists()


def test_the_workflow_wins_and_loopback_bypasses_an_inherited_proxy():
    base = {"https_proxy": "http://a:1", "NO_PROXY": "b", "PIP_INDEX_URL": "https://mine"}
    added = network.variables(HostSettings(index="https://hosts"), "", base, ["PIP_INDEX_URL"])
    assert "PIP_INDEX_URL" not in added
    assert added["no_proxy"] == added["NO_PROXY"] == "localhost,127.0.0.1,::1,b"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.from_regex(r"[a-z=.-][a-z=.#-]{1,9}", fullmatch=True)))
def test_comments_and_continuations_do_not_change_a_requirement(lines):
    assert lines_of("# top\n" + "".join(f" {line[0]}\\\n{line[1:]}  # why\n\n" for line in lines)) == lines


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["local", pytest.param("docker", marks=pytest.mark.engine)])
def test_the_proxy_index_and_bundle_reach_every_step(project, index, request, backend):
    rig = backend == "docker" and request.getfixturevalue("engine")
    project.write("../user/accelci/ca.pem", "-----BEGIN CERTIFICATE-----\n")
    project.write(
        "../user/accelci/host.yaml",
        f"proxy: http://me:s3cr%2Ft-word@{index.address}\nindex: http://index.invalid/simple\nca_bundle: ca.pem\n",
    )
    project.write("requirements.txt", "tiny\n")

    def step(name):
        fetch = f"{FETCH} http://{name}.invalid/tiny; {FETCH} http://{index.address}/tiny"
        return f'grep BEGIN "$SSL_CERT_FILE"; echo $https_proxy; {fetch}'

    steps = {key: step(key) for key in ("setup", "build", "command")}
    project.workflow({"one": {"kind": "command", "requirements": "requirements.txt", **steps}})
    run = project.accelci("run").expect(0)
    assert set(index.proxied) == {(f"{host}.invalid", "me:s3cr/t-word") for host in ("index", *steps)}
    assert "http://me:***@" in run.log("one")
    stored = [file for folder in (run.folder, project.state) for file in folder.rglob("*") if file.is_file()]
    assert [file for file in stored if b"s3cr" in file.read_bytes()] == []
    if rig:
        [image] = rig.client.images.list("accelci-environment")
        assert "s3cr" not in str([image.attrs, image.history()])
