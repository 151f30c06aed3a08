"""With tests/ on PYTHONPATH, `python -m support.github install` fetches GitHub's description with npm.

`python -m support.github serve [--port N]` runs the server alone. Its first line of output is JSON: the environment
that points accelci at it. Beside the API,
  GET  /_state      gives statuses, comments, checks, reactions, reruns, requests and violations
  POST /_add/THING  calls GitHubState.add_THING with the JSON body, as in /_add/pull {"number": 7, "head": SHA}
"""

import argparse
import contextlib
import json

from support.github import GitHub, description

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("command", choices=["install", "serve"])
parser.add_argument("--port", type=int, default=0)
arguments = parser.parse_args()
if arguments.command == "install":
    description.install()
else:
    with contextlib.closing(GitHub(arguments.port)) as github, contextlib.suppress(KeyboardInterrupt):
        print(json.dumps(github.env), flush=True)
        github.closing.wait()
