"""Making sure that every node sees the files and folders of a job."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mgscale.cluster import autoscaling
from mgscale.cluster.capacity import allocate, wait_for
from mgscale.errors import InputError
from mgscale.files import PARTIAL
from mgscale.locations import Where, is_url

_SAMPLED_PATHS = 64
_CLOUDS = {"aws", "gcp", "azure", "aliyun"}


def require_shared(paths: Iterable[Where]) -> None:
    """Refuse a local file or folder that some node does not see under the same path. URLs pass."""
    names = [str(path) for path in paths if not is_url(path)]
    local = [Path(name).resolve() for name in names[:2] + names[2 :: len(names) // _SAMPLED_PATHS + 1]]
    if not local:
        return
    config = autoscaling.cluster_file()
    if len(autoscaling.possible_nodes(config)) > 1:
        for path in local:
            # Network filesystems have no device number. This spares starting a machine only to ask it.
            if config["provider"]["type"] in _CLOUDS and path.is_dir() and os.major(path.stat().st_dev):
                raise _refusal(path, "the cluster's workers")
    wait_for(replace(allocate(None, per_cpu_node=1), workers=1))

    own = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] != own]
    with ExitStack() as stack:
        probes = [_probe(path, stack) for path in local]
        ask = ray.remote(_sizes).options
        places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in others)
        answers = ray.get([ask(num_cpus=0, scheduling_strategy=place).remote(probes) for place in places])
        expected = _sizes(probes)
    for node, sizes in zip(others, answers, strict=True):
        for path, here, there in zip(local, expected, sizes, strict=True):
            if here != there:
                raise _refusal(path, f"the node {node['NodeManagerAddress']}")


def _probe(path: Path, stack: ExitStack) -> Path:
    """In a folder, a new file: another node may well have a folder of its own by the same name."""
    with suppress(OSError):
        if path.is_dir():
            return Path(stack.enter_context(tempfile.NamedTemporaryFile(prefix=PARTIAL, dir=path)).name)
    return path


def _sizes(paths: list[Path]) -> list[tuple[bool, int]]:
    return [(path.exists(), path.stat().st_size if path.is_file() else 0) for path in paths]


def _refusal(path: Path, who: str) -> InputError:
    return InputError(
        f"{path} is on this machine, and {who} cannot see it. Name a URL such as s3://bucket/folder, "
        "or a folder that every node has mounted under the same path."
    )
