"""The shipped suites with the real frameworks, on the strict Ascend driver. Only torch can compute there."""

import shutil

import pytest
import yaml

from support.doctor import SITE_PACKAGES, states
from support.project import REPOSITORY

pytestmark = [
    pytest.mark.engine,
    pytest.mark.extended,
    pytest.mark.frameworks,
    pytest.mark.skipif(not SITE_PACKAGES, reason="`make frameworks` has not installed the frameworks"),
]


def test_each_is_set_up_built_and_listed_and_doctor_accepts_the_host(project, ascend_driver):
    project.runner |= ascend_driver.image_keys(SITE_PACKAGES) | {"devices": [4, 6]}
    suites = {}
    for name in ("deepspeed", "paddle_ops", "broadcast_update"):
        shutil.copytree(REPOSITORY / "testsuites" / name, project.root / name, ignore=shutil.ignore_patterns("build"))
        suite = yaml.safe_load((project.root / name / "suite.yaml").read_text())
        # What their installers and Paddle's CMake do first.
        suite["setup"] = "python3 -c 'import torch' && cat /usr/local/Ascend/driver/version.info"
        suite |= {} if name == "broadcast_update" else {"disable": ["*"]}
        project.write(f"{name}/suite.yaml", yaml.safe_dump(suite))
        suites[name] = f"{name}/suite.yaml"
    project.workflow(suites)
    assert states(project.accelci("doctor", "--accept", timeout=600).expect(0))["width 2"] == {"ok"}
    run = project.accelci("run", timeout=600)
    assert {name: set(run.outcomes(f"{name}/box").values()) for name in suites} == {
        "deepspeed": {"skipped"},
        "paddle_ops": {"skipped"},
        "broadcast_update": {"passed", "skipped"},
    }, run.output
    assert ascend_driver.refusals == []
