"""Cleans up after `wayra serve`, however that process ends.

A process that gets SIGKILL runs no cleanup of its own. It would leave behind a running Triton or a
running build, its temporary *run folder*, and the shared memory that callers' texts pass through.
So `wayra serve` starts a small shell script, the *janitor*, and holds a pipe to it. The kernel
closes that pipe when `wayra serve` ends for any reason, and the janitor then cleans up.
"""

import subprocess
from pathlib import Path

# Each line from the pipe names the process group to kill, and replaces the line before it. An empty
# line names none. $1 is the run folder, and $2 is the start of the shared memory regions' paths.
_SCRIPT = """
trap '' INT TERM HUP
while read -r line; do group=$line; done
[ -n "$group" ] && kill -KILL "-$group" 2>/dev/null && sleep 0.2
rm -rf -- "$1" "$2"*
"""


class Janitor:
    """A running janitor, which at the end kills one process group and removes the run's files."""

    def __init__(self, run_folder: Path) -> None:
        self.shared_memory_prefix = Path("/dev/shm") / f"{run_folder.name}-"
        """The server must start the path of each shared memory region with this."""
        self._process = subprocess.Popen(
            ["sh", "-c", _SCRIPT, "janitor", run_folder, self.shared_memory_prefix],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # so that a signal to our process group spares the janitor
        )

    def watch(self, process_group: int | None) -> None:
        """Name the process group to kill at the end, in place of any that was named before.

        Pass None once that group has ended, because its id may be given to another.
        """
        print(process_group or "", file=self._process.stdin, flush=True)

    def close(self) -> None:
        """Have the janitor clean up now, and wait until it has."""
        self._process.communicate()
