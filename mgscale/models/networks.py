"""The two graph networks. Each maps a batch to class probabilities and lesion boxes for its tiles."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mgscale.classes import CLASSES
from mgscale.models.batch import Batch, KeyedDropout, Prediction

# Its exponential is exactly zero, yet sums and gradients stay finite, as they would not with -inf.
IMPOSSIBLE = -1e4


class MMGCN(nn.Module):
    """The published classifier: four graph convolutions, then a dense layer and softmax."""

    class_bias: Tensor
    WIDTHS = (512, 128, 64, 32)

    def __init__(self, width: int, classes: Sequence[str], dropout: float) -> None:
        super().__init__()
        sizes = list(pairwise((width, *self.WIDTHS)))
        self.weights = nn.ParameterList(nn.init.xavier_uniform_(torch.empty(size)) for size in sizes)
        self.biases = nn.ParameterList(torch.zeros(size) for size in self.WIDTHS)
        self.dropouts = nn.ModuleList(KeyedDropout(size, dropout) for size, _ in sizes)
        self.head = nn.Linear(self.WIDTHS[-1], len(CLASSES))
        self.register_buffer("class_bias", _class_bias(classes))

    def forward(self, batch: Batch, draw: int = 0) -> Prediction:
        h = F.normalize(batch.features.float())  # Eq. 4
        for weight, bias, dropout in zip(self.weights, self.biases, self.dropouts, strict=True):
            h = F.relu(batch.propagate(dropout(h, batch.key, draw) @ weight) + bias)  # Eq. 8
        log_probabilities = F.log_softmax(self.head(h) + self.class_bias, 1)  # Eq. 9
        return Prediction(log_probabilities, h.new_zeros(len(h), 4))


class ResidualNetwork(nn.Module):
    """The default: each tile sees its neighbours, its whole image, and the image's most suspect tiles."""

    mean: Tensor
    scale: Tensor
    class_bias: Tensor
    HIDDEN = 128
    LAYERS = 2
    FEATURE_DROPOUT = 0.5

    def __init__(self, width: int, classes: Sequence[str], dropout: float) -> None:
        super().__init__()
        hidden, layers = self.HIDDEN, range(self.LAYERS)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("class_bias", _class_bias(classes))
        self.feature_dropout = KeyedDropout(width, self.FEATURE_DROPOUT)
        self.embed = nn.Linear(width, hidden)
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) for _ in layers)
        self.local = nn.ModuleList(nn.Linear(2 * hidden, hidden) for _ in layers)
        self.summary = nn.ModuleList(nn.Linear(2 * hidden, hidden) for _ in layers)
        self.dropouts = nn.ModuleList(KeyedDropout(hidden, dropout) for _ in range(self.LAYERS + 1))
        self.last_norm = nn.LayerNorm(hidden)
        self.head = nn.Linear(hidden, len(CLASSES) + 4)

    def forward(self, batch: Batch, draw: int = 0) -> Prediction:
        x = batch.features.float().sub_(self.mean).mul_(self.scale)
        h = F.gelu(self.embed(self.feature_dropout(x, batch.key, draw)))
        evenly = F.normalize(batch.membership, p=1)
        for norm, local, summary, dropout in zip(self.norms, self.local, self.summary, self.dropouts, strict=False):
            with torch.no_grad():
                odds = self.head(self.last_norm(h))[:, 0].clamp(-15, 15).exp()
                by_suspicion = F.normalize(batch.membership * odds, p=1)
            z = dropout(norm(h), batch.key, draw)
            context = batch.membership.T @ summary(torch.cat([evenly @ z, by_suspicion @ z], 1))
            h = h + F.gelu(local(torch.cat([z, batch.propagate(z)], 1)) + context)
        lesion, kind, offsets = self.head(self.dropouts[-1](self.last_norm(h), batch.key, draw)).split([1, 4, 4], 1)
        by_class = F.logsigmoid(lesion) + F.log_softmax(kind + self.class_bias[1:], 1)
        return Prediction(torch.cat([F.logsigmoid(-lesion), by_class], 1), offsets)


Network = MMGCN | ResidualNetwork
NETWORKS: dict[str, type[Network]] = {"mmgcn": MMGCN, "residual": ResidualNetwork}


def _class_bias(classes: Sequence[str]) -> Tensor:
    """Rules out classes without training examples. With no lesion class at all, the four act as one."""
    return torch.tensor([0 if name in classes or len(classes) == 1 else IMPOSSIBLE for name in CLASSES]).float()
