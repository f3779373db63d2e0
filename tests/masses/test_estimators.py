import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.datasets import make_circles
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import check_estimator

from mgscale.masses.estimators import ELM, RVFL, DeepRVFL, EnsembleDeepRVFL
from mgscale.masses.spiking import SpikingClassifier

ALL = [ELM, RVFL, DeepRVFL, EnsembleDeepRVFL, SpikingClassifier]


def sample(rows, columns, seed=0):
    x = np.random.default_rng(seed).standard_normal((rows, columns))
    return x, np.arange(rows) % 2


@pytest.mark.parametrize("estimator", ALL)
def test_scikit_learn_accepts_the_estimator(estimator):
    results = check_estimator(estimator(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


@given(st.integers(4, 60), st.lists(st.integers(1, 12), min_size=1, max_size=4), st.sampled_from([0, 0.01, 30]))
def test_drvfl_follows_equations_7_to_10_for_tall_and_wide_designs(rows, widths, ridge):
    x, y = sample(rows, 8)
    fitted = DeepRVFL(widths, "tanh", ridge, intercept=False, random_state=0).fit(x, y)
    hidden = [x]
    for weight in fitted.layers_.weights:
        hidden.append(np.tanh(hidden[-1] @ weight))
    design = np.hstack([*hidden[1:], x])
    # Ridge regression is least squares with rows of sqrt(ridge) appended.
    stacked = np.vstack([design, np.sqrt(ridge) * np.eye(design.shape[1])])
    alpha = np.linalg.pinv(stacked, rcond=1e-7)[:, :rows] @ (2 * y - 1)
    assert design.shape[1] == sum(widths) + 8
    np.testing.assert_allclose(fitted.decision_function(x), design @ alpha, atol=1e-6)


@pytest.mark.parametrize("estimator", [ELM, RVFL])
def test_only_rvfl_links_the_input_to_the_output(estimator):
    x, y = sample(41, 5)
    fitted = estimator((7,), ridge=2.0, random_state=0).fit(x, y)
    hidden = expit(x @ fitted.layers_.weights[0] + fitted.layers_.thresholds[0])
    design = hidden if estimator is ELM else np.hstack([hidden, x])
    np.testing.assert_allclose(fitted.decision_function(x), Ridge(2.0).fit(design, 2 * y - 1).predict(design))


def test_the_ensemble_averages_one_output_for_each_layer():
    x, y = sample(41, 5)
    fitted = EnsembleDeepRVFL((7, 3), ridge=2.0, random_state=0).fit(x, y)
    first = np.hstack([expit(x @ fitted.layers_.weights[0]), x])
    second = np.hstack([expit(first @ fitted.layers_.weights[1]), x])
    members = [Ridge(2.0).fit(design, 2 * y - 1).predict(design) for design in (first, second)]
    np.testing.assert_allclose(fitted.decision_function(x), np.mean(members, axis=0))


@pytest.mark.parametrize("estimator", ALL)
def test_the_hidden_layers_separate_what_no_line_can(estimator):
    x, y = make_circles(1200, noise=0.08, factor=0.4, random_state=0)
    options = {} if estimator is SpikingClassifier else {"activation": "relu"}
    assert estimator(random_state=0, **options).fit(2 * x[:800], y[:800]).score(2 * x[800:], y[800:]) > 0.95


@given(st.integers(0, 1000), st.integers(1, 12))
def test_spike_counts_are_those_of_neurons_simulated_step_by_step(seed, steps):
    x, y = sample(6, 4, seed)
    fitted = SpikingClassifier(5, steps, epochs=1, random_state=seed).fit(x, y)
    for row, *counted in zip(x, *fitted.spike_counts(x), strict=True):
        potentials, fired = [np.zeros(5), np.zeros(5)], [np.zeros(5), np.zeros(5)]
        for _ in range(steps):
            potentials[0] += [*row, 1]
            while np.abs(potentials[0]).max() > 0.5:
                neuron = np.abs(potentials[0]).argmax()
                sign = np.sign(potentials[0][neuron])
                potentials[0][neuron] -= sign
                fired[0][neuron] += sign
                potentials[1] += sign * fitted.hidden_weights_[neuron]
            while (over := potentials[1] > 0.5).any():
                potentials[1] -= over
                fired[1] += over
        assert counted[0].tolist() == fired[0].tolist()
        assert counted[1].tolist() == [*fired[1], steps]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (ELM((4, 4)), "one width"),
        (DeepRVFL(()), "each layer"),
        (DeepRVFL((0,)), "widths"),
        (RVFL(ridge=-1), "ridge"),
        (RVFL(activation="step"), "relu, sigmoid"),
        (SpikingClassifier(steps=0), "steps"),
    ],
)
def test_a_bad_parameter_is_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(*sample(10, 2))
