"""Cleaning up after the launcher, even when it is killed."""

import subprocess
from pathlib import Path

# Reads the process group to end from a pipe, and acts when that closes, as it does at any death.
_SCRIPT = """
trap '' INT TERM HUP
while read -r line; do group=$line; done
[ -n "$group" ] && kill -KILL "-$group" 2>/dev/null && sleep 0.2
rm -rf -- "$1" "$2"*
"""


class Janitor:
    def __init__(self, run_folder: Path) -> None:
        self.shared_memory = Path("/dev/shm") / f"{run_folder.name}-"
        """The start of the name of each region that the server makes."""
        self._process = subprocess.Popen(
            ["sh", "-c", _SCRIPT, "janitor", run_folder, self.shared_memory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )

    def watch(self, group: int | None) -> None:
        print(group or "", file=self._process.stdin, flush=True)

    def close(self) -> None:
        self._process.communicate()
