"""`npu-smi`, as a client of `ascend_driver.py`."""

import json
import socket
import sys

with socket.socket(socket.AF_UNIX) as driver:
    driver.connect("/usr/local/Ascend/driver/lib64/driver/hal.sock")
    driver.sendall(json.dumps(["tool", sys.argv[1:]]).encode() + b"\n")
    answer = json.loads(driver.makefile().readline())
print(answer.get("result") or answer["error"])
sys.exit("error" in answer)
