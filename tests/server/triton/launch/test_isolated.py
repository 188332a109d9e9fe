"""Tests of the child process that `wayra serve` builds its models in."""

import os
import signal
from contextlib import closing

import psutil
import pytest

from wayra import SetupError
from wayra.protocol.log import log
from wayra_server.triton.launch.isolated import Child
from wayra_server.triton.supervision.janitor import Janitor


@pytest.fixture
def child(tmp_path):
    with closing(Janitor(tmp_path / "wayra-isolated")) as janitor, closing(Child(janitor)) as child:
        yield child


def test_one_process_in_its_own_session_serves_until_it_is_closed(child):
    pid = child.run(os.getpid)
    assert child.run(os.getsid, 0) == pid != os.getpid()
    child.close()
    assert not psutil.pid_exists(pid)
    assert child.run(os.getpid) != pid


def test_its_log_and_its_errors_reach_the_parent(child, caplog, tmp_path):
    child.run(print, "this must not be taken for a reply")
    child.run(log.warning, "exported 100%")
    assert caplog.messages == ["exported 100%"]
    with pytest.raises(FileNotFoundError):
        child.run(os.stat, tmp_path / "absent")


@pytest.mark.parametrize(
    ("call", "message"),
    [((signal.raise_signal, signal.SIGKILL), "enough memory"), ((int, "no number"), "crashed")],
)
def test_a_kill_is_told_from_a_crash(child, call, message):
    with pytest.raises(SetupError, match=message):
        child.run(*call)
