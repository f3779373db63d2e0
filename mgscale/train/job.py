"""From a store and a split to a trained model."""

from functools import partial
from pathlib import Path

import safetensors.numpy

from mgscale.graphstore.store import Store
from mgscale.models.saved import Model
from mgscale.settings import Settings
from mgscale.train.launch import launch
from mgscale.train.worker import Task, train_rank


def train_model(
    store: Store, split: dict[str, str], settings: Settings, checkpoints: Path, workers: int | None
) -> Model:
    """Needs Ray."""
    encoder_weights = safetensors.numpy.load_file(store.verified(store.contents.encoder))
    # A path to the weights may name a person or a machine, and the model holds the weights anyway.
    shareable = settings.model_copy(
        update={"ingest": settings.ingest.model_copy(update={"weights": Path(settings.ingest.weights).name})}
    )
    task = Task(store, split, shareable)
    card, network = launch("Train", partial(train_rank, task), checkpoints, settings.train.epochs, workers)
    return Model(card, network, encoder_weights)
