import os

import pytest

from wayra.protocol import cores


@pytest.mark.parametrize(
    ("quota", "expected"), [("max 100000", 64), ("150000 100000", 2), ("9900000 100000", 64)]
)
def test_a_container_has_the_cores_of_its_quota(monkeypatch, tmp_path, quota, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(cores, "_QUOTA", tmp_path / "cpu.max")
    assert cores.cores() == 64
    (tmp_path / "cpu.max").write_text(quota)
    assert cores.cores() == expected
