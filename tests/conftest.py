"""Shared fixtures. Ray starts once, and one small synthetic run serves every test that needs a model."""

import os
from pathlib import Path

import hypothesis
import pytest
from graphs import SAMPLED
from synthetic_store import write_store

from mgscale import api, cluster
from mgscale.datasets.synthetic import write_collection
from mgscale.models.weights import fetch_weights

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def weights():
    return fetch_weights(api.Settings().ingest.weights)


@pytest.fixture(scope="session")
def private_ray():
    with cluster.session("local"):
        yield


@pytest.fixture(scope="session")
def collection(tmp_path_factory):
    """The manifest of 40 synthetic patients."""
    manifest = tmp_path_factory.mktemp("collection") / "manifest.csv"
    write_collection(manifest, patients=40, spacing_mm=0.25)
    return manifest


@pytest.fixture(scope="session")
def finished_run(private_ray, collection, tmp_path_factory):
    """A run on `collection`. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("finished") / "run"
    api.run(collection, folder, api.Settings(preset="fast"))
    return folder


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MGSCALE_REAL_DATA"):
        pytest.skip("MGSCALE_REAL_DATA is not set")
    return Path(os.environ["MGSCALE_REAL_DATA"]).resolve()


@pytest.fixture(scope="session")
def multigraph(private_ray, tmp_path_factory):
    """A small store of made-up features with all kinds of edges. Copy it before changing it."""
    store = write_store(tmp_path_factory.mktemp("multigraph"), patients=14, shards=4, tiles=40, width=32)
    return api.graph(store.root, api.Settings(graph={"edges": ["grid", "view", "similar"]}, train=SAMPLED))
