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
