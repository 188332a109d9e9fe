"""Tests of what the launcher and the `info` model see of a stage's process and heartbeat."""

import os
import shutil
import subprocess

import psutil
import pytest

from servers import wait_until
from wayra_server.triton.supervision import heartbeat, procfs


@pytest.fixture
def stage(tmp_path):
    """Run a process with a heartbeat file. Its name could be misread as a zombie's state."""
    program = shutil.copy(shutil.which("sleep"), tmp_path / "a) Z (b")
    with subprocess.Popen(["sleep", "60"], executable=program) as process:
        (tmp_path / f"nli_forward.{process.pid}.heartbeat").touch()
        yield process
        process.kill()


def test_a_stage_is_down_while_frozen_and_once_dead(tmp_path, stage):
    liveness = heartbeat.LivenessCheck(tmp_path)
    process = psutil.Process(stage.pid)
    assert liveness.find_down_stage() is None
    for change, new_status, expected in (
        (process.suspend, psutil.STATUS_STOPPED, "nli_forward"),
        (process.resume, psutil.STATUS_SLEEPING, None),
        (process.kill, psutil.STATUS_ZOMBIE, "nli_forward"),
    ):
        change()
        wait_until(lambda new_status=new_status: process.status() == new_status, 10)
        assert liveness.find_down_stage() == expected
        status = procfs.status_of(stage.pid)
        assert status.frozen == (new_status == psutil.STATUS_STOPPED)
        assert status.sleeping == (new_status == psutil.STATUS_SLEEPING)
        assert status.dead == (new_status == psutil.STATUS_ZOMBIE)
    stage.wait()
    assert liveness.find_down_stage() == "nli_forward"
    assert heartbeat.LivenessCheck(tmp_path).find_down_stage() == "nli_forward"
    assert procfs.status_of(stage.pid).dead


def test_cpu_time_agrees_with_psutil():
    def cpu_seconds():
        times = psutil.Process().cpu_times()
        return times.user + times.system

    before = cpu_seconds()
    measured = procfs.status_of(os.getpid()).cpu_seconds
    assert before - 1e-6 <= measured <= cpu_seconds() + 1e-6


def test_a_heartbeat_shows_what_its_stage_is_doing(tmp_path, monkeypatch):
    def state():
        (beat,) = heartbeat.read(tmp_path)
        assert (beat.stage, beat.pid) == ("nli_sliced", os.getpid())
        return beat.state

    monkeypatch.setenv(heartbeat.RUN_FOLDER_VARIABLE, str(tmp_path))
    stage = heartbeat.Heartbeat("nli_sliced")
    assert state() == heartbeat.State.IDLE
    stage.begin()
    with stage.waiting():
        assert state() == heartbeat.State.WAITING
    assert state() == heartbeat.State.WORKING
    stage.end()
    assert state() == heartbeat.State.IDLE
    heartbeat.reset(tmp_path)
    assert heartbeat.read(tmp_path) == []
