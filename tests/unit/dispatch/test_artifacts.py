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
