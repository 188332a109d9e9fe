"""What the `wayra` command leaves for the garbage collector when it ends."""

import gc
import sys
from types import ModuleType

import pytest

from wayra import __main__, cli


@pytest.mark.parametrize("has_kernel_language", [False, True])
def test_garbage_is_left_uncollected_unless_triton_would_report_it_as_leaks(
    monkeypatch, has_kernel_language
):
    calls = []
    monkeypatch.setattr(cli, "main", lambda _: 0)
    monkeypatch.setattr(gc, "freeze", lambda: calls.append("freeze"))
    monkeypatch.setattr(gc, "unfreeze", lambda: calls.append("unfreeze"))
    if has_kernel_language:
        monkeypatch.setitem(sys.modules, "triton", ModuleType("triton"))
    else:
        monkeypatch.delitem(sys.modules, "triton", raising=False)

    assert __main__.main() == 0
    assert calls[-1] == ("unfreeze" if has_kernel_language else "freeze")
