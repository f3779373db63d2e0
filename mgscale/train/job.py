"""From a store and a split to a trained model."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

import safetensors.numpy
import torch

from mgscale import __version__
from mgscale.files import written_locally
from mgscale.graphstore.store import Store
from mgscale.locations import Location
from mgscale.models.saved import Card, Epoch, Member, Model
from mgscale.ranks import rank_and_world
from mgscale.settings import Settings
from mgscale.train import tuning
from mgscale.train.feeds import Task
from mgscale.train.launch import launch
from mgscale.train.loop import State, best_epoch
from mgscale.train.roles import ROLES, assign_roles
from mgscale.train.worker import Checkpoint, pretrain_rank, train_rank

CHECKPOINTS = "checkpoints"


def train_model(
    store: Store,
    splits: Sequence[dict[str, str]],
    settings: Settings,
    folder: Location,
    workers: int | None,
    start: Model | None = None,
) -> Model:
    """A member for each of the `splits`. Needs Ray, and the store's edges.

    Checkpoints and TensorBoard curves go into `folder`. `start` is a model to adapt.
    """
    encoder_weights = safetensors.numpy.load_file(store.verified(store.contents.encoder))
    key, known = store.graph_key(settings.graph, splits[0]), start.card.classes if start else ()
    # Workers share out a batch's patients, or the shards from which it is sampled.
    useful = settings.train.batch_patients if settings.train.batches == "patients" else len(store.contents.shards)

    def train_member(number: int, split: dict[str, str]) -> tuple[Member, tuple[str, ...], list[dict[str, float]]]:
        task = Task(store, store.contents.graphs[key], split, assign_roles(store, split, settings), settings, known)

        def stage(name: str, function: Callable[..., Any], epochs: int, useful: int = useful) -> Any:
            name += f"-{number + 1}" if len(splits) > 1 else ""
            logged = partial(_with_curves, function, folder.resolve() / "tensorboard" / name)
            return launch(name.capitalize(), logged, folder / CHECKPOINTS / name, epochs, workers, useful)

        first, tuned = None, None
        if start:
            parent = start.members[number % len(start.members)]
            first, tuned = {k: v for k, v in parent.network.state_dict().items() if k != "class_bias"}, parent.tuned
        elif settings.pretrain.epochs:
            first = stage("pretrain", partial(pretrain_rank, task), settings.pretrain.epochs)
        network, classes, history = stage("train", partial(train_rank, task, first), settings.train.epochs)
        if tuning.can_tune(task):
            function = partial(tuning.tune_rank, task, tuned or encoder_weights, network, classes)
            tuned = stage("tune", function, min(tuning.EPOCHS, settings.tune.steps or tuning.EPOCHS), tuning.LANES)
        return Member(network, tuned), classes, history

    members, classes, (history, *_) = zip(*starmap(train_member, enumerate(splits)), strict=True)
    # A path to the weights may name a person or a machine, and the model holds the weights anyway.
    ingest = settings.ingest.model_copy(update={"weights": Path(settings.ingest.weights).name})
    card = Card(
        version=__version__,
        settings=settings.model_copy(update={"ingest": ingest}),
        grid=store.contents.grid,
        width=store.contents.width,
        graph=key,
        # One member that rules a class out rules it out for all.
        classes=tuple(name for name in classes[0] if all(name in own for own in classes)),
        patients={role: list(splits[0].values()).count(role) for role in ROLES},
        history=tuple(Epoch(**epoch) for epoch in history),
        best_epoch=best_epoch(history),
        tuned=tuple(member.tuned is not None for member in members),
    )
    return Model(card, members, encoder_weights)


def _with_curves(
    function: Callable[..., Any], curves: Location, device: torch.device, state: State | None, checkpoint: Checkpoint
) -> Any:
    """Rank 0 also writes each epoch's figures for TensorBoard."""
    if rank_and_world()[0]:
        return function(device, state, checkpoint)
    from tensorboardX import SummaryWriter

    with written_locally(curves) as (local, upload), SummaryWriter(str(local), flush_secs=5) as writer:

        def record(latest: State) -> None:
            for epoch in latest["history"][-1:]:
                for name, value in epoch.items():
                    writer.add_scalar(name, value, len(latest["history"]))
            writer.flush()
            upload()
            checkpoint(latest)

        return function(device, state, record)
