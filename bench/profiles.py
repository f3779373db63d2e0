"""Where each command's time goes, by py-spy's samples of the running Python threads in all its processes."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from commands import inputs, steps
from harness import arguments

import mgscale

# The innermost of our frames that matches one of these names the part. The first match counts.
PARTS = {
    "encoder": r"models/(encoder|resnet|winograd)|masses/backbones",
    "decoding and breast": r"datasets/|ingest/(breast|prepare|labels)|masses/crops",
    "mass search and classifiers": r"masses/(scoring|ridge|rounds|selection)",
    "Ray": r"cluster/|train/launch|ingest/pipeline|masses/search",
    "networks": r"models/(networks|inference|batch\.)|train/|masses/(head|training)",
    "metrics": r"evaluate/",
    "pictures and tables": r"report|predict/(o|tables|dicom)",
    "export": r"graphstore/export",
    "store and edges": r"graphstore/|ingest/",
}
_OWN_FILE = re.compile(rf"\({re.escape(str(Path(mgscale.__file__).parent))}/([^:)]+)")
_RECORD = [Path(sys.executable).with_name("py-spy"), "record", "-r", "25", "-f", "raw", "--nonblocking"]


def part_of(stack: str) -> str:
    if "_find_and_load" in stack:
        return "imports"
    own = _OWN_FILE.findall(stack)[::-1]
    named = (part for file in own for part, pattern in PARTS.items() if re.search(pattern, file))
    return next(named, "Ray" if "/ray/" in stack else "other")


def shares(words: list) -> dict[str, float]:
    """py-spy's own `--subprocesses` loses Ray's workers when they exec, so each process gets one of its own."""
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command, spies = psutil.Popen([sys.executable, "-m", "mgscale", *map(str, words)], **quiet), {}
        while command.poll() is None:
            with suppress(psutil.Error):
                for process in (command, *command.children(recursive=True)):
                    pid, line = str(process.pid), " ".join(process.cmdline())
                    if pid not in spies and "python" in process.exe() and "setup_worker" not in line:
                        options = ["--full-filenames", "-p", pid, "-o", Path(folder, pid)]
                        spies[pid] = subprocess.Popen([*_RECORD, *options], **quiet)
            time.sleep(0.15)
        if command.returncode:
            raise SystemExit(f"mgscale {words[0]} ended with status {command.returncode}.")
        for spy in spies.values():
            spy.wait()
        samples: Counter[str] = Counter()
        for file in Path(folder).iterdir():  # a stack that changed while it was read may hold any bytes
            for stack, count in re.findall(r"^(.*) (\d+)$", file.read_text("latin-1"), re.MULTILINE):
                samples[part_of(stack)] += int(count)
    return {part: round(count / samples.total(), 3) for part, count in samples.most_common()}


def cases(large: Path | None, folder: Path) -> Iterator[dict]:
    for size, data in inputs(large, folder).items():
        for name, (words, call) in steps(data, folder / size).items():
            if call:
                print(result := {"command": name, "size": size, "shares": shares(words)}, flush=True)
                yield result


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--data", type=Path, help="the large input: annotated images with masses")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        rows = list(cases(options.data, Path(temporary)))
    if options.json:
        options.json.write_text(json.dumps(rows, indent=2) + "\n")
