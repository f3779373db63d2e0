"""The dRVFL search on Ray Tune against a plain NumPy loop and scikit-learn's GridSearchCV, on synthetic features.

All three score one grid of 192 settings on the same five folds, and the benchmark fails unless they agree.
Both peers use every core. Our time includes importing Tune, starting its actors and storing the features.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import harness
import numpy as np

from mgscale import cluster
from mgscale.masses.scoring import Candidate, fold_rows

FEATURES = {"fea24": slice(0, 24), "fea64": slice(24, 88), "fea88": slice(0, 88)}
WIDTHS = [(12, 12, 12), (24, 24, 24), (96, 48), (48, 96, 48, 24)]
ACTIVATIONS = ["relu", "sigmoid"]
RIDGES = [0.01, 0.1, 1.0, 10.0, 100.0, 1e3, 1e4, 1e5]
FOLDS, SEED = 5, 0
TARGET_ROWS, TARGET = 100_000, 10
TOLERANCE = 1e-6  # of AUC


def synthetic(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Correlated features, labels that depend on them in part linearly, and each row's fold."""
    rng = np.random.default_rng(SEED)
    causes = rng.standard_normal((rows, 12))
    x = causes @ rng.standard_normal((12, 88)) + rng.standard_normal((rows, 88))
    positive = causes[:, 0] + causes[:, 1] * causes[:, 2] + rng.standard_normal(rows) > 0
    return x / x.std(axis=0), positive, rng.permutation(rows) % FOLDS


def ours(x: np.ndarray, positive: np.ndarray, fold: np.ndarray) -> np.ndarray:
    from mgscale.masses.search import search

    candidates = [Candidate("drvfl", *setting, SEED) for setting in product(FEATURES, WIDTHS, ACTIVATIONS)]
    rows = fold_rows({name: x[:, columns] for name, columns in FEATURES.items()}, positive, fold)
    return search(candidates, [[rows]], RIDGES).ravel()


def numpy_loop(x: np.ndarray, positive: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Each setting is fitted on each fold, with no code of ours. The folds are cut out once."""
    functions = {"relu": lambda z: np.maximum(z, 0), "sigmoid": lambda z: 1 / (1 + np.exp(-z))}
    scores = np.zeros((len(FEATURES), len(WIDTHS) * len(ACTIVATIONS) * len(RIDGES)))
    for (number, columns), held_out in product(enumerate(FEATURES.values()), range(FOLDS)):
        train, test = x[fold != held_out, columns], x[fold == held_out, columns]
        target, truth = np.where(positive[fold != held_out], 1.0, -1.0), positive[fold == held_out]
        for setting, (widths, activation, ridge) in enumerate(product(WIDTHS, ACTIVATIONS, RIDGES)):
            rng, fitted, scored = np.random.RandomState(SEED), [train], [test]
            for width in widths:
                weight = rng.uniform(-1, 1, (fitted[-1].shape[1], width)) * np.sqrt(3 / fitted[-1].shape[1])
                fitted.append(functions[activation](fitted[-1] @ weight))
                scored.append(functions[activation](scored[-1] @ weight))
            design = np.hstack(fitted)
            design -= design.mean(axis=0)
            alpha = np.linalg.solve(design.T @ design + ridge * np.eye(design.shape[1]), design.T @ target)
            ranked = truth[np.argsort(np.hstack(scored) @ alpha)]
            scores[number, setting] += np.cumsum(~ranked)[ranked].mean() / (~ranked).sum() / FOLDS
    return scores.ravel()


def grid_search(x: np.ndarray, positive: np.ndarray, fold: np.ndarray) -> np.ndarray:
    from joblib.externals.loky import get_reusable_executor
    from sklearn.model_selection import GridSearchCV, PredefinedSplit

    from mgscale.masses.estimators import DeepRVFL

    grid = [{"widths": [w], "activation": [a], "ridge": RIDGES} for w, a in product(WIDTHS, ACTIVATIONS)]
    peer = GridSearchCV(
        DeepRVFL(random_state=SEED), grid, scoring="roc_auc", cv=PredefinedSplit(fold), n_jobs=-1, refit=False
    )
    fits = (peer.fit(np.ascontiguousarray(x[:, columns]), positive) for columns in FEATURES.values())
    scores = np.concatenate([fit.cv_results_["mean_test_score"] for fit in fits])
    get_reusable_executor().shutdown()
    return scores


def time_ours(rows: int, path: Path) -> None:
    """Cold counts Ray's import and start. Warm is a second search on that Ray, which starts actors of its own."""
    data, started = synthetic(rows), time.perf_counter()
    with cluster.session("local"):
        scores = ours(*data)
        cold = time.perf_counter() - started
        np.savez(path, scores=scores, cold=cold, warm=harness.seconds(lambda: ours(*data)))


def measure(rows: int) -> Iterator[dict]:
    with tempfile.TemporaryDirectory() as folder:
        # A new process, in which nothing of Ray is loaded yet.
        path = Path(folder, "ours.npz")
        subprocess.run([sys.executable, __file__, "--rows", str(rows), "--ours-only", path], check=True)
        result = dict(np.load(path))
    data, peers, difference = synthetic(rows), {}, 0.0
    for name, peer in {"NumPy loop": numpy_loop, "GridSearchCV": grid_search}.items():
        started, scores = time.perf_counter(), peer(*data)
        peers[name] = time.perf_counter() - started
        difference = max(difference, float(np.abs(scores - result["scores"]).max()))
        if not difference <= TOLERANCE:
            sys.exit(f"The scores of {name} differ from ours by {difference:.2g}.")
    faster = min(peers, key=peers.__getitem__)
    for state in ("warm", "cold"):
        case, target = f"search, {rows:,} rows, Ray {state}", TARGET if rows == TARGET_ROWS else None
        details = {"peers": peers, "settings": len(result["scores"]), "largest_difference": difference}
        yield harness.row(case, float(result[state]), peers[faster], faster, "s", target, **details)


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[3_500, TARGET_ROWS])
    parser.add_argument("--ours-only", type=Path, metavar="FILE.npz", help="save our scores and times, and run no peer")
    options = parser.parse_args()
    if options.ours_only:
        time_ours(options.rows[0], options.ours_only)
    else:
        harness.save((row for rows in options.rows for row in measure(rows)), options.json)
