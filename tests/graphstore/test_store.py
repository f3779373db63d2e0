import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import zarr
from commands import damage, files_of, mgscale
from graphs import SAMPLED, all_features, edge_list
from synthetic_store import patient_views, write_store

from mgscale import api
from mgscale.graphstore import paging, partition
from mgscale.graphstore.sampler import fanout_table
from mgscale.graphstore.store import open_store, parts_of


@pytest.fixture
def copied(multigraph, tmp_path):
    return open_store(shutil.copytree(multigraph.root, tmp_path / "store"))


def test_zarr_itself_reads_the_features(multigraph):
    stored = zarr.open_array(multigraph.root / multigraph.contents.shards[0].features.path, mode="r")
    first = patient_views(0, 40, 32, 0)[0][2]
    assert (stored.metadata.zarr_format, stored.dtype) == (3, np.float16)
    np.testing.assert_array_equal(stored[: len(first)], first)


def test_a_missing_chunk_is_an_error_and_not_zeros(copied):
    (copied.root / copied.contents.shards[1].features.path / "c/0/0").unlink()
    with pytest.raises(api.MgscaleError, match="missing or damaged"):
        copied.features(1)


@pytest.mark.parametrize(("change", "message"), [({"format": 2}, "format 2"), ({"width": 7}, "damaged")])
def test_a_newer_or_edited_manifest_is_refused(copied, change, message):
    path = copied.root / "store.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(api.MgscaleError, match=message):
        open_store(copied.root)


def test_graph_adds_edges_once_and_touches_no_features(copied):
    for _ in range(2):
        assert mgscale("graph", copied.root).status == 0
    store = open_store(copied.root)
    old, new = store.contents.graphs.values()
    assert (old, store.contents.shards) == (copied.latest_graph(), copied.contents.shards)
    assert set(edge_list(store, new)["kind"]) == {"loop", "grid"}
    assert len(list((store.root / "edges").iterdir())) == len(old.edges) + len(new.edges)


@pytest.mark.parametrize("lost", ["edges", "index"])
def test_a_damaged_part_of_a_graph_is_built_again_and_no_other(copied, multigraph, lost):
    before = copied.latest_graph()
    broken = before.edges[2] if lost == "edges" else before.index
    damage(copied.root / broken.path)
    repaired = api.graph(copied.root, api.Settings(graph=before.settings, train=SAMPLED))
    assert set(parts_of(before)) - set(parts_of(repaired.latest_graph())) == {broken}
    assert not repaired.damaged(repaired.contents)
    expected = edge_list(multigraph)
    for name, column in edge_list(repaired).items():
        assert column.tolist() == (pytest.approx(expected[name]) if name == "weight" else expected[name].tolist())


def test_graph_building_resumes(copied, multigraph):
    settings = api.Settings(graph={"edges": ["grid", "similar"]}, train=SAMPLED)
    (copied.root / "edges").rename(copied.root / "aside")
    (copied.root / "edges").touch()  # so that it fails after the search
    with pytest.raises(FileExistsError):
        api.graph(copied.root, settings)
    (copied.root / "edges").unlink()
    (copied.root / "aside").rename(copied.root / "edges")
    searched = files_of(copied.root / "similar")
    # With the index's receipt and the shards' neighbours at hand, nothing needs the features again.
    shutil.rmtree(copied.root / "features")
    resumed = api.graph(copied.root, settings)
    assert files_of(copied.root / "similar") == searched
    own, expected = edge_list(resumed), edge_list(multigraph)
    np.testing.assert_array_equal(own["source"], expected["source"][expected["kind"] != "view"])
    assert not files_of(copied.root / "neighbours") | files_of(copied.root / "receipts")


def test_features_too_large_for_memory_are_mapped_from_a_file(multigraph, monkeypatch):
    monkeypatch.setattr(paging, "LARGEST_IN_MEMORY", 1000)
    roomy = partition.store_partition(multigraph, multigraph.latest_graph())
    own = replace(roomy, resident_bytes=1000)
    assert (roomy.paged, own.paged) == (False, True)
    ids = np.array([900, 3, 411], np.int32)
    assert isinstance(own.features.base, np.memmap)
    np.testing.assert_array_equal(own.fetch_features(ids), all_features(multigraph)[ids])
    np.testing.assert_equal(*(vars(either.sampler(fanout_table([2, 2, 2]))(ids, 7)) for either in (own, roomy)))


def test_a_sweep_removes_unfinished_parts_even_without_a_file_in_them(tmp_path):
    store = write_store(tmp_path, patients=4, shards=2, tiles=10, width=8)
    before = set(tmp_path.rglob("*"))
    (tmp_path / "breasts/.partial-0.zarr/0").mkdir(parents=True)
    (tmp_path / "nodes/.partial-1.parquet").touch()
    store.sweep()
    assert set(tmp_path.rglob("*")) == before
