import json


def test_a_run_warns_only_of_the_cards_that_it_could_have_used(project, fake_tools):
    fake_tools.ascend([0, 1, 2])
    project.env["PATH"] = f"{fake_tools.path}:{project.env['PATH']}"
    project.accelci("quarantine", 1, "--reason", "ECC errors").expect(0)

    def warnings(runner):
        project.workflow({"job": {"kind": "command", "command": "true"}}, runner)
        return project.accelci("run").expect(0).results.get("warnings", [])

    assert warnings({}) == warnings({"vendor": "ascend", "devices": [0, 2]}) == []
    [warning] = warnings({"vendor": "ascend", "devices": [0, 1]})
    assert "ECC errors" in warning


def test_a_quarantined_card_that_has_vanished_is_still_listed(project, fake_tools):
    fake_tools.ascend([0, 1])
    project.env["PATH"] = f"{fake_tools.path}:{project.env['PATH']}"
    project.accelci("quarantine", 1, "--reason", "ECC errors").expect(0)
    fake_tools.ascend([0])
    rows = json.loads(project.accelci("devices", "--vendor", "ascend", "--json").expect(0).output)
    assert [(row["id"], row["health"], row["state"]) for row in rows] == [
        (0, "OK", "free"),
        (1, "missing", "quarantined"),
    ]


def test_a_card_that_its_tool_cannot_show_is_quarantined_only_by_its_full_name(project, fake_tools):
    fake_tools.mlu([1])
    fake_tools.answer("npu-smi", {})
    project.env["PATH"] = f"{fake_tools.path}:{project.env['PATH']}"
    assert "name its --vendor" in project.accelci("quarantine", 1, "--reason", "hangs").expect(3).output
    for vendor, doubt in (("ascend", "not simulated"), ("mlu", "does not list it")):
        assert doubt in project.accelci("quarantine", 4, "--vendor", vendor, "--reason", "gone").expect(0).output
    assert sorted(path.name for path in (project.locks / "quarantine").iterdir()) == ["ascend:4", "mlu:4"]
