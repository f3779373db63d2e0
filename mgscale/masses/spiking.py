"""A spiking multilayer perceptron with one hidden layer, after O'Connor and Welling's "Deep Spiking Networks".

A neuron adds its input to a potential, and fires and loses 1 while that potential is over a half. Input neurons
also fire negative spikes. Errors travel back as spikes too, and weights move by products of spike counts.
"""

from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state, check_scalar

from mgscale.masses.estimators import Seed, SignClassifier

_BATCH = 32


class SpikingClassifier(SignClassifier):
    """Each row is shown for `steps` time steps. With many steps the network becomes a ReLU perceptron."""

    def __init__(
        self, width: int = 40, steps: int = 10, epochs: int = 10, learning_rate: float = 0.5, random_state: Seed = None
    ) -> None:
        self.width, self.steps, self.epochs = width, steps, epochs
        self.learning_rate, self.random_state = learning_rate, random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        for name in ("width", "steps", "epochs"):
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        check_scalar(self.learning_rate, "learning_rate", Real, min_val=0, include_boundaries="neither")
        x, targets = self._inputs_and_targets(X, y)
        rng = check_random_state(self.random_state)
        self.hidden_weights_ = rng.normal(0, (x.shape[1] + 1) ** -0.5, (x.shape[1] + 1, self.width))
        self.output_weights_ = np.zeros((self.width + 1, targets.shape[1]))
        for epoch in range(self.epochs):
            rate = self.learning_rate * (1 - epoch / self.epochs)
            for rows in _batches(rng.permutation(len(x))):
                self._learn(x[rows], targets[rows], rate)
        return self

    def spike_counts(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The net spikes of the input and the hidden neurons. Each layer ends with a bias neuron, which always fires.

        No events are simulated: a neuron has fired as often as the peak of its summed input so far, rounded.
        """
        fired = np.rint(np.arange(1, self.steps + 1)[:, None, None] * _with_bias(x, 1))
        summed = (fired.reshape(-1, fired.shape[2]) @ self.hidden_weights_).reshape(self.steps, len(x), -1)
        return fired[-1], _with_bias(np.rint(summed.max(axis=0)).clip(0), self.steps)

    def _outputs(self, x: np.ndarray) -> np.ndarray:
        """The output neurons' input for each step. Unlike their spike counts it ranks rows, and so gives an AUC."""
        return np.vstack([self.spike_counts(rows)[1] @ self.output_weights_ for rows in _batches(x)]) / self.steps

    def _learn(self, x: np.ndarray, targets: np.ndarray, rate: float) -> None:
        inputs, hidden = self.spike_counts(x)
        output_errors = np.rint(hidden @ self.output_weights_) - self.steps * targets
        hidden_errors = np.rint(output_errors @ self.output_weights_[:-1].T) * (hidden[:, :-1] > 0)
        # Dividing by a layer's activity keeps one rate stable at any width.
        self.output_weights_ -= rate / (hidden**2).sum() * (hidden.T @ output_errors)
        self.hidden_weights_ -= rate / (inputs**2).sum() * (inputs.T @ hidden_errors)


def _with_bias(values: np.ndarray, bias: float) -> np.ndarray:
    return np.hstack([values, np.full((len(values), 1), bias)])


def _batches(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_BATCH, len(rows), _BATCH))
