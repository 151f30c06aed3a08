from accelci.dispatch.artifacts import Artifacts
from accelci.results.folder import RunFolder


def test_hosts_do_not_overwrite_one_anothers_artifacts(tmp_path):
    folder = RunFolder.create("run", tmp_path / "run")
    folder.journal.touch()
    artifacts = Artifacts(folder)
    for host, text in [("npu-a", "a"), ("npu-b", "b"), ("npu-c", "a"), ("npu-b", "b, fetched again")]:
        with artifacts.draft() as draft:
            draft.write_text(text)
            artifacts.keep("unit", "out/log", host, draft, 0o644, 0)
    _, *files = artifacts.of("unit").items()
    kept = {name.name.partition("-")[0]: file.read_text() for name, file in files}
    assert kept == {"log": "a", "log.npu": "b, fetched again"}


def test_a_folder_keeps_its_mode_and_time_while_another_host_adds_to_it(tmp_path):
    folder = RunFolder.create("run", tmp_path / "run")
    folder.journal.touch()
    folder.journal.chmod(0o640)  # as a umask would
    artifacts, out = Artifacts(folder), folder.artifacts("unit") / "out"
    artifacts.keep_folder("unit", "out", 0o2555, 10**18, make=True)
    with artifacts.draft() as draft:
        artifacts.keep("unit", "out/deep/log", "npu-b", draft, 0o644, 0)
    artifacts.keep_link("unit", "out/latest", "deep", 0)
    artifacts.keep_folder("unit", "out/of-the-source", 0o755, 0, make=False)
    assert sorted(path.name for path in out.iterdir()) == ["deep", "latest"]
    assert (out.stat().st_mode & 0o7777, out.stat().st_mtime_ns) == (0o550, 10**18)
