"""Ray's own autoscaler, whose nodes are processes, inside namespaces with their own network and processes."""

import json
import os
import secrets
import subprocess
import sys

import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from mgscale.datasets.synthetic import write_collection

NO_COMMANDS = ["initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
CLUSTER = {
    "cluster_name": "test",
    "max_workers": 2,
    "upscaling_speed": 1.0,
    "idle_timeout_minutes": 10,
    "provider": {
        "type": "fake_multinode",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": {"CPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 2},
    },
    "auth": {},
    "docker": {},
    "file_mounts": {},
    "cluster_synced_files": [],
} | {f"{name}_commands": [] for name in NO_COMMANDS}
SCRIPT = """
ip link set lo up
ray start --head --num-cpus=0 --include-dashboard=false --autoscaling-config="$PWD/cluster.json" >&2 || exit
mgscale run data --config short.toml --address auto --out many --workers 9 >&2; echo $?
mgscale run data --config short.toml --address auto --out run >&2; echo $?
python -c 'import ray; ray.init("auto"); print(ray.cluster_resources()["CPU"])'
"""


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root and iproute2")
def test_a_head_without_workers_scales_up_for_a_run(weights, tmp_path):
    write_collection(tmp_path / "data" / "manifest.csv", patients=10, spacing_mm=0.5)
    (tmp_path / "short.toml").write_text('preset = "fast"\n[train]\nepochs = 2\n')
    (tmp_path / "cluster.json").write_text(json.dumps(CLUSTER))
    environment = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    environment |= {"HOME": str(tmp_path), "HF_HUB_CACHE": HF_HUB_CACHE, "RAY_USAGE_STATS_ENABLED": "0"}
    environment |= {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "0", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    environment |= {"MGSCALE_WAIT_MINUTES": "1.5", "PATH": f"{sys.prefix}/bin:{environment['PATH']}"}
    environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    closed = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc", "sh", "-c", SCRIPT]
    done = subprocess.run(closed, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=280)
    assert done.stdout.split() == ["2", "0", "2.0"], done.stderr
    assert "can hold at most 8" in done.stderr
    assert (tmp_path / "run" / "report.html").is_file()
