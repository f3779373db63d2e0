"""What training minimises. Each objective returns sums and their weights, so that ranks can pool them."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mgscale.classes import ANY_LESION, CLASSES, NORMAL, UNLABELLED
from mgscale.models.batch import Batch
from mgscale.models.networks import IMPOSSIBLE, SSLMG, Network, ResidualNetwork

Terms = tuple[Tensor, Tensor]  # [terms] each: the weighted sum of each term, and the sum of its weights


def balancing_weights(counts: np.ndarray) -> np.ndarray:
    """For each label value, given how many tiles have it, a weight that makes the classes count equally.

    A lesion tile of unknown class weighs as much as the average one.
    """
    weights = 1 / np.maximum(counts, 1)
    weights[ANY_LESION] = max(np.count_nonzero(counts[NORMAL + 1 : ANY_LESION]), 1) / counts[NORMAL + 1 :].sum()
    weights[UNLABELLED] = 0
    return weights / weights[NORMAL]


class CrossEntropy(nn.Module):
    """Eq. 10, with a weight for each label value."""

    label_weights: Tensor

    def __init__(self, network: Network, label_weights: np.ndarray) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("label_weights", torch.tensor(label_weights, dtype=torch.float32))

    def forward(self, batch: Batch, draw: int) -> Terms:
        weight = self.label_weights[batch.label]
        loss = -_log_probability(self.network(batch, draw).log_probabilities, batch.label)
        return (weight @ loss)[None], weight.sum()[None]


class Detection(nn.Module):
    """Is there a lesion; if so, of which class; and where is its box."""

    CLASS_SHARE = 0.15
    BOX_SHARE = 0.3
    # Together the lesion tiles weigh this much of the normal ones. Full balance gave more false marks.
    LESION_SHARE = 1 / 8

    def __init__(self, network: Network, counts: np.ndarray) -> None:
        super().__init__()
        self.network = network
        self.lesion_weight = max(1.0, float(self.LESION_SHARE * counts[NORMAL] / counts[NORMAL + 1 :].sum()))

    def forward(self, batch: Batch, draw: int) -> Terms:
        log_probabilities, offsets = self.network(batch, draw)
        normal, lesion = (batch.label == NORMAL).float(), (batch.label > NORMAL).float()
        log_lesion = log_probabilities[:, 1:].logsumexp(1)
        detection = -normal @ log_probabilities[:, 0] - self.lesion_weight * (lesion @ log_lesion)
        kind = lesion @ (log_lesion - _log_probability(log_probabilities, batch.label))
        boxed = batch.offsets[:, 0].isfinite().float()
        box = boxed @ F.smooth_l1_loss(offsets, batch.offsets.nan_to_num(), reduction="none", beta=0.2).mean(1)
        return (
            torch.stack([detection, self.CLASS_SHARE * kind, self.BOX_SHARE * box]),
            torch.stack([normal.sum() + self.lesion_weight * lesion.sum(), lesion.sum(), boxed.sum()]),
        )


class Contrast(nn.Module):
    """Eq. 7: tell each node's embedding from the one it gets when the batch's features are shuffled."""

    def __init__(self, encoder: SSLMG | ResidualNetwork) -> None:
        super().__init__()
        self.encoder = encoder
        self.bilinear = nn.Parameter(nn.init.xavier_uniform_(torch.empty(encoder.HIDDEN, encoder.HIDDEN)))

    def forward(self, batch: Batch, draw: int) -> Terms:
        order = torch.randperm(len(batch.features), generator=torch.Generator().manual_seed(draw))
        shuffled = replace(batch, features=batch.features.index_select(0, order.to(batch.features.device)))
        real, fake = self.encoder.embeddings(batch, draw), self.encoder.embeddings(shuffled, draw)
        summary = self.bilinear @ torch.sigmoid(real.sum(0) / max(len(real), 1))
        loss = F.softplus(-real @ summary).sum() + F.softplus(fake @ summary).sum()
        return loss[None], loss.new_tensor([2 * len(real)])


def _log_probability(log_probabilities: Tensor, label: Tensor) -> Tensor:
    """The log probability that each tile has one of the classes that its label allows."""
    ruled_out = (label[:, None] >> torch.arange(len(CLASSES), device=label.device)) & 1 == 0
    return log_probabilities.masked_fill(ruled_out, IMPOSSIBLE).logsumexp(1)
