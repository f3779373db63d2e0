"""What the benchmarks share: their command line, and the rows that they print and save."""

import argparse
import itertools
import json
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CORES = len(os.sched_getaffinity(0))
PEERS = Path(os.environ.get("MGSCALE_PEERS", Path(__file__).with_name(".peers")))


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to save the results")
    return parser


def row(
    case: str, ours: float, peer: float, peer_name: str, unit: str, target: float | None, **details: object
) -> dict:
    """A unit that ends in `/s` is a rate. Any other is a cost, such as seconds, and `peer` may be a budget."""
    ratio = ours / peer if unit.endswith("/s") else peer / ours
    fields = {"case": case, "ours": ours, "peer": peer, "peer_name": peer_name, "unit": unit}
    return fields | {"ratio": ratio, "target": target} | details


def save(rows: Iterable[dict], path: Path | None) -> None:
    """Print each row as it comes, and keep the file up to date."""
    done = []
    for result in rows:
        done.append(result)
        print("{case}: {ours:.4g} {unit}; {peer_name} {peer:.4g}; {ratio:.2f}x, target {target}".format(**result))
        if path:
            path.write_text(json.dumps(done, indent=2) + "\n")


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def rate(work: Callable[[int], object], threads: int, least_s: float) -> float:
    """Calls of `work(number)` a second, from so many threads, each of which has made one call already."""
    numbers, ready = itertools.count(), threading.Barrier(threads)

    def own_rate(_: int) -> float:
        work(next(numbers))
        ready.wait()
        started, calls = time.perf_counter(), 0
        while time.perf_counter() - started < least_s:
            work(next(numbers))
            calls += 1
        return calls / (time.perf_counter() - started)

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(own_rate, range(threads)))


def ask_peer(name: str, script: str, *options: object) -> Any:
    """Run a script in a peer's own environment, and read the JSON on its last line."""
    python = PEERS / name / "bin" / "python"
    if not python.exists():
        raise SystemExit(f"{python} is missing. Run bench/install_peers.sh first.")
    command = [python, Path(__file__).with_name(script), *map(str, options)]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=os.environ | {"PYTHONPATH": ""})
    return json.loads(done.stdout.splitlines()[-1])
