"""Ray's real autoscaler, with its provider of pretended nodes, whose GPUs are only numbers."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

# Its own processes too, since the cluster is ended by `ray stop`.
CLOSED = ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
CLOSED += ["sh", "-c", 'ip link set lo up && "$@"', "sh"]
SCRIPT = """
import os, ray
from ray.cluster_utils import AutoscalingCluster
from mgscale import cluster
from mgscale.errors import InputError
from mgscale.ingest.pipeline import stream

gpu = {"resources": {"CPU": 2, "GPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 3}
AutoscalingCluster({"CPU": 1}, {"gpu": gpu}, autoscaler_v2=True).start()
with cluster.session("auto"):
    print("up:", ray.cluster_resources().get("GPU", 0))
    print("by default:", cluster.allocate(None, 1))
    try:
        cluster.allocate(4, 1)
    except InputError as error:
        print(error)
    encoder = lambda: lambda item: os.environ["CUDA_VISIBLE_DEVICES"]
    print("devices:", list(stream([1], int, encoder, cluster.allocate(1, 1))))
"""


@pytest.mark.faults
def test_counts_follow_from_what_the_cluster_can_scale_to():
    if not shutil.which("unshare") or subprocess.run([*CLOSED, "true"], check=False).returncode:
        pytest.skip("needs root and iproute2")
    # A private Ray that this process runs has left its own settings in the environment.
    own = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    own["PATH"] = f"{Path(sys.executable).parent}:{own['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        own |= {"RAY_TMPDIR": folder, "HOME": folder, "RAY_USAGE_STATS_ENABLED": "0"}
        done = subprocess.run(
            [*CLOSED, sys.executable, "-c", SCRIPT], env=own, capture_output=True, text=True, check=False
        )
    assert done.returncode == 0, done.stderr
    assert "up: 0\n" in done.stdout
    assert "by default: Allocation(workers=3, cpus=2, gpus=1)" in done.stdout
    assert "--workers is 4, but each needs a GPU, and Ray can have at most 3." in done.stdout
    assert "devices: ['0']" in done.stdout
