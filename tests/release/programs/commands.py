"""Run a JSON list of release 1's `wayra` commands in one process."""

import json
import sys

from wayra.cli import main

if __name__ == "__main__":
    for command in json.loads(sys.argv[1]):
        if main(command):
            sys.exit(f"failed: wayra {' '.join(command)}")
