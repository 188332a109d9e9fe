"""What the `info` model sees of the other stages."""

import shutil
import subprocess

import psutil
import pytest

from servers import wait_until
from wayra_server.triton.supervision import heartbeat


@pytest.fixture
def stage(tmp_path):
    """Its name holds what would pass for a state."""
    program = shutil.copy(shutil.which("sleep"), tmp_path / "a) Z (b")
    with subprocess.Popen(["sleep", "60"], executable=program) as process:
        (tmp_path / f"nli_forward.{process.pid}.pulse").touch()
        yield process
        process.kill()


def test_a_stage_is_absent_while_frozen_and_once_dead(tmp_path, stage):
    roll, process = heartbeat.LivenessCheck(tmp_path), psutil.Process(stage.pid)
    assert roll.absent() is None
    for change, status, expected in (
        (process.suspend, psutil.STATUS_STOPPED, "nli_forward"),
        (process.resume, psutil.STATUS_SLEEPING, None),
        (process.kill, psutil.STATUS_ZOMBIE, "nli_forward"),
    ):
        change()
        wait_until(lambda status=status: process.status() == status, 10)
        assert roll.absent() == expected
    stage.wait()
    assert roll.absent() == heartbeat.LivenessCheck(tmp_path).absent() == "nli_forward"
