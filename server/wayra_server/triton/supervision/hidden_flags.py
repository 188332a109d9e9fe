"""Gives Triton flags that never appear in the process list, since they hold the access token.

Triton takes a token only as a flag, and every user of a machine can read a process's arguments. Its
environment, though, is private to its own user, and a flag such as `--name=value` has the form of
an environment variable. So a secret flag is passed in the environment, and a placeholder is passed
in the arguments. Before Triton's first instruction runs, the two *pointers* to those strings are
swapped. Triton then finds the flag among its arguments, while `ps`, which reads the strings where
the kernel put them, shows only the placeholder.

To hold the new process still for that, LD_PRELOAD names a FIFO. The dynamic loader waits for the
FIFO's contents, and ignores it when it turns out to be empty. Triton refuses a placeholder as an
argument, so it can't start without the flags.
"""

import errno
import os
import struct
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from itertools import count
from pathlib import Path

import psutil

from wayra.protocol.errors import SetupError
from wayra_server.triton.supervision import procfs

_POINTER = struct.Struct("P")
_POLL_SECONDS = 0.002


@cache
def is_possible() -> bool:
    """Return whether this process may write to a child's memory, which a hardened kernel denies."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        try:
            with closing(_Memory(child.pid)) as memory:
                address = _wait_for_stack(child.pid)
                memory.write(address, memory.read(address, 1))
        except OSError:
            return False
    return True


class HiddenFlags:
    """Some secret flags, each with a name of its own, for one start of a program."""

    def __init__(self, flags: Sequence[str], private_folder: Path) -> None:
        self._flags = flags
        self._fifo = private_folder / "hold"
        self.placeholders = [f"WAYRA_HIDDEN_FLAG_{index}=" for index in range(len(flags))]
        """These must be the program's last arguments."""

    def prepare(self, program: Path, environment: dict[str, str]) -> dict[str, str]:
        """Return the environment to start the program with. It then waits for `release`."""
        with program.open("rb") as file:
            if file.read(2) == b"#!":
                raise SetupError(
                    f"{program} is a script, which would show the token in the process list; put "
                    "Triton's own program on PATH"
                )
        self._fifo.unlink(missing_ok=True)
        os.mkfifo(self._fifo, 0o600)
        flags = dict(flag.split("=", 1) for flag in self._flags)
        preload = f"{environment.get('LD_PRELOAD', '')}:{self._fifo}"
        return environment | flags | {"LD_PRELOAD": preload}

    def release(self, pid: int) -> None:
        """Move the flags into the arguments of the started program, and let it run."""
        with self._held(pid), closing(_Memory(pid)) as memory:
            # The stack begins with the number of arguments. Then come the pointers to the
            # arguments and those to the variables, and each of these lists ends with a null.
            arguments = memory.pointers(_wait_for_stack(pid) + _POINTER.size)
            variables = memory.pointers(max(arguments) + 2 * _POINTER.size)
            placeholder_slots = list(arguments)[-len(self._flags) :]
            for flag, argument_slot in zip(self._flags, placeholder_slots, strict=True):
                variable_slot = memory.find(variables, flag)
                memory.write(argument_slot, _POINTER.pack(variables[variable_slot]))
                memory.write(variable_slot, _POINTER.pack(arguments[argument_slot]))

            # The program's own children must not wait for the FIFO, so LD_PRELOAD is cut short.
            preload = f"LD_PRELOAD={psutil.Process(pid).environ()['LD_PRELOAD']}"
            kept = os.fsencode(preload.removesuffix(f":{self._fifo}"))
            memory.write(variables[memory.find(variables, preload)] + len(kept), b"\0")

    @contextmanager
    def _held(self, pid: int) -> Iterator[None]:
        """Wait until the process has opened the FIFO, and keep it waiting during the block."""
        while True:
            try:
                writer = os.open(self._fifo, os.O_WRONLY | os.O_NONBLOCK)
                break
            except OSError as error:
                if error.errno != errno.ENXIO or procfs.status_of(pid).dead:
                    raise
            time.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            os.close(writer)
            self._fifo.unlink()


def _wait_for_stack(pid: int) -> int:
    """Return the address of a child's first stack frame, once the kernel has laid that out."""
    while not Path(f"/proc/{pid}/cmdline").read_bytes():
        if procfs.status_of(pid).dead:
            raise ProcessLookupError(pid)
        time.sleep(_POLL_SECONDS)
    return procfs.stack_start(pid)


class _Memory:
    """The memory of a child process."""

    def __init__(self, pid: int) -> None:
        self._descriptor = os.open(f"/proc/{pid}/mem", os.O_RDWR)

    def read(self, address: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, address)

    def write(self, address: int, contents: bytes) -> None:
        os.pwrite(self._descriptor, contents, address)

    def pointers(self, start: int) -> dict[int, int]:
        """Read a list of pointers up to its null, and return each by the address of its slot."""
        pointers = {}
        for slot in count(start, _POINTER.size):
            contents = self.read(slot, _POINTER.size)
            if not any(contents):
                break
            (pointers[slot],) = _POINTER.unpack(contents)
        return pointers

    def find(self, pointers: dict[int, int], text: str) -> int:
        """Return the slot of the pointer to this string."""
        wanted = os.fsencode(text) + b"\0"
        for slot, pointer in pointers.items():
            if self.read(pointer, len(wanted)) == wanted:
                return slot
        raise OSError("its environment is not the one that it was given")

    def close(self) -> None:
        os.close(self._descriptor)
