"""How many workers a cluster can hold, and waiting for them."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from mgscale import progress
from mgscale.cluster.private import is_private
from mgscale.errors import InputError, MgscaleError

Node = Mapping[str, float]  # its resources, by Ray's names

PATIENCE = "MGSCALE_WAIT_MINUTES"
_DEFAULT_PATIENCE_MINUTES = 30
_QUIET_WAIT_S = 10
_WORKER_BYTES = 1e9  # for its own copy of torch, and a little to work in
_MOST_WORKERS_A_CORE = 4


@dataclass(frozen=True)
class Allocation:
    """How many workers to start and what each gets."""

    workers: int
    cpus: float
    gpus: int

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})


def allocate(workers: int | None, per_cpu_node: int, useful: int | None = None) -> Allocation:
    """`share_out`, on all the nodes that the cluster can scale to."""
    return share_out(_nodes(), workers, per_cpu_node, useful)


def share_out(nodes: Sequence[Node], workers: int | None, per_cpu_node: int, useful: int | None = None) -> Allocation:
    """One worker a GPU. Without GPUs, `per_cpu_node` workers share each node's cores.

    More than `useful` workers are started only if `workers` asks for them.
    """
    nodes = [node for node in nodes if node.get("CPU")]
    if not nodes:
        raise InputError("The Ray cluster has no node with CPUs.")
    if gpus := int(sum(node.get("GPU", 0) for node in nodes)):
        if workers and workers > gpus:
            raise InputError(f"--workers is {workers}, but each needs a GPU, and Ray can have at most {gpus}.")
        cpus = min(node["CPU"] / node["GPU"] for node in nodes if node.get("GPU"))
        return Allocation(workers or min(gpus, useful or gpus), _reservable(cpus), 1)

    room = [_room(node) for node in nodes]
    if workers and workers > sum(room):
        raise InputError(f"--workers is {workers}, but Ray's cores and memory can hold at most {sum(room)}.")
    if not workers:
        workers = sum(min(per_cpu_node, math.ceil(node["CPU"]), most) for node, most in zip(nodes, room, strict=True))
        workers = min(workers, useful or workers)
    # The largest equal share at which they all fit.
    shares = [node["CPU"] / count for node, most in zip(nodes, room, strict=True) for count in range(1, most + 1)]
    return Allocation(workers, _reservable(sorted(shares)[-workers]), 0)


def wait_for(allocation: Allocation) -> None:
    """Ask for the workers' resources, and return once Ray has them free. Left to itself it would wait for ever."""
    from ray.util import placement_group, remove_placement_group

    group = placement_group([allocation.resources] * allocation.workers)
    each = " and ".join(f"{amount:g} {name}" for name, amount in allocation.resources.items())
    try:
        _wait(lambda: group.wait(1), f"room for {allocation.workers} x {each}")
    finally:
        remove_placement_group(group)


def patience_s() -> float:
    try:
        return 60 * float(os.environ.get(PATIENCE, _DEFAULT_PATIENCE_MINUTES))
    except ValueError:
        raise InputError(f"{PATIENCE} must be a number of minutes.") from None


def _nodes() -> Sequence[Node]:
    import ray

    from mgscale.cluster import autoscaling

    def alive() -> list[Node]:
        return [node["Resources"] for node in ray.nodes() if node["Alive"]]

    if is_private():
        return alive()
    config = autoscaling.cluster_file()
    if possible := autoscaling.possible_nodes(config):
        return possible
    # One's own machines tell their sizes by joining, which they do some time after `ray up` has returned.
    promised = autoscaling.promised_nodes(config)
    _wait(lambda: len(alive()) >= promised, f"all {promised} of its nodes")
    return alive()


def _wait(ready: Callable[[], bool], what: str) -> None:
    started, patience, told = time.monotonic(), patience_s(), False
    while not ready():
        waited = time.monotonic() - started
        if waited > patience:
            raise MgscaleError(
                f"After {patience / 60:g} minutes the cluster still lacks {what}. `ray status` tells why. "
                f"Lower --workers, or set {PATIENCE} to wait longer, and repeat the command."
            )
        if waited > _QUIET_WAIT_S and not told:
            progress.say(f"Waiting up to {patience / 60:g} minutes for the cluster to have {what}.")
            told = True
        time.sleep(0.2)


def _room(node: Node) -> int:
    return max(1, int(min(_MOST_WORKERS_A_CORE * node["CPU"], node.get("memory", math.inf) / _WORKER_BYTES)))


def _reservable(cpus: float) -> float:
    """Ray takes whole numbers above one, and fractions below it."""
    return math.floor(cpus) or math.floor(cpus * 100) / 100
