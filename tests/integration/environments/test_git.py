"""git says in a copy of the source what it says in the checkout."""

import subprocess

import pytest

from support.backends import NEAR_BACKENDS

pytestmark = pytest.mark.slow

ORIGINS = """
    for name in inner lib top; do
        git init -q -b main $name; cd $name; echo $name > file
        case $name in lib) git submodule -q add ../inner deep/inner ;; top) git submodule -q add ../lib lib ;; esac
        git add -A; git commit -qm $name; git tag -am $name $name-1; cd ..
    done
"""
UPDATE = "git submodule -q update --init --recursive"
CHECKOUTS = {
    "worktree": f"git clone -q --bare top bare; git -C bare worktree add -q ../project; cd project; {UPDATE}",
    "sparse worktree": f"git -C top worktree add -q ../project; cd project; git sparse-checkout set other; {UPDATE}",
    "reference": "git clone -q --recursive top old; git clone -q --recursive --reference old file://$PWD/top project",
    "chain": f"git clone -qs top one; git clone -qs one two; git clone -qs two project; cd project; {UPDATE}",
    "separate": f"git clone -q --separate-git-dir data top project; cd project; {UPDATE}",
}
LOOK = """
    for at in . lib lib/deep/inner; do git -C $at describe --dirty; git -C $at fsck --no-progress --no-dangling; done
    git submodule status --recursive; git status --porcelain --untracked-files=no; git -C lib log --format=%s
"""
SETTINGS = {"protocol.file.allow": "always", "user.name": "tests", "user.email": "tests@example.invalid"}


@pytest.mark.parametrize("backend", NEAR_BACKENDS)
@pytest.mark.parametrize(
    "checkout",
    [name if name in ("worktree", "chain") else pytest.param(name, marks=pytest.mark.extended) for name in CHECKOUTS],
)
def test_git_works_in_the_copy(project, request, tmp_path, backend, checkout):
    if backend == "docker":
        request.getfixturevalue("engine")
        project.runner["user"] = "tester"
    git = "git() { command git " + " ".join(f"-c {key}={value}" for key, value in SETTINGS.items()) + ' "$@"; }'
    subprocess.run(["sh", "-ec", "\n".join([git, ORIGINS, CHECKOUTS[checkout]])], cwd=tmp_path, check=True)
    project.write("lib/deep/inner/file", "edited")
    expected = subprocess.check_output(["sh", "-ec", LOOK], cwd=project.root, text=True)
    assert expected.split()[:3] == ["top-1-dirty", "lib-1-dirty", "inner-1-dirty"]
    project.workflow({"one": {"kind": "command", "command": LOOK, "build": "true"}})
    assert project.accelci("run").expect(0).log("one") == expected
