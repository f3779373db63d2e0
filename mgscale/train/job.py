"""From a store and a split to a trained model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice, starmap
from typing import Any

import safetensors.numpy
import torch

from mgscale import __version__, progress
from mgscale.errors import OutOfDeviceMemory
from mgscale.files import written_locally
from mgscale.graphstore.store import Store
from mgscale.locations import Location
from mgscale.models.saved import Card, Epoch, Member, Model
from mgscale.ranks import rank_and_world
from mgscale.settings import Settings, differences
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

    def train_member(number: int, split: dict[str, str]) -> tuple[Member, tuple[str, ...], list[dict[str, float]]]:
        task = Task(store, store.contents.graphs[key], split, assign_roles(store, split, settings), settings, known)

        def stage(name: str, function: Callable[..., Any], epochs: int, useful: int) -> Any:
            name += f"-{number + 1}" if len(splits) > 1 else ""
            logged = partial(_with_curves, function, folder.resolve() / "tensorboard" / name)
            return launch(name.capitalize(), logged, folder / CHECKPOINTS / name, epochs, workers, useful)

        def on_graph(name: str, function: Callable[..., Any], epochs: int, *arguments: object) -> Any:
            def attempt(own: Settings) -> Any:
                # Workers share out a batch's patients, or the shards from which it is sampled.
                useful = own.train.batch_patients if own.train.batches == "patients" else len(store.contents.shards)
                return stage(name, partial(function, replace(task, settings=own), *arguments), epochs, useful)

            nonlocal settings
            result, settings = in_batches_that_fit(attempt, settings)
            return result

        first, tuned = None, None
        if start:
            parent = start.members[number % len(start.members)]
            first = {name: value for name, value in parent.network.state_dict().items() if name != "class_bias"}
            tuned = parent.tuned
        elif settings.pretrain.epochs:
            first = on_graph("pretrain", pretrain_rank, settings.pretrain.epochs)
        network, classes, history = on_graph("train", train_rank, settings.train.epochs, first)
        if tuning.can_tune(task):
            function = partial(tuning.tune_rank, task, tuned or encoder_weights, network, classes)
            tuned = stage("tune", function, min(tuning.EPOCHS, settings.tune.steps or tuning.EPOCHS), tuning.LANES)
        return Member(network, tuned), classes, history

    members, classes, (history, *_) = zip(*starmap(train_member, enumerate(splits)), strict=True)
    card = Card(
        version=__version__,
        settings=settings.shareable(),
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
    model = Model(card, members, encoder_weights)
    if start and start.look_backbone and settings.tune.second_look:
        looks = cycle(parent.look for parent in start.members if parent.look)
        return model.with_look(start.look_backbone, list(islice(looks, len(members))))
    return model


def in_batches_that_fit(attempt: Callable[[Settings], Any], settings: Settings) -> tuple[Any, Settings]:
    """The result of the first attempt that a GPU has the memory for, and its settings."""
    while True:
        try:
            return attempt(settings), settings
        except OutOfDeviceMemory:
            if not (smaller := settings.with_half_batch()):
                raise
            progress.say(
                f"A GPU ran out of memory, so training goes on with less: {differences(settings, smaller)[0]}."
            )
            settings = smaller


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
