"""Two revisions take turns on a lease of another host."""

import pytest

pytestmark = [pytest.mark.engine, pytest.mark.extended, pytest.mark.xdist_group("ssh")]


def test_each_revision_has_its_own_source_there(remote):
    project = remote.project
    suite = {"kind": "command", "command": 'cat figure > "$ACCELCI_METRICS"', "exclusive": True}
    project.workflow({"bench": suite | {"metrics": {"cost": {"better": "lower"}}, "metrics_budget": "1ms"}})
    project.write("figure", '{"cost": 100}')
    project.commit()
    project.write("figure", '{"cost": 107}')
    [found] = project.accelci("run", "--against", "HEAD", timeout=300).expect(0).results["comparison"]["metrics"]
    assert (found["values"], found["host"]) == ([[100, 107]], "npu-a")
