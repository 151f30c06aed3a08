"""A host as its owner sees it."""

import json

from support.project import wait_until

HOLDS = {"kind": "command", "command": "until test -e go; do sleep 0.05; done", "devices": 2}


def status(project, *options):
    return json.loads(project.accelci("status", "--json", *options).expect(0).output)


def wait_for_runs(project, states, *options):
    """Until its runs are in these states, and each that is running has a card. Returns them."""

    def settled():
        runs = status(project, *options)["runs"]
        return [run["state"] if run["cards"] or run["waits_for"] else "" for run in runs] == states and runs

    return wait_until(settled)
