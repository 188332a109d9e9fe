"""Counting the CPU cores, by which the commands and the server size their processes and threads."""

import math
import os
from pathlib import Path

_QUOTA = Path("/sys/fs/cgroup/cpu.max")
"""A container's CPU limit: the microseconds that it may use (or "max"), and per how many."""


def cores() -> int:
    """Count the cores that this process may use, which in a container are fewer than there are."""
    if not hasattr(os, "sched_getaffinity"):  # macOS and Windows
        return os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0))
    if not _QUOTA.exists():
        return allowed
    quota, period = _QUOTA.read_text().split()
    if quota == "max":
        return allowed
    return min(allowed, math.ceil(int(quota) / int(period)))
