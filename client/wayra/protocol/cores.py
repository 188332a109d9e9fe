"""How many cores there are, by which the commands and the server size their processes."""

import math
import os
from pathlib import Path

_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def cores() -> int:
    """Those that this process may use, which in a container is fewer than the machine has."""
    if not hasattr(os, "sched_getaffinity"):  # macOS and Windows
        return os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0))
    quota, period = _QUOTA.read_text().split() if _QUOTA.exists() else ("max", "1")
    return allowed if quota == "max" else min(allowed, math.ceil(int(quota) / int(period)))
