"""The fixed random layers of ELM, RVFL, dRVFL and ensemble dRVFL. NumPy alone, so that search actors start fast."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Kind = Literal["elm", "rvfl", "drvfl", "edrvfl"]
Activation = Literal["relu", "sigmoid", "tanh", "sine"]

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda z: np.maximum(z, 0),
    "sigmoid": lambda z: 0.5 + 0.5 * np.tanh(0.5 * z),  # the logistic function, without overflow
    "tanh": np.tanh,
    "sine": np.sin,
}


@dataclass(frozen=True)
class RandomLayers:
    kind: Kind
    activation: str
    weights: tuple[np.ndarray, ...]  # [inputs, width] for each layer
    thresholds: tuple[np.ndarray, ...]  # [width]; zero in the deep networks, as in Eqs. 7 and 8

    def designs(self, x: np.ndarray) -> Iterator[np.ndarray]:
        """The matrix B [rows, columns] under each output layer. Only the ensemble has more than one."""
        hidden, inputs = [], x
        for weight, threshold in zip(self.weights, self.thresholds, strict=True):
            summed = inputs @ weight
            summed += threshold
            inputs = ACTIVATIONS[self.activation](summed)  # Eqs. 1, 7 and 8
            if self.kind == "edrvfl":
                inputs = np.hstack([inputs, x])
                yield inputs
            else:
                hidden.append(inputs)
        if hidden:
            yield np.hstack(hidden if self.kind == "elm" else [*hidden, x])  # Eq. 9


def draw_layers(
    kind: Kind, inputs: int, widths: Sequence[int], activation: str, rng: np.random.RandomState
) -> RandomLayers:
    """Weights are uniform with variance 1 / inputs, so that standardised features do not saturate a layer."""
    weights, thresholds, fan_in = [], [], inputs
    for width in widths:
        weights.append(rng.uniform(-1, 1, (fan_in, width)) * np.sqrt(3 / fan_in))
        thresholds.append(rng.uniform(-1, 1, width) if kind in ("elm", "rvfl") else np.zeros(width))
        fan_in = width + inputs if kind == "edrvfl" else width
    return RandomLayers(kind, activation, tuple(weights), tuple(thresholds))
