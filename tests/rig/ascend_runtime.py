"""A stand-in for the Ascend container runtime: `ascend_runtime.py LOG RUNC_ARGUMENTS...`.

It adds to a container what its variables ask for, notes the request as a line of JSON in LOG, and becomes runc.
It is as strict as the release of November 2023 (Ascend/ascend-docker-runtime at c451124): `void` is a bad number
(`runtime/main.go`), it never mounts `version.info` (`base.list`), and nothing without a chip (`hook/main.go`).
"""

import fcntl
import json
import os
import re
import stat
import sys
from pathlib import Path

VARIABLES = ("ASCEND_VISIBLE_DEVICES", "ASCEND_VNPU_SPECS", "ASCEND_RUNTIME_OPTIONS")
CONTROL_NODES = ("/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc")
DRIVER_FILES = ("/usr/local/Ascend/driver/lib64", "/usr/local/dcmi", "/usr/local/bin/npu-smi")
AI_CORES = {"vir03_1c_8g": 3, "vir06_1c_16g": 6, "vir12_3c_32g": 12}  # of a 910B2
AI_CORES_OF_A_CHIP = 24
SPLITS = Path("/run/docker/vnpus")  # a file for each container that has a vNPU made for it


class Refusal(Exception):
    pass


def visible(text):
    if not text:
        return []
    if not re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*", text):
        raise Refusal(f"failed to parse device: {text}")
    ranges = [part.split("-") for part in text.split(",")]
    return sorted({n for ends in ranges for n in range(int(ends[0]), int(ends[-1]) + 1)})


def split(container, ids, template):
    if len(ids) != 1 or template not in AI_CORES or not os.path.exists(f"/dev/davinci{ids[0]}"):
        raise Refusal(f"cannot make {template} of {ids}")
    SPLITS.mkdir(exist_ok=True)
    others = [json.loads(file.read_text()) for file in SPLITS.iterdir()]
    if AI_CORES[template] + sum(other["cores"] for other in others if other["chip"] == ids[0]) > AI_CORES_OF_A_CHIP:
        raise Refusal(f"chip {ids[0]} has no room for {template}")
    first = 100 + 16 * ids[0]
    vnpu = next(n for n in range(first, first + 16) if not os.path.exists(f"/dev/vdavinci{n}"))
    chip = os.stat(f"/dev/davinci{ids[0]}")
    os.mknod(f"/dev/vdavinci{vnpu}", stat.S_IFCHR, chip.st_rdev)
    os.chown(f"/dev/vdavinci{vnpu}", 0, chip.st_gid)
    (SPLITS / container).write_text(json.dumps({"chip": ids[0], "vnpu": vnpu, "cores": AI_CORES[template]}))
    return vnpu


def add_node(spec, path, inside):
    if not os.path.exists(path):
        raise Refusal(f"{path} does not exist")
    node = os.stat(path)
    numbers = {"type": "c", "major": os.major(node.st_rdev), "minor": os.minor(node.st_rdev)}
    devices = spec["linux"].setdefault("devices", [])
    if all(device["path"] != inside for device in devices):
        devices.append({"path": inside, **numbers, "fileMode": 0o660, "uid": 0, "gid": node.st_gid})
        spec["linux"]["resources"]["devices"].append({"allow": True, **numbers, "access": "rwm"})


def grant(spec, container, asked):
    ids = visible(asked.get("ASCEND_VISIBLE_DEVICES", ""))
    options = set(filter(None, asked.get("ASCEND_RUNTIME_OPTIONS", "").split(",")))
    if not ids:
        return
    if options - {"NODRV", "VIRTUAL"}:
        raise Refusal("invalid runtime option")
    if "VIRTUAL" not in options and (template := asked.get("ASCEND_VNPU_SPECS")):
        ids = [split(container, ids, template)]
        options.add("VIRTUAL")
    for n in ids:
        add_node(spec, f"/dev/{'v' if 'VIRTUAL' in options else ''}davinci{n}", f"/dev/davinci{n}")
    for path in CONTROL_NODES:
        add_node(spec, path, path)
    for path in () if "NODRV" in options else DRIVER_FILES:
        spec["mounts"].append({"destination": path, "source": path, "type": "bind", "options": ["rbind", "ro"]})


def create(bundle, container, log):
    file = Path(bundle, "config.json")
    spec = json.loads(file.read_text())
    variables = dict(entry.partition("=")[::2] for entry in spec["process"]["env"])
    asked = {name: variables[name] for name in VARIABLES if name in variables}
    print(json.dumps(asked), file=log)
    grant(spec, container, asked)
    file.write_text(json.dumps(spec))


def delete(container):
    if (SPLITS / container).exists():
        os.unlink(f"/dev/vdavinci{json.loads((SPLITS / container).read_text())['vnpu']}")
        (SPLITS / container).unlink()


def main(log_file, arguments):
    with open(log_file, "a") as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        try:
            if "create" in arguments:
                create(arguments[arguments.index("--bundle") + 1], arguments[-1], log)
            elif "delete" in arguments:
                delete(arguments[-1])
        except Refusal as refusal:
            if "--log" in arguments:  # where the engine looks for the cause
                with open(arguments[arguments.index("--log") + 1], "a") as errors:
                    print(json.dumps({"level": "error", "msg": str(refusal)}), file=errors)
            sys.exit(str(refusal))
    os.execvp("runc", ["runc", *arguments])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
