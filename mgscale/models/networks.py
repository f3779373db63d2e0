"""The graph networks. Each classifier maps a batch to class probabilities and lesion boxes for its tiles."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mgscale.classes import CLASSES, NORMAL, possible
from mgscale.models.batch import Batch, KeyedDropout, Prediction
from mgscale.models.products import SparseMatrix, linear
from mgscale.settings import Settings

# Its exponential is exactly zero, yet sums and gradients stay finite, as they would not with -inf.
IMPOSSIBLE = -1e4


def unit_rows(x: Tensor) -> Tensor:
    """Eq. 4."""
    rows = x.to(torch.float32, copy=True)
    return rows.div_(rows.norm(dim=1, keepdim=True).clamp_(min=1e-12)).half()


class Standardiser(nn.Module):
    """Centres and scales each feature, once `mean` and `scale` are set from training tiles."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, least_spread: float) -> None:
        super().__init__()
        self.least_spread = least_spread
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean).mul_(self.scale)


class GraphConvolution(nn.Module):
    """Eqs. 6 and 8: activation(Â x W + b)."""

    def __init__(self, width_in: int, width_out: int, activation: nn.Module) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width_out, width_in)))
        self.bias = nn.Parameter(torch.zeros(width_out))
        self.activation = activation

    def forward(self, adjacency: SparseMatrix, x: Tensor) -> Tensor:
        # Â x comes first where that leaves fewer rows for W, or needs no gradient.
        if adjacency.rows < adjacency.columns or x.dtype == torch.float16:
            return self.after_sum(adjacency @ x)
        return self.activation(adjacency @ self.transform(x) + self.bias)

    def transform(self, x: Tensor) -> Tensor:
        return linear(x, self.weight)

    def after_sum(self, summed: Tensor) -> Tensor:
        """The layer's output, given Â x."""
        return self.activation(linear(summed, self.weight, self.bias))


class SSLMG(nn.Module):
    """The published self-supervised encoder: one graph convolution."""

    HIDDEN = 512

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = GraphConvolution(width, self.HIDDEN, nn.PReLU())

    def embeddings(self, batch: Batch, draw: int = 0) -> Tensor:
        return self.layer(batch.adjacency(), batch.features if batch.sampled else unit_rows(batch.features))


