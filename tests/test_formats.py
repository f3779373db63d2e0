"""A store and a model of format 1, as they were once written, still open whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import mgscale
from graphs import edge_list

from mgscale.graphstore.parts import read_breast
from mgscale.graphstore.similar import open_search
from mgscale.graphstore.store import open_store
from mgscale.models.saved import load_model
from mgscale.predict.stored import read_store

FORMAT_1 = Path(__file__).parent / "fixtures" / "format-1"


def test_every_kind_of_part_of_the_store_is_read():
    store = open_store(FORMAT_1 / "store")
    graph, tile_px = store.latest_graph(), store.contents.grid.tile_px
    assert not store.damaged(store.contents)
    assert (len(store.images), len(store.patient_ids)) == (8, 4)
    assert set(edge_list(store)["kind"]) == {"loop", "grid", "view", "similar"}
    for number, shard in enumerate(store.contents.shards):
        tiles, (starts, cells) = store.read_shard(number, graph), store.nodes(number)
        assert tiles.features.shape == (shard.tiles, 8)
        assert tiles.label.max() > 1  # each patient has a lesion
        picture = read_breast(store.verified(shard.breasts), 0)
        assert (
            picture.reshape(-1, tile_px, picture.shape[1] // tile_px, tile_px).any((1, 3))[*cells[: starts[1]].T].all()
        )
    assert (
        open_search(store, graph.index)(store.features(0), [store.patient_ids["synthetic-000"]], 2).source >= 0
    ).all()


def test_the_model_gives_the_probabilities_that_it_gave():
    model = load_model(FORMAT_1 / "model")
    assert model.encoder_weights["0.weight"].shape == (2, 1, 3, 3)
    expected = json.loads((FORMAT_1 / "probabilities.json").read_text())
    np.testing.assert_allclose(read_store(model, open_store(FORMAT_1 / "store"), []), expected, atol=2e-3)


@pytest.mark.parametrize("kind", ["store", "model"])
def test_a_newer_format_is_refused_by_name(kind, tmp_path):
    folder = shutil.copytree(FORMAT_1 / kind, tmp_path / kind)
    card = folder / f"{kind}.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"format": 2, "unheard_of": True}))
    use = ["graph", folder] if kind == "store" else ["predict", folder, "any.dcm", "--out", tmp_path / "out"]
    for command in (use, ["doctor", folder]):
        outcome = mgscale(*command)
        assert outcome.status
        assert f"has {kind} format 2; this mgscale reads up to 1" in outcome.out + outcome.err
