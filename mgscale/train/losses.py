"""What training minimises. Each objective returns sums and their weights, so that ranks can pool them."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mgscale.classes import ANY_LESION, CLASSES, NORMAL, SOMEWHERE, UNLABELLED
from mgscale.models.batch import Batch
from mgscale.models.networks import IMPOSSIBLE, SSLMG, Network, ResidualNetwork

Terms = tuple[Tensor, Tensor]  # [terms] each: the weighted sum of each term, and the sum of its weights


def balancing_weights(counts: np.ndarray) -> np.ndarray:
    """For each label value, given how many tiles have it, a weight that makes the classes count equally.

    A lesion tile of unknown class weighs as much as the average one.
    """
    weights, lesions = 1 / np.maximum(counts, 1), counts[NORMAL + 1 :].sum().clip(1)
    weights[ANY_LESION] = max(np.count_nonzero(counts[NORMAL + 1 : ANY_LESION]), 1) / lesions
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
    """Is there a lesion; if so, of which class; and where is its box. With `by_image`, the same for whole images."""

    BOX_SHARE = 0.3
    IMAGE_SHARE = 0.15
    # Together the lesion tiles weigh this much of the normal ones. Full balance gave more false marks.
    LESION_SHARE = 1 / 8

    def __init__(
        self, network: nn.Module, lesion_weight: float, class_share: float = 0.15, by_image: bool = False
    ) -> None:
        super().__init__()
        self.network, self.lesion_weight, self.class_share = network, lesion_weight, class_share
        self.by_image = by_image

    @classmethod
    def for_counts(cls, network: Network, counts: np.ndarray, by_image: bool = False) -> "Detection":
        weight = cls.LESION_SHARE * counts[NORMAL] / max(counts[NORMAL + 1 :].sum(), 1)
        return cls(network, max(1.0, float(weight)), by_image=by_image)

    def forward(self, batch: Batch, draw: int) -> Terms:
        log_probabilities, offsets = self.network(batch, draw)
        normal, lesion = (batch.label == NORMAL).float(), ((batch.label > NORMAL) & (batch.label < SOMEWHERE)).float()
        log_lesion = log_probabilities[:, 1:].logsumexp(1)
        detection = -normal @ log_probabilities[:, 0] - self.lesion_weight * (lesion @ log_lesion)
        kind = lesion @ (log_lesion - _log_probability(log_probabilities, batch.label))
        boxed = batch.offsets[:, 0].isfinite().float()
        box = boxed @ F.smooth_l1_loss(offsets, batch.offsets.nan_to_num(), reduction="none", beta=0.2).mean(1)
        sums = [detection, self.class_share * kind, self.BOX_SHARE * box]
        weights = [normal.sum() + self.lesion_weight * lesion.sum(), lesion.sum(), boxed.sum()]
        if self.by_image:
            loss, counted = image_loss(log_probabilities, batch)
            sums, weights = [*sums, self.IMAGE_SHARE * loss], [*weights, counted]
        return torch.stack(sums), torch.stack(weights)


def image_loss(log_probabilities: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """The summed loss of the images that are normal or have a lesion somewhere, and their number.

    An image's odds of each class against normal are the sum of its tiles' odds.
    """
    assert batch.membership is not None
    outside = batch.membership == 0
    # The last column keeps the maximum defined on a rank that has no tiles.
    label = F.pad(batch.label.masked_fill(outside, 0), (0, 1)).amax(1)
    odds = (log_probabilities - log_probabilities[:, :1]).masked_fill(outside[..., None], 2 * IMPOSSIBLE).logsumexp(1)
    by_class = F.log_softmax(F.pad(odds[:, 1:], (1, 0)), 1)
    counted = ((label == NORMAL) | (label > SOMEWHERE)).float()
    return -counted @ _log_probability(by_class, label), counted.sum()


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
