"""From a store and a split to a trained model."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.numpy
import torch

from mgscale import __version__
from mgscale.files import written_locally
from mgscale.graphstore.store import Store
from mgscale.locations import Location
from mgscale.models.saved import Card, Epoch, Model
from mgscale.ranks import rank_and_world
from mgscale.settings import Settings
from mgscale.train.feeds import Task
from mgscale.train.launch import launch
from mgscale.train.loop import State, best_epoch
from mgscale.train.roles import ROLES, assign_roles
from mgscale.train.worker import Checkpoint, pretrain_rank, train_rank

CHECKPOINTS = "checkpoints"


def train_model(
    store: Store, split: dict[str, str], settings: Settings, folder: Location, workers: int | None
) -> Model:
    """Needs Ray, and the store's edges. Checkpoints and TensorBoard curves go into `folder`."""
    encoder_weights = safetensors.numpy.load_file(store.verified(store.contents.encoder))
    key = store.graph_key(settings.graph, split)
    task = Task(store, store.contents.graphs[key], split, assign_roles(store, split, settings), settings)
    # Workers share out a batch's patients, or the shards from which it is sampled.
    useful = settings.train.batch_patients if settings.train.batches == "patients" else len(store.contents.shards)

    def stage(name: str, function: Callable[..., Any], epochs: int) -> Any:
        logged = partial(_with_curves, function, folder.resolve() / "tensorboard" / name)
        return launch(name.capitalize(), logged, folder / CHECKPOINTS / name, epochs, workers, useful)

    epochs = settings.pretrain.epochs
    pretrained = stage("pretrain", partial(pretrain_rank, task), epochs) if epochs else None
    network, classes, history = stage("train", partial(train_rank, task, pretrained), settings.train.epochs)
    # A path to the weights may name a person or a machine, and the model holds the weights anyway.
    ingest = settings.ingest.model_copy(update={"weights": Path(settings.ingest.weights).name})
    card = Card(
        version=__version__,
        settings=settings.model_copy(update={"ingest": ingest}),
        grid=store.contents.grid,
        width=store.contents.width,
        graph=key,
        classes=classes,
        patients={role: list(split.values()).count(role) for role in ROLES},
        history=tuple(Epoch(**epoch) for epoch in history),
        best_epoch=best_epoch(history),
    )
    return Model(card, network, encoder_weights)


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
