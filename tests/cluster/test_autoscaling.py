"""Ray's own autoscaler, whose nodes are processes, inside namespaces with their own network and processes."""

import os
import subprocess
import sys

import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from mgscale.datasets.synthetic import write_collection

SCRIPT = """
import subprocess, sys
import ray
from ray.cluster_utils import AutoscalingCluster

worker = {"resources": {"CPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 2}
AutoscalingCluster({"CPU": 0}, {"worker": worker}, idle_timeout_minutes=10).start()
run = [sys.executable, "-m", "mgscale", "run", "data", "--config", "short.toml", "--address", "auto"]
statuses = [subprocess.call([*run, *more]) for more in (["--out", "many", "--workers", "9"], ["--out", "run"])]
ray.init("auto")
print("statuses", *statuses, "cores", ray.cluster_resources()["CPU"])
"""


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root and iproute2")
def test_a_head_without_workers_scales_up_for_a_run(weights, tmp_path):
    write_collection(tmp_path / "data" / "manifest.csv", patients=10, spacing_mm=0.5)
    (tmp_path / "short.toml").write_text('preset = "fast"\n[train]\nepochs = 2\n')
    closed = [
        "unshare",
        "--net",
        "--pid",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-c",
        'ip link set lo up && "$@"',
        "sh",
    ]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    environment |= {"HOME": str(tmp_path), "HF_HUB_CACHE": HF_HUB_CACHE, "RAY_USAGE_STATS_ENABLED": "0"}
    environment["PATH"] = f"{sys.prefix}/bin:{environment['PATH']}"
    done = subprocess.run(
        [*closed, sys.executable, "-c", SCRIPT],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert "statuses 2 0 cores 2.0" in done.stdout, done.stderr
    assert "can hold at most 8" in done.stderr
    assert (tmp_path / "run" / "report.html").is_file()
