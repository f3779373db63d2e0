"""Epochs, early stopping, and the state from which they resume."""

import math
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Protocol

import torch
from torch import nn

from mgscale import stopping
from mgscale.errors import Diverged
from mgscale.files import stable_hash
from mgscale.heap import keep_freed_memory
from mgscale.ranks import gather
from mgscale.settings import TrainSettings
from mgscale.train.step import backward, replicated

State = dict[str, Any]
_STEPS_BETWEEN_STOPS = 4  # the ranks must agree to stop, which makes each wait for its device


class Batches(Protocol):
    steps: int  # in an epoch

    def __call__(self, steps: range) -> Iterator[Any]: ...


def fit(
    objective: nn.Module,
    batches: Batches,
    validate: Callable[[], float] | None,
    settings: TrainSettings,
    seed: int,
    state: State | None = None,
) -> Iterator[State]:
    """Train, yielding the state after each epoch. `objective` ends with its best epoch's weights.

    Asked to stop, it yields the state in the middle of the epoch, and then raises `Stopped`.
    A higher score from `validate` is better. Without it every epoch runs, and the last is kept.
    """
    keep_freed_memory()
    optimiser = torch.optim.AdamW(
        objective.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    history: list[dict[str, float]] = []
    best: dict[str, Any] = {}
    losses: list[torch.Tensor] = []  # of this epoch's steps so far
    if state:
        objective.load_state_dict(state["objective"])
        optimiser.load_state_dict(state["optimiser"])
        history, best, losses = state["history"], state["best"], state["losses"]
    model = replicated(objective)
    per_epoch = settings.steps_per_epoch or batches.steps

    def snapshot() -> State:
        parts = {"objective": objective.state_dict(), "optimiser": optimiser.state_dict()}
        return parts | {"history": history, "best": best, "losses": losses}

    while len(history) < settings.epochs and not (validate and _epochs_without_gain(history) >= settings.patience):
        started, steps = time.perf_counter(), range(len(history) * per_epoch, (len(history) + 1) * per_epoch)
        objective.train()
        for step, batch in islice(zip(steps, batches(steps), strict=True), len(losses), None):
            if step % _STEPS_BETWEEN_STOPS == 0 and any(gather(stopping.requested.is_set())):
                yield snapshot()
                raise stopping.Stopped
            optimiser.param_groups[0]["lr"] = learning_rate(settings, (step + 0.5) / (settings.epochs * per_epoch))
            losses.append(backward(model, batch, stable_hash(seed, step)))
            optimiser.step()
        loss, losses = torch.stack(losses).mean().item(), []
        objective.eval()
        if not math.isfinite(loss) or not math.isfinite(score := validate() if validate else 0.0):
            raise Diverged(
                f"The loss is not finite in epoch {len(history) + 1}, so no model was saved. "
                "Lower train.learning_rate in --config."
            )
        history.append({"loss": loss, "validation_score": score, "seconds": time.perf_counter() - started})
        if best_epoch(history) == len(history):
            best = {name: value.clone() for name, value in objective.state_dict().items()}
        yield snapshot()
    objective.load_state_dict(best)
    objective.eval()


def best_epoch(history: list[dict[str, float]]) -> int:
    """Counted from 1. Of equal scores the latest wins, since it has trained longest."""
    return max(((epoch["validation_score"], number) for number, epoch in enumerate(history, 1)), default=(0, 0))[1]


def _epochs_without_gain(history: list[dict[str, float]]) -> int:
    scores = [round(epoch["validation_score"], 3) for epoch in history]
    return len(scores) - 1 - scores.index(max(scores)) if scores else 0


def learning_rate(settings: TrainSettings, done: float) -> float:
    """The rate once the share `done` of all steps is taken. One cycle rises for a tenth, then falls as a cosine."""
    if settings.schedule == "constant":
        return settings.learning_rate
    return settings.learning_rate * min(10 * done, (1 + math.cos(math.pi * (done - 0.1) / 0.9)) / 2)
