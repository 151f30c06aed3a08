"""What a container sees, through a real engine on simulated cards."""

import json
import subprocess

import pytest

from support.backends import in_rig

pytestmark = pytest.mark.engine

LOOKS = """
import glob, json, os, pytest
@pytest.mark.parametrize("n", [pytest.param(n, marks=pytest.mark.devices(n)) for n in (0, 1, 2, 4)])
def test_looks(n):
    nodes = sorted(glob.glob("/dev/davinci*") + glob.glob("/dev/cambricon*") + glob.glob("/dev/[dh]*_[sh][vd][mc]"))
    for node in nodes:
        open(node, "r+b", buffering=0).close()
    for folder in (".", os.environ["HOME"]):
        open(os.path.join(folder, f"written-{n}"), "w").close()
    tools = [tool for tool in ("/usr/local/bin/npu-smi", "/usr/bin/cnmon") if os.path.exists(tool)]
    print(json.dumps({"nodes": nodes, "tools": tools, "env": dict(os.environ), "uid": os.getuid()}))
"""
EXPECTED = {
    "ascend": (
        ["/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc"],
        ["/dev/davinci{}"],
        "ASCEND_RT_VISIBLE_DEVICES",
    ),
    "mlu": (["/dev/cambricon_ctl"], ["/dev/cambricon_dev{}", "/dev/cambricon_ipcm{}"], "MLU_VISIBLE_DEVICES"),
}


@pytest.mark.parametrize(("vendor", "user"), [("ascend", "tester"), ("mlu", "4321")])
def test_each_width_sees_exactly_its_nodes_and_nothing_is_left(project, rig, vendor, user):
    in_rig(project, rig, vendor)
    before = rig.volumes()
    project.pytest_suite(LOOKS, {"user": user, "env": {"FROM": "runner", "BOTH": "runner"}}, env={"BOTH": "suite"})
    project.commit()
    run = project.accelci("run").expect(0)
    control, own, variable = EXPECTED[vendor]
    for width in (0, 1, 2, 4):
        seen, devices = (
            json.loads(run.log(f"test_looks[{width}]")),
            run.test(f"test_looks[{width}]")["attempts"][0]["devices"],
        )
        assert len(devices) == width
        assert seen["nodes"] == sorted([*control * bool(width), *(n.format(d) for n in own for d in devices)])
        assert len(seen["tools"]) == bool(width or vendor == "ascend")  # it comes with the driver's libraries
        assert seen["env"]["ACCELCI_DEVICES"] == ",".join(map(str, devices))
        assert seen["env"][variable] == ",".join(map(str, range(width)))
        assert (seen["env"]["ACCELCI_VENDOR"], seen["env"]["FROM"], seen["env"]["BOTH"]) == (vendor, "runner", "suite")
        assert seen["uid"] != 0
    assert project.git("status", "--porcelain", "--ignored") == "!! reports/"
    assert (rig.containers(), rig.volumes()) == ([], before)


def test_nvidia_cards_are_asked_of_the_engine(project, rig, fake_tools):
    in_rig(project, rig, "nvidia")
    gpus = "index, uuid, name, memory.used [MiB], memory.total [MiB]\n"
    gpus += "".join(f"{n}, GPU-{n}, NVIDIA H100, 0 MiB, 81559 MiB\n" for n in range(3))
    answers = {
        "--query-gpu=index,uuid,name,memory.used,memory.total --format=csv": gpus,
        "--query-compute-apps=gpu_uuid,pid --format=csv": "gpu_uuid, pid\n",
    }
    fake_tools.answer("nvidia-smi", answers)
    look = {"kind": "command", "command": "echo $NVIDIA_VISIBLE_DEVICES $CUDA_VISIBLE_DEVICES", "devices": 2}
    project.workflow({"look": look}, {"devices": [1, 2]})
    run = project.accelci("run", env={"PATH": f"{fake_tools.path}:{project.env['PATH']}"}).expect(0)
    assert run.log("look") == "1,2 0,1\n"
    assert rig.gpu_containers() == 1


