import resource
from pathlib import Path

import faiss
import numpy as np
import psutil
import pytest
from graphs import all_features, edge_list, node_images
from sklearn.metrics.pairwise import cosine_similarity
from synthetic_store import patient_views

from mgscale.graphstore import similar
from mgscale.graphstore.store import Store


def test_similar_edges_come_from_the_nearest_tiles_of_other_training_patients(multigraph):
    edges, graph = edge_list(multigraph), multigraph.latest_graph()
    patient = np.array([image.patient for image in node_images(multigraph)])
    sends = np.array([graph.split[name] == "train" for name in patient])
    assert 0 < sends.mean() < 1
    cosine = np.where(sends & (patient[:, None] != patient), cosine_similarity(all_features(multigraph)), -1)
    found = edges["source"][edges["kind"] == "similar"].reshape(len(patient), 4)
    np.testing.assert_allclose(np.take_along_axis(cosine, found, 1), -np.sort(-cosine)[:, :4], atol=1e-6)
    assert graph.recall == 1


def test_the_saved_approximate_index_has_the_recall_that_it_reported(tmp_path):
    shards = [np.concatenate([view[2] for view in patient_views(n, 250, 64, 0)]) for n in range(26)]
    features = similar.Features(shards)
    senders, patients = np.arange(features.starts[-1]), list(map(range, features.starts[:-1], features.starts[1:]))
    assert len(senders) > similar.MOST_EXACT
    index = similar.build_index(features, senders)
    reported = similar.calibrate(index, features, senders, patients, 4)
    with pytest.raises(OSError, match="No space"):
        similar.write_index(Path("/dev/full"), index)
    similar.write_index(tmp_path / "index", index)
    index = faiss.read_index(str(tmp_path / "index"))
    found = similar.nearest(index, features, np.vstack(shards[:2]), patients[:2], 4).source
    found, second = np.split(found, [len(shards[0])])
    assert not np.isin(second, patients[1]).any()
    cosine = cosine_similarity(shards[0].astype(float), np.concatenate(shards[1:]).astype(float))
    exact = np.argsort(-cosine)[:, :4] + len(shards[0])
    true_recall = np.mean([np.isin(row, truth).mean() for row, truth in zip(found, exact, strict=True)])
    assert found.min() >= len(shards[0])
    assert true_recall > 0.9
    assert reported == pytest.approx(true_recall, abs=0.05)


def test_more_shards_are_mapped_than_files_may_be_open_at_first(multigraph):
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 20, limit[1]))
    try:
        many = multigraph.contents.model_copy(update={"shards": multigraph.contents.shards * 15})
        assert len(similar.Features.of(Store(multigraph.root, many)).shards) == 60
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limit)


def test_a_lone_training_patient_gets_no_similar_edges():
    features = similar.Features([patient_views(0, 20, 8, 0)[0][2]])
    own = range(features.starts[-1])
    table = similar.nearest(similar.build_index(features, np.array(own)), features, features.shards[0], [own], 4)
    assert (table.source == -1).all()
    assert not table.cosine.any()
