"""The paper's head, FC1000-dropout-FC64-dropout-FC24-FC2, and the feature sets that are read from it."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from mgscale.masses.settings import LOGIT, ExtractorSettings

DROPOUT = 0.3
_LEAST_SPREAD = 1e-6


def principal_components(pooled: np.ndarray, widths: Sequence[int], most: int) -> np.ndarray:
    """[width, components], for centred vectors of backbones so wide.

    Each backbone weighs the same. Components keep their relative sizes, so a ridge damps the small ones most.
    """
    spread = pooled.std(axis=0)
    scale = np.repeat(np.array(widths, np.float32) ** -0.5, widths) / (spread + 1e-3 * spread.mean() + _LEAST_SPREAD)
    scaled = (pooled - pooled.mean(axis=0)) * scale
    # It alternates between NumPy's BLAS and SciPy's, whose idle threads would take each other's cores.
    with threadpool_limits(1, "blas"):
        _, sizes, axes = randomized_svd(scaled, min(most, *pooled.shape), n_iter=4, random_state=0)
    return scale[:, None] * axes.T / (np.sqrt((sizes**2).mean() / len(pooled)) + _LEAST_SPREAD)


class Head(nn.Module):
    """Over tuned backbones it takes their vector, and over frozen ones that vector's principal components."""

    mean: Tensor
    components: Tensor
    feature_mean: Tensor
    feature_spread: Tensor

    def __init__(self, widths: Sequence[int], settings: ExtractorSettings) -> None:
        """`widths` are those of the backbones."""
        super().__init__()
        self.widths, self.fine_tune = list(widths), settings.fine_tune
        self.fc1000 = nn.Linear(sum(widths) if self.fine_tune else settings.components, 1000)
        self.fc64, self.fc24, self.fc2 = nn.Linear(1000, 64), nn.Linear(64, 24), nn.Linear(24, 2)
        self.dropout = nn.Dropout(DROPOUT)
        self.register_buffer("mean", torch.zeros(sum(widths)))
        self.register_buffer("components", torch.zeros(sum(widths), settings.components))
        self.register_buffer("feature_mean", torch.zeros(88))
        self.register_buffer("feature_spread", torch.ones(88))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The two classes' logits, and the outputs of FC24 and FC64 side by side."""
        fea64 = self.fc64(self.dropout(self.fc1000(inputs)))
        fea24 = self.fc24(self.dropout(fea64))
        return self.fc2(fea24), torch.cat([fea24, fea64], 1)

    def project(self, pooled: Tensor) -> Tensor:
        return (pooled - self.mean) @ self.components

    def fit_components(self, pooled: np.ndarray) -> None:
        components = principal_components(pooled, self.widths, self.components.shape[1])
        self.mean.copy_(torch.from_numpy(pooled.mean(axis=0)))
        self.components[:, : components.shape[1]] = torch.from_numpy(components)

    @torch.no_grad()
    def fit_standardisation(self, pooled: np.ndarray) -> None:
        fea88 = self._read(pooled)[1]
        self.feature_mean.copy_(fea88.mean(0))
        self.feature_spread.copy_(fea88.std(0) + _LEAST_SPREAD)

    @torch.no_grad()
    def feature_sets(self, pooled: np.ndarray) -> dict[str, np.ndarray]:
        """Each row of a result depends on the same row of `pooled` alone."""
        logits, fea88, projected = self._read(pooled)
        fea88 = (fea88 - self.feature_mean) / self.feature_spread
        sets = {"fea24": fea88[:, :24], "fea64": fea88[:, 24:], "fea88": fea88, "backbone": projected}
        sets[LOGIT] = logits[:, 1] - logits[:, 0]
        return {name: values.cpu().numpy().copy() for name, values in sets.items()}

    def _read(self, pooled: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        vectors = torch.tensor(pooled, device=self.mean.device)
        projected = self.project(vectors)
        logits, fea88 = self.eval()(vectors if self.fine_tune else projected)
        return logits, fea88, projected
