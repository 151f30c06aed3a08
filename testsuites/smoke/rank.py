"""One rank: `rank.py RANK SIZE OPERATION FOLDER` reads its arguments from the folder and writes its result there."""

import json
import sys
from pathlib import Path

from ring import Ring

if __name__ == "__main__":
    rank, size, operation, folder = sys.argv[1:]
    arguments = json.loads(Path(folder, f"{rank}.in").read_text())
    result = getattr(Ring(int(rank), int(size)), operation)(**arguments)
    Path(folder, f"{rank}.out").write_text(json.dumps(result))
