"""The cores, memory and open files that this process may use.

Ray reads only the top of the cgroup tree, where a container has its limits. Slurm and systemd put theirs further down.
"""

import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP, _TREE = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_SPARE_FILES = 256


def cores(membership: Path = _MEMBERSHIP, tree: Path = _TREE) -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _groups("cpu", membership, tree):
        if quota := _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits)


def memory_bytes(membership: Path = _MEMBERSHIP, tree: Path = _TREE) -> int:
    limits = [psutil.virtual_memory().total]
    for group in _groups("memory", membership, tree):
        limits += _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes")
    return min(limits)


def allow_open_files(count: int) -> None:
    """Raise this process's own limit, as far as it may, to leave room for so many more."""
    own, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = psutil.Process().num_fds() + count + _SPARE_FILES
    if 0 <= own < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if most < 0 else min(wanted, most), most))


def _groups(controller: str, membership: Path, tree: Path) -> Iterator[Path]:
    """The folders of this process's group and of those above it, in either version of cgroups."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(path.lstrip("/"))
            yield from (tree / controllers / group for group in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """Empty where the files are missing, or say that there is no limit."""
    with suppress(OSError):
        words = [word for file in files for word in file.read_text().split()]
        if all(word.isdigit() for word in words):
            return list(map(int, words))
    return []
