"""What accelci may not touch, open or pass on."""

import random
import shutil
import stat
import tarfile

import pytest

from accelci.backends.source import files_of, write_tar
from support.backends import NEAR_BACKENDS

SEED = 15
NAMES = ["dist/x.whl", "dist/notes", "pkg/ops.py", "pkg/version.py", "build/lib.so", "r.xml", "kept/a", "reports/b.txt"]


def states_of(files):
    return {file: file.exists() and (file.read_bytes(), file.stat().st_mode, file.stat().st_mtime_ns) for file in files}


@pytest.mark.slow
@pytest.mark.parametrize("backend", NEAR_BACKENDS)
def test_no_command_changes_a_file_of_the_user(project, request, backend):
    if backend == "docker":
        request.getfixturevalue("engine")
    chance = random.Random(f"{SEED} {backend}")
    make = "mkdir -p dist pkg; echo made | tee dist/x.whl pkg/version.py"
    use = "grep made dist/x.whl pkg/version.py; echo '<testsuite><testcase name=\"a\"/></testsuite>' > r.xml; false"
    build = "mkdir -p build; echo made > build/lib.so"
    suites = {
        "make": {"kind": "command", "command": make, "artifacts": ["dist/*.whl", "pkg"]},
        "use": {"kind": "command", "command": use, "needs": ["make"], "results": ["r.xml"]},
        "built": {"kind": "command", "command": "true", "build": build, "caches": ["kept"]},
    }
    project.workflow(suites)
    project.commit()
    mine = [project.write(name, f"mine {chance.random()}") for name in NAMES]
    chance.shuffle(mine)  # some are tracked, some ignored, and the rest neither
    project.git("add", "-f", *mine[:3])
    project.write(".git/info/exclude", "".join(f"/{file.relative_to(project.root)}\n" for file in mine[3:6]))
    mine += [project.root / name for name in ("accelci.yaml", ".gitignore", ".git/index", ".git/config")]

    def check(status, *args):
        chance.choice(mine[:8]).write_text(f"edited {chance.random()}")
        before = states_of(mine)
        run = project.accelci(*args).expect(status)
        assert states_of(mine) == before, args
        return run.folder

    first = check(1, "run")
    [artifacts] = first.glob("artifacts/*")
    mine += [project.write(folder / "notes.log", "mine") for folder in (first, first / "logs", artifacts)]
    check(1, "rerun")
    commands = [(0, "plan"), (1, "merge", first, "--out", "../merged"), (0, "report", first), (0, "devices")]
    commands += [(0, "report", first, "--baseline", first)]
    for status, *args in chance.sample(commands, len(commands)):
        check(status, *args)
    if backend == "docker":  # elsewhere there may be an engine that is not the tests' own
        check(0, "clean", "--older-than", "0", "--max-size", "0")
        assert {file for file in first.rglob("*") if file.is_file()} == set(mine[-3:])


def test_only_the_lock_folder_is_opened_to_other_users(project, tmp_path):
    project.env |= {"ACCELCI_LOCKS": f"{tmp_path}/ci/all/locks", "ACCELCI_STATE": f"{tmp_path}/ci/all/state"}
    line = 'touch out; chmod 777 out; stat -c %a "${ACCELCI_SOURCE%%/files/*}"'
    project.workflow({"one": {"kind": "command", "command": line, "artifacts": ["out"]}})
    run = project.finish(project.start("run", umask=0o027)).expect(0)
    assert run.log("one") == "700\n"
    made = [*tmp_path.glob("ci/**"), *run.folder.rglob("*")]
    opened = {path.name for path in made if path.stat().st_mode & (stat.S_IRWXO | stat.S_IWGRP)}
    assert opened == {"locks", "leases", "claims", "quarantine"}


def test_no_login_of_the_clone_is_packed_for_a_container(project, tmp_path):
    project.write("code.py", "")
    commit = project.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", project.root, "lib")
    project.git("clone", "--bare", project.root, "mirror")
    settings = {
        "remote.origin.url": "https://SECRET@git.invalid/o/r.git",
        "remote.origin.pushurl": "https://me:SECRET@git.invalid/o/r.git",
        "remote.query.url": "https://git.invalid/r.git?token=SECRET",
        "remote.scp.url": "SECRET@git.invalid:o/r.git",
        "remote.helper.url": "ext::fetch --token SECRET",
        "remote.https://SECRET@git.invalid/r.promisor": "true",
        "branch.main.remote": "https://me:SEC/SECRET@git.invalid/r",
        "url.https://SECRET@git.invalid/.insteadOf": "https://git.invalid/",
        "http.https://git.invalid/.extraHeader": "Authorization: SECRET",
        "credential.helper": "store --file=logins",
        "include.path": "more.config",
        "alias.up": "!git pull https://SECRET@git.invalid/r",
    }
    for key, value in settings.items():
        project.git("config", key, value)
        project.git("-C", "lib", "config", key, value)
        project.git("-C", "mirror", "config", key, value)
    for name in ("logins", ".git/more.config", ".git/FETCH_HEAD", ".git/hooks/pre-push", ".git/logs/HEAD"):
        project.write(name, "# SECRET")
    with (tmp_path / "source.tar").open("wb") as archive:
        write_tar(files_of(project.root, []), project.root, (0, 0), archive)
    assert b"SECRET" not in (tmp_path / "source.tar").read_bytes()

    shutil.rmtree(project.root)
    with tarfile.open(tmp_path / "source.tar") as archive:
        archive.extraction_filter = lambda member, path: member
        archive.extractall(tmp_path / "copy")
    project.root = tmp_path / "copy" / project.root.relative_to("/")
    assert project.git("rev-parse", "HEAD") == project.git("-C", "lib", "rev-parse", "HEAD") == commit
    assert project.git("remote", "get-url", "origin") == "https://git.invalid/o/r.git"
    assert project.git("status", "--porcelain").splitlines() == ["A  .gitmodules", "A  lib", "?? mirror/"]
    assert project.git("-C", "mirror", "rev-parse", "HEAD") == commit
