"""Writes this repository's accelci workflows from the templates of `accelci init`. Run it after changing those."""

from pathlib import Path

from accelci.app.init.write import github_workflows

WORKFLOWS = github_workflows(
    workflow="workflows/pr.yaml",
    name="pr",
    nightly=("workflows/nightly.yaml", "nightly"),
    branch="main",
    action=None,
)

if __name__ == "__main__":
    for path, text in WORKFLOWS.items():
        (Path(__file__).parents[1] / path).write_text(text)
