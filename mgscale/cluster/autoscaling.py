"""What a cluster can grow to, which only its autoscaler's file says."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml
from ray._common.constants import HEAD_NODE_RESOURCE_NAME

Resources = dict[str, float]


def cluster_file() -> dict[str, Any]:
    """The file that the head was started with, as `ray up` completed it. Empty for a cluster without one."""
    return _cluster_file(ray._private.worker.global_worker.node.session_name)


@cache
def _cluster_file(session: str) -> dict[str, Any]:
    return ray.get(
        ray.remote(_read_on_head).options(num_cpus=0, resources={HEAD_NODE_RESOURCE_NAME: 0.001}).remote(session)
    )


def _read_on_head(session: str) -> dict[str, Any]:
    # Ray tells nobody but the autoscaler, on its command line, where the file is.
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.split("=", 1) for word in process.info["cmdline"] or [] if "=" in word)
        if "--autoscaling-config" in options and session in options.get("--logs-dir", ""):
            with suppress(OSError, psutil.Error):
                file = Path(process.cwd(), Path(options["--autoscaling-config"]).expanduser())
                return yaml.safe_load(file.read_text())
    return {}


def possible_nodes(config: dict[str, Any]) -> list[Resources]:
    """The head and the largest set of workers that may be up at once. Empty if the file does not state their sizes."""
    kinds = config.get("available_node_types", {})
    if not kinds or not all("CPU" in kind.get("resources", {}) for kind in kinds.values()):
        return []
    most = config["max_workers"]
    workers = [
        kind["resources"]
        for name, kind in kinds.items()
        for _ in range(kind.get("max_workers", 0 if name == config["head_node_type"] else most))
    ]
    workers.sort(key=lambda resources: (resources.get("GPU", 0), resources["CPU"]), reverse=True)
    return [kinds[config["head_node_type"]]["resources"], *workers[:most]]


def promised_nodes(config: dict[str, Any]) -> int:
    """How many nodes come up unasked."""
    return 1 + sum(kind.get("min_workers", 0) for kind in config.get("available_node_types", {}).values())
