import pytest


@pytest.mark.slow
def test_new_skips_can_be_red_and_the_labels_survive_a_merge_elsewhere(project, tmp_path):
    source = "import os, pytest\ndef test_a(): pass\ndef test_b():\n    if os.environ.get('SKIP'): pytest.skip()\n"
    project.pytest_suite(source, fail_on_new_skips=True)
    project.commit()
    assert "--baseline: nowhere holds no run" in project.accelci("run", "--baseline", "nowhere").expect(2).output
    assert not (project.root / "reports").exists()
    project.accelci("run").expect(0)
    # `latest` is the earlier run when the command is typed.
    pull_request = {"SKIP": "1", "GITHUB_BASE_REF": "main"}
    run = project.accelci("run", "--baseline", "reports/latest", env=pull_request).expect(1)
    assert run.outcomes() == {"test_a": "passed", "test_b": "skipped", "new skips": "failed"}
    assert 'failures="1"' in (run.folder / "junit.xml").read_text()
    gate = project.accelci("merge", run.folder, "--out", "gate", env={"ACCELCI_STATE": str(tmp_path / "none")})
    assert gate.expect(1).results["comparison"] == run.results["comparison"]
    assert "Card time" in gate.output

    # Elsewhere a re-run finds no baseline, or one in which the test skips too. Neither makes it green.
    elsewhere = {"ACCELCI_STATE": str(tmp_path / "elsewhere"), "SKIP": "1"}
    again = project.accelci("rerun", "gate", "--out", "again", env=elsewhere).expect(1)
    assert (again.outcomes(), again.results["comparison"]) == (run.outcomes(), run.results["comparison"])
    stale = project.accelci("rerun", "again", "--out", "stale", env=elsewhere).expect(1)
    assert stale.results["comparison"]["baseline"]["source"] == "history"
    assert stale.test("new skips")["message"].endswith("::test_b")
    project.accelci("rerun", "stale", "--out", "mended", env=elsewhere | {"SKIP": ""}).expect(0)
