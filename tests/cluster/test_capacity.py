import pytest

from mgscale import cluster, limits
from mgscale.cluster import Allocation
from mgscale.cluster.autoscaling import possible_nodes
from mgscale.cluster.capacity import share_out
from mgscale.errors import InputError, MgscaleError

HEAD, GPU_NODE = {"CPU": 8}, {"CPU": 10, "GPU": 4}


@pytest.mark.parametrize(
    ("nodes", "workers", "per_cpu_node", "expected"),
    [
        ([HEAD, GPU_NODE, GPU_NODE], None, 1, Allocation(8, 2, 1)),
        ([HEAD, GPU_NODE], 3, 1, Allocation(3, 2, 1)),
        ([{"CPU": 32}], None, 8, Allocation(8, 4, 0)),
        ([{"CPU": 32, "memory": 3.5e9}], None, 8, Allocation(3, 10, 0)),
        ([{"CPU": 2}], 3, 1, Allocation(3, 0.66, 0)),
        ([{"CPU": 2}, {"CPU": 16}, {"CPU": 16}, {"memory": 1e9}], None, 1, Allocation(3, 8, 0)),
    ],
)
def test_workers_share_out_the_nodes(nodes, workers, per_cpu_node, expected):
    assert share_out(nodes, workers, per_cpu_node) == expected


def test_no_more_workers_start_unasked_than_have_work():
    assert share_out([GPU_NODE] * 8, None, 1, useful=8).workers == 8
    assert share_out([GPU_NODE] * 8, 16, 1, useful=8).workers == 16


@pytest.mark.parametrize(("nodes", "most"), [([HEAD, GPU_NODE], 4), ([{"CPU": 2}], 8), ([HEAD | {"memory": 5e9}], 5)])
def test_more_workers_than_can_ever_fit_are_refused(nodes, most):
    assert share_out(nodes, most, 1).workers == most
    with pytest.raises(InputError, match=f"at most {most}"):
        share_out(nodes, most + 1, 1)


def test_a_cluster_grows_to_the_limits_of_each_kind_of_node_and_of_all():
    kinds = {"head": {"resources": HEAD}, "cpu": {"resources": {"CPU": 64}}}
    kinds["gpu"] = {"resources": GPU_NODE, "max_workers": 2}
    config = {"head_node_type": "head", "max_workers": 3, "available_node_types": kinds}
    assert possible_nodes(config) == [HEAD, GPU_NODE, GPU_NODE, {"CPU": 64}]


def test_resources_that_never_come_end_in_a_message(private_ray, monkeypatch):
    monkeypatch.setenv("MGSCALE_WAIT_MINUTES", "0.01")
    with pytest.raises(MgscaleError, match="still lacks room for 2 x 5000 CPU"):
        cluster.wait_for(Allocation(2, 5000, 0))


CGROUPS = {
    "version 1": (
        "4:memory:/job/step\n2:cpu,cpuacct:/job/step\n0::/\n",
        {
            "memory/job/memory.limit_in_bytes": "1000000",
            "memory/job/step/memory.limit_in_bytes": "9223372036854771712",
            "cpu,cpuacct/job/cpu.cfs_quota_us": "50000",
            "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            "cpu,cpuacct/job/step/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/job/step/cpu.cfs_period_us": "100000",
        },
    ),
    "version 2": (
        "0::/job/step\n",
        {
            "job/memory.max": "1000000",
            "job/step/memory.max": "max",
            "job/cpu.max": "max 100000",
            "job/step/cpu.max": "100000 100000",
        },
    ),
    "container": ("0::/\n", {"memory.max": "1000000", "cpu.max": "100000 100000"}),
}


@pytest.mark.parametrize("layout", CGROUPS)
def test_the_tightest_limit_above_the_process_counts(layout, tmp_path):
    membership, files = CGROUPS[layout]
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert limits.cores(tmp_path / "membership", tmp_path) == 1
    assert limits.memory_bytes(tmp_path / "membership", tmp_path) == 1_000_000
