"""`python -m accelci_agent.pytest IMPORTS ARGS...` is `python -m pytest ARGS...`, with the code under test in front."""

import json
import runpy
import sys

from ..connection import job_spec
from . import prewarm
from .imports import order_path

if __name__ == "__main__":
    order_path(**json.loads(sys.argv.pop(1)))
    prewarm.start(job_spec())
    runpy.run_module("pytest", run_name="__main__", alter_sys=True)
