"""Rerun the benchmarks, and rewrite the tables and the plot of docs/speed.md. All of them take about two hours.

Each one's results are kept in bench/results, with the machine and versions, so that some can be rerun alone.
"""

import argparse
import json
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from datetime import date
from importlib.metadata import version
from pathlib import Path

import matplotlib.pyplot as plt
import psutil
import torch
from harness import CORES

HERE = Path(__file__).parent
RESULTS, PAGE, PLOT = HERE / "results", HERE.parent / "docs/speed.md", HERE.parent / "docs/images/speed.png"


def machine() -> str:
    cpu = dict(re.findall(r"^(model name|cpu family)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    features = torch.backends.cpu.get_cpu_capability() + ", bfloat16" * torch.cpu._is_avx512_bf16_supported()
    versions = ", ".join(f"{name} {version(name).partition('+')[0]}" for name in ("torch", "ray", "numba"))
    return (
        f"{CORES} cores of {cpu['model name']} (family {cpu['cpu family']}, {features}), "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB; Python {platform.python_version()}, {versions}; {date.today()}"
    )


def record(name: str, rows: list[dict]) -> None:
    RESULTS.mkdir(exist_ok=True)
    lines = ",\n".join(map(json.dumps, rows))
    (RESULTS / f"{name}.json").write_text(f'{{"machine": {json.dumps(machine())}, "rows": [\n{lines}\n]}}\n')


def rerun(name: str, options: Sequence[object]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.json")
        subprocess.run([sys.executable, HERE / f"{name}.py", "--json", file, *map(str, options)], check=True)
        record(name, json.loads(file.read_text()))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    rule = "|" + "---|" * text_columns + "--:|" * (len(header) - text_columns)
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([first, rule, *rest])


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 20 else f"{value:.2g}" if value < 1 else f"{value:.1f}"


def ratio(row: dict) -> str:
    missed = f", under {row['target']:g}x" if row["target"] and row["ratio"] < row["target"] else ""
    return f"{row['ratio']:.2f}x{missed}" if row["ratio"] < 2 else f"{row['ratio']:.1f}x{missed}"


def beside_peers(rows: list[dict]) -> str:
    cells = ([r["case"], r["peer_name"], r["unit"], number(r["ours"]), number(r["peer"]), ratio(r)] for r in rows)
    return table(["Work", "Beside", "Unit", "Ours", "Theirs", "Ratio"], cells, 3)


def headline(rows: list[dict]) -> str:
    whole = rows[0]
    stages = [[f"`{name}`", number(s), f"{s / whole['ours']:.0%}"] for name, s in whole["stages"].items()]
    waves = [[f"{w['images']:,}", number(w["seconds"]), f"{w['peak_gb']:.2f}"] for w in whole["waves"]]
    parts = table(["Stage", "Seconds", "Share"], stages), table(["Images in a wave", "Seconds", "Peak GB"], waves, 0)
    return "\n\n".join([beside_peers(rows), *parts])


def commands(rows: list[dict]) -> str:
    cells: dict[str, list[str]] = {}
    for r in rows:
        own = cells.setdefault(r["command"], [f"`{r['command']}`", number(r["call"]) if r["call"] else ""])
        own.append(f"{number(r['ours'])} ({1 / r['ratio']:.1f}x)")
    sizes = [f"{images:,} images" for images in dict.fromkeys(r["images"] for r in rows)]
    rates = "{:.0f} GFLOP/s and {:.1f} GB/s".format(
        rows[0]["multiplications_a_second"] / 5e8, rows[0]["bytes_a_second"] / 1e9
    )
    header = ["Command", f"Function, {sizes[0]}", *sizes]
    return (
        table(header, (own + [""] * (len(header) - len(own)) for own in cells.values()))
        + f"\n\nThe rates were {rates}."
    )


def profiles(rows: list[dict]) -> str:
    cells: dict[str, list[str]] = {}
    for r in rows:
        largest = (f"{part} {share:.0%}" for part, share in r["shares"].items() if share >= 0.1)
        cells.setdefault(r["command"], [f"`{r['command']}`"]).append(", ".join(largest))
    sizes = [f"The {size} input" for size in dict.fromkeys(r["size"] for r in rows)]
    return table(["Command", *sizes], cells.values(), 1 + len(sizes))


def sampling(rows: list[dict]) -> str:
    cells: dict[tuple[str, ...], list[str]] = {}
    for r in sorted(rows, key=lambda r: r["case"].endswith("features")):
        graph, edges, _, work = r["case"].split(", ")
        cells.setdefault((work, graph, edges), []).append(f"{number(r['ours'])} ({ratio(r)})")
    seeds = dict.fromkeys(r["case"].split(", ")[2] for r in rows)
    sizes = [
        [*r["case"].split(", ")[:2], *(f"{n / 1e3:.0f}k, {e / 1e3:.0f}k" for n, e in r["nodes_and_edges"].values())]
        for r in rows
        if r["case"].endswith("1024 seeds, sampling")
    ]
    faster = ", ".join(sorted({r["peer_name"] for r in rows}))
    return (
        table(["Work", "Graph", "Edges", *seeds], ([*key, *own] for key, own in cells.items()), 3)
        + f"\n\nThe faster peer: {faster}. Nodes and edges for 1,024 seeds:\n\n"
        + table(["Graph", "Edges", "Ours", *rows[0]["peers"]], sizes, 2)
    )


def training(rows: list[dict]) -> str:
    quality = next(r["validation_average_precision"] for r in rows if "validation_average_precision" in r)
    exchanged = " and ".join(f"{r['MB_exchanged_a_step']:.0f} MB" for r in rows if "MB_exchanged_a_step" in r)
    return (
        f"{beside_peers(rows)}\n\nValidation average precision after the whole-patient epochs: {quality['ours']:.3f}, "
        f"and {quality['peer']:.3f} for PyG. Two and four ranks exchange {exchanged} in a step."
    )


TABLES = {
    "headline": headline,
    "commands": commands,
    "profiles": profiles,
    "ingest": beside_peers,
    "sampling": sampling,
    "training": training,
}


def rewritten(page: str) -> str:
    """Each benchmark's tables lie between two comments that name it."""
    for name, draw in TABLES.items():
        saved, mark = json.loads((RESULTS / f"{name}.json").read_text()), f"<!-- {name} -->"
        before, _, after = page.split(mark)
        page = f"{before}{mark}\n{draw(saved['rows'])}\n\n<sub>{saved['machine']}</sub>\n{mark}{after}"
    return page


def plot() -> None:
    rows = {name: json.loads((RESULTS / f"{name}.json").read_text())["rows"] for name in TABLES}
    groups = {
        "Sampling, beside pyg-lib": [r for r in rows["sampling"] if r["case"].endswith("sampling")],
        "The same with features": [r for r in rows["sampling"] if r["case"].endswith("features")],
        "Training, beside PyG": [r for r in rows["training"] if "PyG" in r["peer_name"]],
        "Ingest, beside a plain script": rows["ingest"][:1],
        "Encoder, beside compilers": [r for r in rows["ingest"] if r["case"].startswith("Encoder")],
    }
    axes = plt.figure(figsize=(6, 2.4), layout="constrained").add_subplot(xlabel="Times as fast; each dot is one case")
    for name, own in groups.items():
        axes.scatter([r["ratio"] for r in own], [name] * len(own), color="#0072b2", alpha=0.6)
    axes.axvline(1, color="grey", linestyle=":")
    axes.set_xlim(left=0)
    axes.invert_yaxis()
    plt.savefig(PLOT, dpi=130)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=TABLES, default=TABLES, help="with none, only the page is written")
    parser.add_argument("--data", type=Path, help="real mammograms, as the large input of the commands")
    parser.add_argument("--similar", type=Path, metavar="STORE", help="a real store with similar edges, to sample")
    parser.add_argument("--paper", type=Path, metavar="STORE", help="a real store of --preset paper, to train on")
    given = parser.parse_args()
    inputs = {"commands": ("--data", given.data), "sampling": ("--store", given.similar)}
    inputs |= {
        "profiles": inputs["commands"],
        "training": ("--store", given.paper),
        "ingest": ("--images", 36),
        "headline": ("--wave", 1000),
    }
    for benchmark in given.only:
        rerun(benchmark, inputs[benchmark] if inputs[benchmark][1] else [])
    PAGE.write_text(rewritten(PAGE.read_text()))
    plot()