class MMGCN(nn.Module):
    """The published classifier: four graph convolutions, then a dense layer and softmax.

    With a frozen `encoder` it is SSL-MMGCN, and reads that encoder's embeddings. A sampled batch
    brings its input ready made, since `inference.prepare_inputs` computes it once for the whole graph.
    """

    class_bias: Tensor
    WIDTHS = (512, 128, 64, 32)

    def __init__(
        self,
        width: int,
        classes: Sequence[str],
        dropout: float,
        encoder: SSLMG | None = None,
        standardise: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = encoder.requires_grad_(False) if encoder else None
        width = encoder.HIDDEN if encoder else width
        self.standardiser = Standardiser(width, 1e-3) if standardise else None
        sizes = pairwise((width, *self.WIDTHS))
        self.layers = nn.ModuleList(GraphConvolution(*size, nn.ReLU(inplace=True)) for size in sizes)
        self.dropouts = nn.ModuleList(KeyedDropout(size, dropout) for size in self.WIDTHS)
        self.head = nn.Linear(self.WIDTHS[-1], len(CLASSES))
        self.register_buffer("class_bias", class_bias_for(classes))

    def forward(self, batch: Batch, draw: int = 0) -> Prediction:
        h = self.scaled(self.inputs(batch))
        for number, (layer, dropout) in enumerate(zip(self.layers, self.dropouts, strict=True), 1):
            h = dropout(layer(batch.adjacency(len(self.layers) - number), h), batch.key, draw)
        return self.classify(h)

    def inputs(self, batch: Batch) -> Tensor:
        if batch.sampled:
            return batch.features
        return unit_rows(self.encoder.embeddings(batch) if self.encoder else batch.features)

    def scaled(self, inputs: Tensor) -> Tensor:
        return self.standardiser(inputs).half() if self.standardiser else inputs

    def classify(self, h: Tensor) -> Prediction:
        """Eq. 9. A lesion's box is the tile itself."""
        return Prediction(F.log_softmax(self.head(h) + self.class_bias, 1), h.new_zeros(len(h), 4))


class ResidualNetwork(nn.Module):
    """The default: each tile sees its neighbours, its whole image, and the image's most suspect tiles."""

    class_bias: Tensor
    HIDDEN = 128
    LAYERS = 2
    FEATURE_DROPOUT = 0.5

    def __init__(self, width: int, classes: Sequence[str], dropout: float) -> None:
        super().__init__()
        hidden, layers = self.HIDDEN, range(self.LAYERS)
        self.standardiser = Standardiser(width, 1e-2)
        self.register_buffer("class_bias", class_bias_for(classes))
        self.feature_dropout = KeyedDropout(width, self.FEATURE_DROPOUT)
        self.embed = nn.Linear(width, hidden)
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) for _ in layers)
        self.local = nn.ModuleList(nn.Linear(2 * hidden, hidden) for _ in layers)
        self.summary = nn.ModuleList(nn.Linear(2 * hidden, hidden) for _ in layers)
        self.dropouts = nn.ModuleList(KeyedDropout(hidden, dropout) for _ in range(self.LAYERS + 1))
        self.last_norm = nn.LayerNorm(hidden)
        self.head = nn.Linear(hidden, len(CLASSES) + 4)

    def inputs(self, batch: Batch) -> Tensor:
        return batch.features

    def embeddings(self, batch: Batch, draw: int = 0) -> Tensor:
        assert batch.membership is not None
        x = self.standardiser(self.inputs(batch))
        h = F.gelu(linear(self.feature_dropout(x, batch.key, draw), self.embed.weight, self.embed.bias))
        evenly = F.normalize(batch.membership, p=1)
        for norm, local, summary, dropout in zip(self.norms, self.local, self.summary, self.dropouts, strict=False):
            with torch.no_grad():
                odds = self.head(self.last_norm(h))[:, 0].clamp(-15, 15).exp()
                by_suspicion = F.normalize(batch.membership * odds, p=1)
            z = dropout(norm(h), batch.key, draw)
            context = batch.membership.T @ summary(torch.cat([evenly @ z, by_suspicion @ z], 1))
            h = h + F.gelu(local(torch.cat([z, batch.adjacency() @ z], 1)) + context)
        return self.dropouts[-1](self.last_norm(h), batch.key, draw)

    def forward(self, batch: Batch, draw: int = 0) -> Prediction:
        return to_prediction(self.head(self.embeddings(batch, draw)), self.class_bias)


def to_prediction(outputs: Tensor, class_bias: Tensor) -> Prediction:
    """From [n, 9]: the log odds of a lesion, the logits of its four classes, and its box."""
    lesion, kind, offsets = outputs.split([1, 4, 4], 1)
    by_class = F.logsigmoid(lesion) + F.log_softmax(kind + class_bias[1:], 1)
    return Prediction(torch.cat([F.logsigmoid(-lesion), by_class], 1), offsets)


Network = MMGCN | ResidualNetwork


def make_network(settings: Settings, width: int, classes: Sequence[str]) -> Network:
    if settings.train.network == "residual":
        return ResidualNetwork(width, classes, settings.train.dropout)
    encoder = SSLMG(width) if settings.pretrain.epochs else None
    return MMGCN(width, classes, settings.train.dropout, encoder, settings.train.standardise)


def class_bias_for(classes: Sequence[str]) -> Tensor:
    """Rules out classes without training examples. With no lesion class at all, the four act as one."""
    allowed = NORMAL | possible(classes)
    return torch.tensor([0 if allowed >> index & 1 else IMPOSSIBLE for index in range(len(CLASSES))]).float()
