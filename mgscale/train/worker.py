"""What each rank does in a training job. It needs torch.distributed, and nothing of Ray."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from mgscale.classes import BY_PATHOLOGY, CLASSES, NORMAL
from mgscale.errors import InputError
from mgscale.models.networks import MMGCN, SSLMG, Network, ResidualNetwork, Standardiser, make_network
from mgscale.ranks import gather
from mgscale.train.feeds import PatientFeed, Task, open_feed
from mgscale.train.loop import State, fit
from mgscale.train.losses import Contrast, CrossEntropy, Detection
from mgscale.train.validation import validation_score
from mgscale.train.weak import taught_by

Checkpoint = Callable[[State], None]


def pretrain_rank(task: Task, device: torch.device, state: State | None, checkpoint: Checkpoint) -> dict[str, Tensor]:
    """SSL-MG on all training patients' tiles. Returns the weights with which the classifier starts."""
    settings, width, feed = task.settings, task.store.contents.width, open_feed(task, device, labelled=False)
    torch.manual_seed(settings.seed)
    encoder: SSLMG | ResidualNetwork
    if settings.train.network == "residual":
        encoder = ResidualNetwork(width, CLASSES, settings.train.dropout)
        encoder.head.requires_grad_(False)
        if settings.train.standardise:
            _standardise(encoder.standardiser, feed.inputs(encoder))
    else:
        encoder = SSLMG(width)
    schedule = settings.train.model_copy(update=dict(settings.pretrain))
    for latest in fit(Contrast(encoder).to(device), feed.unlabelled(), None, schedule, settings.seed, state):
        checkpoint(latest)
    return {name: value.cpu() for name, value in encoder.state_dict().items() if name != "class_bias"}


def train_rank(
    task: Task, pretrained: dict[str, Tensor] | None, device: torch.device, state: State | None, checkpoint: Checkpoint
) -> tuple[Network, tuple[str, ...], list[dict[str, float]]]:
    """The network, the classes that it was taught, and its history. Resumes from `state`."""
    settings, feed = task.settings, open_feed(task, device, labelled=True)
    weak = task.weak_images
    if not weak and not (feed.counts[NORMAL] and feed.counts[NORMAL + 1 :].any()):
        raise InputError(
            "The training labels need both normal tiles and lesions on the breast. "
            "Check the lesions' places, and any --label-fraction."
        )
    taught = {"normal", *task.known_classes, *taught_by(weak)}
    taught |= {name for index, name in enumerate(CLASSES) if feed.counts[1 << index]}
    classes = tuple(name for name in (*CLASSES, *BY_PATHOLOGY) if name in taught)
    if isinstance(feed, PatientFeed) and settings.takes_image_labels:
        feed.add_weak_labels(classes)
    torch.manual_seed(settings.seed)
    network = make_network(settings, task.store.contents.width, classes)
    if pretrained:
        started = network.encoder if isinstance(network, MMGCN) and network.encoder else network
        started.load_state_dict(started.state_dict() | pretrained)

    batches, label_weights, held_out = feed.labelled(network.to(device))
    # A residual network keeps the scale that it was pretrained with on this store. Another site's would not fit.
    scaled = pretrained and isinstance(network, ResidualNetwork) and not task.known_classes
    if settings.train.standardise and network.standardiser and not scaled:
        _standardise(network.standardiser, feed.inputs(network))
    objective: nn.Module
    objective = (
        CrossEntropy(network, label_weights)
        if isinstance(network, MMGCN)
        else Detection.for_counts(network, feed.counts, by_image=bool(weak))
    )
    history = state["history"] if state else []
    for latest in fit(
        objective.to(device), batches, lambda: validation_score(held_out()), settings.train, settings.seed, state
    ):
        checkpoint(latest)
        history = latest["history"]
    return network.cpu(), classes, history


def _standardise(standardiser: Standardiser, runs: Iterable[Tensor]) -> None:
    moments = np.zeros((3, len(standardiser.mean)))
    for run in runs:
        features = run.cpu().double().numpy()
        moments += [np.full(features.shape[1], len(features)), features.sum(axis=0), (features**2).sum(axis=0)]
    count, total, squares = torch.from_numpy(np.sum(gather(moments), axis=0))
    standardiser.mean.copy_(total / count)
    standardiser.scale.copy_(
        1 / ((squares / count - (total / count) ** 2).clamp(min=0).sqrt() + standardiser.least_spread)
    )
