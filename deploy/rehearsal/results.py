"""The rehearsal's data and its verdict: `upload FOLDER URL`, or `compare RUN RUN`."""

import json
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

from mgscale.datasets.synthetic import write_collection
from mgscale.files import copy
from mgscale.graphstore.store import open_store
from mgscale.locations import locate

# Two ranks add their gradients in another order than one does.
WEIGHT_TOLERANCE, AUC_TOLERANCE = 1e-2, 1e-3


def upload(folder: str, url: str) -> None:
    write_collection(Path(folder, "manifest.csv"), patients=15, spacing_mm=0.5)
    target = locate(url)
    target.fs.call_s3("create_bucket", Bucket=target.drive)
    copy(Path(folder), target)


def read(run: str) -> tuple[np.ndarray, np.ndarray, float]:
    """The features, the network's weights and the tile AUC."""
    folder = locate(run)
    store = open_store(folder / "store")
    features = np.concatenate([store.features(shard) for shard in range(len(store.contents.shards))])
    weights = safetensors.numpy.load((folder / "model" / "network.safetensors").read_bytes())
    auc = json.loads((folder / "metrics.json").read_bytes())["tile"]["lesion"]["auc"]["value"]
    return features, np.concatenate([weights[name].ravel() for name in sorted(weights) if name.endswith("weight")]), auc


def compare(one: str, other: str) -> None:
    (features, weights, auc), (other_features, other_weights, other_auc) = read(one), read(other)
    apart = np.linalg.norm(weights - other_weights) / np.linalg.norm(weights)
    same = np.allclose(features, other_features, rtol=1e-3, atol=1e-4)  # a step of float16
    print(f"Features agree: {same}. Weights differ by {apart:.1e} of their norm. Tile AUC {auc:.4f}, {other_auc:.4f}.")
    if not same or apart > WEIGHT_TOLERANCE or abs(auc - other_auc) > AUC_TOLERANCE:
        raise SystemExit("The results disagree.")


if __name__ == "__main__":
    {"upload": upload, "compare": compare}[sys.argv[1]](*sys.argv[2:])