def test_the_copy_has_unignored_files_links_submodules_and_git_but_no_token(project, rig, tmp_path):
    in_rig(project, rig)
    library = tmp_path / "library"
    library.mkdir()
    (library / "kernel.cc").write_text("int x;")
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "start"]):
        project.git("-C", library, *command)
    look = "git log -1 --format=%H; git status -s; git -C library log --format=%s; cat .git/config link; find -type f"
    project.workflow(
        {
            "look": {"kind": "command", "command": look},
            "built": {"kind": "command", "root": "out", "command": "cat product"},
        }
    )
    project.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library)
    project.write(".gitignore", "reports/\nout/\n*.key\n")
    (project.root / "link").symlink_to("library/kernel.cc")
    commit = project.commit()
    for name in ("untracked.py", "private.key", "out/product"):
        project.write(name, "text")
    project.git("config", "http.https://example.invalid/.extraheader", "AUTHORIZATION: basic c2VjcmV0")
    log = project.accelci("run").expect(0).log("look")
    assert log.splitlines()[:3] == [commit, "?? untracked.py", "start"]
    assert "int x;" in log
    assert "private.key" not in log
    assert "c2VjcmV0" not in log

    project.git("worktree", "add", "-q", tmp_path / "worktree")
    project.root = tmp_path / "worktree"
    project.workflow({"look": {"kind": "command", "command": "git log -1 --format=%H"}})
    assert project.accelci("run").expect(0).log("look") == f"{commit}\n"


def test_a_runners_docker_keys_reach_the_container(project, rig, tmp_path):
    in_rig(project, rig, "cpu")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/weights").write_text("42\n")
    runner = {
        "mounts": [f"{tmp_path}/data:/data:ro"],
        "shm_size": "128m",
        "ulimits": {"nofile": "512:1024"},
        "group_add": ["777"],
        "security_opt": ["no-new-privileges"],
        "cap_add": ["SYS_PTRACE"],
    }
    look = "cat /data/*; touch /data/x 2>&- && exit 1; ulimit -Sn; id -G; df -m --output=size /dev/shm"
    look += "; cat /proc/self/status"
    project.workflow({"look": {"kind": "command", "command": look}}, runner)
    log = project.accelci("run").expect(0).log("look")
    assert [line.strip() for line in log.splitlines()[:5]] == ["42", "512", "0 777", "1M-blocks", "128"]
    assert "NoNewPrivs:\t1" in log
    capabilities = int(log.split("CapEff:")[1].split()[0], 16)
    assert (capabilities >> 19 & 1, capabilities >> 21 & 1) == (1, 0)  # SYS_PTRACE, and not SYS_ADMIN


@pytest.mark.extended
@pytest.mark.slow
def test_a_missing_image_is_pulled_before_any_card_is_leased(project, rig):
    in_rig(project, rig)
    project.workflow({"job": {"kind": "command", "command": "true"}}, {"image": rig.registry.image})
    run = project.accelci("run").expect(0)
    events = (run.folder / "events.jsonl").read_text()
    assert events.index("pulling ") < events.index("pulled ") < events.index("worker_started")
    subprocess.run(["docker", "--host", rig.docker_host, "rmi", rig.registry.image], check=True, capture_output=True)


def test_the_machines_faults_are_not_run_and_say_what_to_try(project, rig):
    in_rig(project, rig)
    runners = {
        "no-image": project.runner | {"image": rig.registry.absent_image},
        "never": project.runner | {"image": rig.registry.absent_image, "pull": "never"},
        "no-python": project.runner | {"python": "python2"},
        "no-user": project.runner | {"user": "stranger"},
    }
    project.write(
        "accelci.yaml", json.dumps({"runners": runners, "suites": {"job": {"kind": "command", "command": "true"}}})
    )
    run = project.accelci("run").expect(3)
    hints = {"no-image": "docker login", "never": "pull: never", "no-python": "`python`", "no-user": "`user`"}
    for runner, hint in hints.items():
        job = run.test("job", f"job/{runner}")
        assert (job["outcome"], job["reason"]) == ("not_run", "machine")
        assert hint in job["message"]
    assert rig.containers() == []
