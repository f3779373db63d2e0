"""The files in deploy/. deploy/rehearsal/run.sh starts a cluster from one of them."""

import runpy
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ray.autoscaler._private.util import prepare_config, validate_config

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def completed(name):
    """With Ray's defaults for whatever the file leaves out."""
    return prepare_config(yaml.safe_load((DEPLOY / name).read_text()))


@pytest.mark.parametrize("name", ["ray-cluster.yaml", "own-machines.yaml"])
def test_a_cluster_file_is_valid_and_installs_this_checkout(name):
    config = completed(name)
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())
    for role in ("head", "worker"):
        commands = " ".join(config[f"{role}_setup_commands"] + config[f"{role}_start_ray_commands"])
        assert "deploy/setup.sh" in commands
        assert "pip install" not in commands
        assert "0.0.0.0" not in commands


def test_ray_makes_no_security_group_for_the_cloud_file():
    kinds = completed("ray-cluster.yaml")["available_node_types"]
    assert all(kind["node_config"]["SecurityGroupIds"] for kind in kinds.values())
    assert kinds["gpu"]["min_workers"] == 0 < kinds["gpu"]["max_workers"]


def test_every_dependency_is_pinned_within_its_range():
    lines = (line for line in (DEPLOY / "constraints.txt").read_text().splitlines() if not line.startswith("#"))
    pinned = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"] + project["optional-dependencies"]["cluster"]):
        assert pinned[canonicalize_name(needed.name)] in needed.specifier


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "s3://bucket/my scans/list - 2.csv", "--out", "/shared/first run", "--preset", "fast"],
        ["predict", "/shared/my run", "/data/a b.dcm", "s3://bucket/c d.dcm", "--out=s3://bucket/e f"],
        ["run", "--seed", "1", "/data", "--out", "/run"],
    ],
)
def test_paths_with_spaces_survive_ray_submit(arguments):
    assert runpy.run_path(str(DEPLOY / "submit.py"))["rejoined"](" ".join(arguments).split()) == arguments


@pytest.mark.parametrize("script", ["setup.sh", "slurm.sbatch"])
def test_a_shell_script_parses(script):
    assert subprocess.run(["bash", "-n", DEPLOY / script], check=False).returncode == 0
