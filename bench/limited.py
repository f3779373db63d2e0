"""Running a command on two cores under a memory limit, and watching what it takes."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    seconds: float
    peak_gb: float  # of all its processes together, without the pages of files, which the kernel can drop


def mgscale(*arguments: object, limit_gb: float | None = None) -> Cost:
    """The limit counts the pages of files too."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    with _limited(limit_gb) as prefix:
        started, peak = time.perf_counter(), 0
        command = psutil.Popen([*prefix, "taskset", "-c", cores, sys.executable, "-m", "mgscale", *map(str, arguments)])
        while command.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, _held_bytes([command, *command.children(recursive=True)]))
                command.wait(0.5)
        took = time.perf_counter() - started
    if command.returncode:
        raise SystemExit(f"mgscale {arguments[0]} ended with status {command.returncode}.")
    return Cost(took, peak / 1e9)


def evict(folder: Path) -> None:
    """So that its files are read from the disk, and count against the limit of whoever reads them."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fdatasync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _held_bytes(processes: list[psutil.Process]) -> int:
    own, shared = 0, 0
    for process in processes:
        with suppress(OSError):
            sizes = dict(re.findall(r"(Rss\w+):\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text()))
            own, shared = own + int(sizes.get("RssAnon", 0)), max(shared, int(sizes.get("RssShmem", 0)))
    return 1024 * (own + shared)


@contextmanager
def _limited(limit_gb: float | None) -> Iterator[list[str]]:
    """What to put before a command. Under cgroups 1 it needs root, and under cgroups 2 systemd."""
    own = re.search(r"^\d+:memory:/(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    if limit_gb is None:
        yield []
    elif own is None:
        user = ["--user"] if os.geteuid() else []
        yield ["systemd-run", *user, "--scope", "-p", f"MemoryMax={limit_gb * 1e9:.0f}", "-p", "MemorySwapMax=0"]
    else:
        group = Path("/sys/fs/cgroup/memory", own[1], f"mgscale-bench-{os.getpid()}")
        group.mkdir()
        try:
            (group / "memory.limit_in_bytes").write_text(f"{limit_gb * 1e9:.0f}")
            yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(group / "cgroup.procs")]
        finally:
            while (group / "cgroup.procs").read_text():
                time.sleep(0.2)
            group.rmdir()
