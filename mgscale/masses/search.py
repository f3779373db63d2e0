"""Scoring candidates on Ray Tune."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from io import StringIO
from typing import Any
from unittest import mock

import numpy as np
import ray
from ray import tune
from threadpoolctl import threadpool_limits

from mgscale import progress
from mgscale.errors import MgscaleError
from mgscale.masses.scoring import Candidate, FoldedRows, fold_aucs

_RETRIES = 2
_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # Tune would answer Ctrl-C by returning the trials finished so far, as if they were all.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "3600",
}


def search(
    candidates: Sequence[Candidate],
    problems: Sequence[Sequence[FoldedRows]],
    ridges: Sequence[float],
) -> np.ndarray:
    """Mean inner AUC [problems, candidates, ridges]. A problem is the inner folds of one training set. Needs Ray.

    There is one trial for each candidate. All problems share it, and none sees another's scores.
    """
    actors = min(len(candidates), int(ray.cluster_resources()["CPU"]))
    # The widest go first, so that no actor is left working alone at the end.
    order = sorted(range(len(candidates)), key=lambda index: -sum(candidates[index].widths))
    environment = _TUNE_ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(actors)}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, environment),
        progress.bar("Search", len(candidates)) as advance,
        redirect_stdout(StringIO()),  # Tune prints a banner even when told to be silent
    ):
        results = tune.Tuner(
            # `with_parameters` puts its arguments into the object store once, and actors map them without a copy.
            tune.with_parameters(_Trial, candidates=candidates, problems=problems, ridges=np.array(ridges, float)),
            param_space={"candidate": tune.grid_search(order)},
            tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=actors),
            run_config=tune.RunConfig(
                storage_path=folder,
                verbose=0,
                callbacks=[_Progress(advance)],
                failure_config=tune.FailureConfig(max_failures=_RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
        if results.errors:
            raise MgscaleError(f"The search failed. Repeat the command to resume it. {results.errors[0]}")
        scores = {result.config["candidate"]: result.metrics["aucs"] for result in results}
    return np.stack([scores[index] for index in range(len(candidates))], axis=1)


class _Trial(tune.Trainable):
    def setup(
        self,
        config: dict[str, Any],
        candidates: Sequence[Candidate],
        problems: Sequence[Sequence[FoldedRows]],
        ridges: np.ndarray,
    ) -> None:
        self.candidates, self.problems, self.ridges = candidates, problems, ridges
        threadpool_limits(1)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        candidate = self.candidates[self.config["candidate"]]
        folds = ([fold_aucs(candidate, rows, self.ridges) for rows in problem] for problem in self.problems)
        return {"aucs": [np.vstack(aucs).mean(axis=0).tolist() for aucs in folds], "done": True}


class _Progress(tune.Callback):
    def __init__(self, advance: Callable[[], None]) -> None:
        self.advance = advance

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks, and a progress bar holds a lock."""
        return {}

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        self.advance()
