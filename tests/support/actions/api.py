"""The stand-in GitHub, for the hook and the action. As a program, it serves until its input ends."""

import contextlib
import json
import sys

from support.github import GitHub


def serving():
    return contextlib.closing(GitHub())


if __name__ == "__main__":
    with serving() as served:
        print(json.dumps(served.env), flush=True)
        sys.stdin.read()
