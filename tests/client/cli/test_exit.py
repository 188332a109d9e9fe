"""What the `wayra` command leaves for the garbage collector when it ends."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, sys, types
from wayra import __main__, cli

class Garbage:
    def __del__(self, write=os.write):
        write(1, b"collected")

def command(_):
    sys.modules.update({name: types.ModuleType(name) for name in sys.argv[1:]})
    cli.garbage = Garbage()
    cli.garbage.cycle = cli.garbage

cli.main = command
__main__.main()
del cli.garbage
"""


@pytest.mark.parametrize(("modules", "printed"), [([], b""), (["triton"], b"collected")])
def test_garbage_is_collected_at_exit_only_if_triton_would_report_it_as_leaks(modules, printed):
    assert subprocess.check_output([sys.executable, "-c", PROGRAM, *modules]) == printed
