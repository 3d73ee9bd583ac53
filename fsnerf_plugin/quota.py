"""Reads the CPU quota of a container or a batch job, which the count of cores does not show."""

import math
from contextlib import suppress
from pathlib import Path


def cpu_quota(root: Path = Path("/")) -> float:
    """Return the cores' worth of time that Linux's control groups allow this process, or infinity."""
    mount, quotas = root / "sys/fs/cgroup", [math.inf]
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text(errors="replace").splitlines() if memberships.exists() else ():
        group = Path(line.split(":", 2)[-1].lstrip("/"))
        # A quota holds for all groups below its own. In a container, the top group is the container's.
        for folder in (group, *group.parents):
            version_2 = [mount / folder / "cpu.max"]
            version_1 = [mount / "cpu" / folder / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
            for files in (version_2, version_1):
                # No quota is written as "max" or -1.
                with suppress(OSError, ValueError):
                    allowed, period = map(int, " ".join(file.read_text() for file in files).split())
                    quotas += [allowed / period] * (allowed > 0)
    return min(quotas)


def threads_within(quota: float, threads: int) -> int:
    """Round down, since threads that outrun the quota are all put to sleep together."""
    return max(1, int(min(quota, threads)))
