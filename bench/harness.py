"""What the benchmarks share: their command line, and the rows that they print and save."""

import argparse
import json
import time
from collections.abc import Callable, Iterable
from pathlib import Path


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
