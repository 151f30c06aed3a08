"""A metric's history and its pairs, in the terminal, the comment and the page."""

import pytest
from playwright.sync_api import expect

pytestmark = [pytest.mark.slow, pytest.mark.extended]

NAME = "<b>cost|`x`"


def test_a_step_in_history_and_the_pairs_of_a_change(project, show):
    metrics = {NAME: {"better": "lower", "tolerance": "3%", "pattern": r"cost (\S+)"}}
    project.workflow(
        {"bench": {"kind": "command", "command": "echo cost $(cat value)", "metrics": metrics}}, {"devices": 1}
    )
    commits = []
    for value in [100] * 7 + [110] * 7:
        project.write("value", str(value))
        commits.append(project.commit()[:8])
        project.accelci("run").expect(0)
    project.git("checkout", "-q", "-b", "change")
    project.write("value", "121")
    run = project.accelci("run", "--against", "main", timeout=300).expect(1)
    step = f"+10.0% (worse) in {commits[6]}..{commits[7]}"
    for output in (run.output, project.accelci("history").output):
        assert f"bench/box  bench  {NAME} on cpu: {step}" in output
    comment = project.accelci("report", "--markdown").output
    assert f"on `cpu`: `{step}`" in comment
    assert r"| `` <b>cost\|`x` `` |" in comment
    page = show(run.folder / "index.html")
    page.locator("nav a", has_text="Metrics").click()
    expect(page.locator(".metric h3")).to_have_text(f"{NAME} = 121")
    expect(page.locator(".metric p")).to_contain_text("+10.0% (90% interval: +10.0% to +10.0%)")
    for marks, count in (("circle.base", 12), ("circle.change", 12), ("circle.point", 14), ("line.step", 1)):
        expect(page.locator(f".plot {marks}")).to_have_count(count)
    expect(page.locator("figcaption").last).to_contain_text(f"+10.0% in {commits[6]}..{commits[7]}")
