"""`python -I -S accelci_agent NAME` runs the `main` of one module, whatever a test's environment says of Python."""

import importlib
import os
import sys

if __name__ == "__main__":
    sys.path[0] = os.path.dirname(sys.path[0])
    importlib.import_module(f"accelci_agent.{sys.argv.pop(1)}").main()
