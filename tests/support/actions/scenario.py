"""A small project with a hosted cell and one on cards, and the pull requests of the tests under `act`."""

WORKFLOW = """
    name: ci
    runners:
      hosted: {labels: [ubuntu-latest]}
      npu: {labels: [self-hosted, cards]}
    suites:
      build:
        kind: command
        command: mkdir -p out && cp check.sh out/check && chmod +x out/check && echo data > 'out/a:b?'
        runners: [hosted]
        artifacts: [out/*]
        when: ["**", "!**.md"]
      unit:
        kind: command
        command: test -f 'out/a:b?' && test ! -x 'out/a:b?' && out/check
        runners: [npu]
        needs: [build]
        when: ["**", "!**.md"]
"""
OVERALL, BUILD, UNIT = "accelci/ci", "accelci/ci/build/hosted", "accelci/ci/unit/npu"
GREEN = dict.fromkeys([OVERALL, BUILD, UNIT], "success")


def set_check(project, command):
    project.write("check.sh", f"#!/bin/sh\necho ran >> {project.root.parent}/card-time\n{command}\n")


def card_time(project):
    log = project.root.parent / "card-time"
    return log.read_text().count("ran") if log.exists() else 0


def in_container(rig):
    return WORKFLOW.replace("npu: {", f"npu: {{backend: docker, image: '{rig.image}', network: none, ")


def push_pull(act, repository="o/r"):
    """Commits the project's edits as the head of #7, and checks the test merge out. Returns the head and the event."""
    project = act.project
    base = project.git("rev-parse", "main")
    project.git("switch", "-qC", "topic")
    head = project.commit()
    project.git("switch", "-qC", "test-merge", "main")
    project.git("merge", "-q", "--no-ff", "-m", "merge", head)
    act.ask("/_add/pull", number=7, head=head, fork=repository, clone_url=str(project.root))
    pull = {
        "number": 7,
        "head": {"sha": head, "ref": "topic", "repo": {"full_name": repository}},
        "base": {"sha": base, "ref": "main", "repo": {"full_name": "o/r"}},
    }
    return head, {"number": 7, "action": "opened", "pull_request": pull}


def approve(act, head):
    act.ask("/_add/review", login="keeper", commit=head, body=f"/accelci approve {head}")
