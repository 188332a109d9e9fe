"""When several processes start together, only one of them compiles each kernel."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from wayra_core.engines.cuda.kernels import launching


def compile_in_three(build):
    """Each mode stands for a process: they share nothing but the cache's folder."""
    with ThreadPoolExecutor(3) as pool:
        modes = [launching._LockingCompileMode(pool) for _ in range(3)]
        futures = [mode.submit("a/key", build, lambda _: None) for mode in modes]
        return [future.result() for future in futures]


def test_one_compiles_while_the_others_wait(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "new"))
    cache = []

    def build():
        if not cache:
            time.sleep(0.2)
            cache.append("kernel")
        return cache[0]

    assert compile_in_three(build) == ["kernel"] * 3 and len(cache) == 1


def test_a_cache_that_cannot_be_written_is_still_read(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file/cache"))
    assert compile_in_three(lambda: "kernel") == ["kernel"] * 3


def test_the_compilers_own_error_is_raised(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with pytest.raises(FileNotFoundError):
        compile_in_three((tmp_path / "ptxas").read_bytes)
