"""Embedded Ray, watched during a whole two-worker run inside a network namespace that leads nowhere."""

import ipaddress
import os
import re
import shutil
import socket
import subprocess
import sys

import pytest

from mgscale.datasets.synthetic import write_collection

# The namespace gets an address and a default route, over a link that ends inside it, so Ray has something to choose.
CLOSED_NETWORK = (
    "ip link set lo up && ip link add inner type veth peer name outer && ip address add 192.0.2.2/24 dev inner && "
    'ip link set inner up && ip link set outer up && ip route add default via 192.0.2.1 && exec "$@"'
)


def can_make_namespaces():
    tools = all(map(shutil.which, ["unshare", "ip", "strace"]))
    return tools and subprocess.run(["unshare", "--net", "true"], capture_output=True, check=False).returncode == 0


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.skipif(not can_make_namespaces(), reason="needs root, iproute2 and strace")
def test_a_run_binds_and_connects_to_loopback_only(weights, tmp_path):
    write_collection(tmp_path / "data" / "manifest.csv", patients=10, spacing_mm=0.5)
    (tmp_path / "short.toml").write_text("[train]\nepochs = 2\n[tune]\nsteps = 1\n")
    run = [sys.executable, "-m", "mgscale", "run", "data", "--out", "run", "--workers", "2", "--config", "short.toml"]
    calls = "trace=bind,listen,connect,sendto,sendmsg,sendmmsg"
    traced = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-yy",
        "-s",
        "0",
        "-e",
        calls,
        "-e",
        "signal=none",
        "-o",
        "trace",
        *run,
    ]
    environment = {key: value for key, value in os.environ.items() if not re.match("RAY_|GLOO_|NCCL_|HF_HUB_OFF", key)}
    command = ["unshare", "--net", "sh", "-c", CLOSED_NETWORK, "sh", *traced]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert [line.split()[0] for line in done.stderr.splitlines() if "━" not in line and "/" not in line] == []

    trace = (tmp_path / "trace").read_text()
    listening = re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?([0-9a-f:.]+?)\]?:\d+\]>", trace)
    assert len(listening) == len(re.findall(r"listen\(\d+<TCP", trace)) > 10
    assert set(filter(lambda address: not is_loopback(address), listening)) == set()
    named = re.findall(r'(?:connect|send\w+)\(.*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace)
    assert len(named) > 10
    assert set(filter(lambda address: not is_loopback(address), named)) == set()


def test_the_private_ray_needs_a_token(private_ray):
    import ray

    environment = {key: value for key, value in os.environ.items() if not key.startswith("RAY_AUTH")}
    client = f"import ray; ray._raylet.GcsClient(address={ray.get_runtime_context().gcs_address!r}).get_all_node_info()"
    environment |= {"RAY_py_gcs_connect_timeout_s": "1", "RAY_gcs_server_request_timeout_seconds": "1"}
    done = subprocess.run([sys.executable, "-c", client], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert "uthentication" in done.stderr


def test_an_address_where_nothing_listens_is_refused(multigraph):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        command = ["graph", multigraph.root, "--address", f"127.0.0.1:{closed.getsockname()[1]}"]
        done = subprocess.run([sys.executable, "-m", "mgscale", *command], capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert done.stderr.startswith("Error: Cannot join a Ray cluster")
