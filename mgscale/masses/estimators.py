"""ELM, RVFL, dRVFL and ensemble dRVFL as scikit-learn classifiers. They expect standardised features."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mgscale.masses.random_layers import ACTIVATIONS, Kind, draw_layers
from mgscale.masses.ridge import solve

Seed = int | np.random.RandomState | None


class SignClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose outputs are fitted to +1 and -1: one output for two classes, else one for each."""

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        outputs = self._outputs(validate_data(self, X, dtype=np.float64, reset=False))
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict(self, X: ArrayLike) -> np.ndarray:
        decision = self.decision_function(X)
        return self.classes_[(decision > 0).astype(int) if decision.ndim == 1 else decision.argmax(axis=1)]

    def _outputs(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _inputs_and_targets(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        x, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, index = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("The labels hold only one class, and at least two are needed.")
        targets = np.where(index[:, None] == np.arange(len(self.classes_)), 1.0, -1.0)
        return x, targets[:, 1:] if len(self.classes_) == 2 else targets


class RandomNetwork(SignClassifier):
    """Fixed random layers under output weights that are solved for.

    `widths` has one entry for each hidden layer. `ridge` is η of Eq. 6, and zero gives the pseudo-inverse.
    `intercept` adds an unpenalised constant to the output, which Eq. 10 lacks.
    """

    kind: ClassVar[Kind]

    def __init__(
        self,
        widths: Sequence[int] = (100,),
        activation: str = "sigmoid",
        ridge: float = 1.0,
        intercept: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.widths, self.activation, self.ridge = widths, activation, ridge
        self.intercept, self.random_state = intercept, random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._check_parameters()
        x, targets = self._inputs_and_targets(X, y)
        rng = check_random_state(self.random_state)
        self.layers_ = draw_layers(self.kind, x.shape[1], self.widths, self.activation, rng)
        self.coefs_, self.intercepts_ = [], []
        for design in self.layers_.designs(x):
            centre, level = design.mean(axis=0) * self.intercept, targets.mean(axis=0) * self.intercept
            design = design - centre
            self.coefs_.append(solve(design, targets - level, self.ridge))
            self.intercepts_.append(level - centre @ self.coefs_[-1])
        return self

    def _outputs(self, x: np.ndarray) -> np.ndarray:
        layers = zip(self.layers_.designs(x), self.coefs_, self.intercepts_, strict=True)
        return np.mean([design @ coef + intercept for design, coef, intercept in layers], axis=0)  # Eq. 10

    def _check_parameters(self) -> None:
        deep = self.kind in ("drvfl", "edrvfl")
        if np.ndim(self.widths) != 1 or not len(self.widths) or (len(self.widths) > 1 and not deep):
            wanted = "one width for each layer, as in (12, 12, 12)" if deep else "one width, as in (100,)"
            raise ValueError(f"widths is {self.widths!r}, but must hold {wanted}.")
        for width in self.widths:
            check_scalar(width, "widths", Integral, min_val=1)
        check_scalar(self.ridge, "ridge", Real, min_val=0)
        if self.activation not in ACTIVATIONS:
            raise ValueError(f"activation is {self.activation!r}, but must be one of {', '.join(ACTIVATIONS)}.")


class ELM(RandomNetwork):
    """Extreme learning machine (Eqs. 1 to 5): the output sees one random layer."""

    kind = "elm"


class RVFL(RandomNetwork):
    """Random vector functional link network (Eq. 6): the output sees one random layer and the input."""

    kind = "rvfl"


class DeepRVFL(RandomNetwork):
    """dRVFL (Eqs. 7 to 10): the output sees a stack of random layers and the input."""

    kind: ClassVar[Kind] = "drvfl"

    def __init__(
        self,
        widths: Sequence[int] = (12, 12, 12),
        activation: str = "sigmoid",
        ridge: float = 1.0,
        intercept: bool = True,
        random_state: Seed = None,
    ) -> None:
        super().__init__(widths, activation, ridge, intercept, random_state)


class EnsembleDeepRVFL(DeepRVFL):
    """Every layer sees the input and has an output of its own. The outputs are averaged."""

    kind = "edrvfl"


NETWORKS: dict[str, type[RandomNetwork]] = {cls.kind: cls for cls in (ELM, RVFL, DeepRVFL, EnsembleDeepRVFL)}
