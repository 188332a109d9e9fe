"""Numba's stored code is used again, but never after a file that it was made from has changed."""

import subprocess
import sys

CALLEE = """
from wayra.protocol.compiling import compiled

@compiled
def answer():
    return {answer}
"""
CALLER = """
import callee
from wayra.protocol.compiling import compiled

@compiled
def ask():
    return callee.answer()

print(ask(), sum(ask.stats.cache_hits.values()))
"""


def test_a_kernel_is_compiled_again_when_only_the_file_of_one_that_it_calls_changes(tmp_path):
    def answer_and_cache_hits():
        command = [sys.executable, "-B", tmp_path / "caller.py"]
        return subprocess.check_output(command, text=True).split()

    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "callee.py").write_text(CALLEE.format(answer=1))
    assert answer_and_cache_hits() == ["1", "0"]
    assert answer_and_cache_hits() == ["1", "1"]

    (tmp_path / "callee.py").write_text(CALLEE.format(answer=2))
    assert answer_and_cache_hits() == ["2", "0"]
