import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict, cross_val_score

from mgscale.masses.scoring import Candidate, fold_aucs, fold_rows, held_out_decisions
from mgscale.masses.search import search

RIDGES = np.array([0, 0.1, 100])


def sample(rows, seed):
    rng = np.random.default_rng(seed)
    positive = np.arange(rows) % 2 == 0
    return rng.standard_normal((rows, 6)) + 0.5 * positive[:, None], positive, np.arange(rows) % 3


@settings(max_examples=25)
@given(
    st.sampled_from(["elm", "rvfl", "drvfl", "edrvfl", "spiking"]),
    st.lists(st.integers(2, 40), min_size=1, max_size=3),
    st.sampled_from([20, 200, 2500]),
    st.integers(0, 100),
)
def test_the_shared_factorisation_gives_what_separate_fits_do(kind, widths, rows, seed):
    x, positive, fold = sample(rows, seed)
    if kind == "spiking":  # it learns row by row, so both sides must see the rows in one order
        x, positive, fold = x[:60], positive[:60], np.sort(fold[:60])
    candidate = Candidate(kind, "all", tuple(widths if "drvfl" in kind else widths[:1]), "sine", seed)
    decisions = np.hstack(list(held_out_decisions(candidate, fold_rows({"all": x}, positive, fold), RIDGES)))
    for ridge, ours in zip(RIDGES, decisions, strict=True):
        estimator = candidate.estimator(ridge)
        theirs = cross_val_predict(estimator, x, positive, cv=PredefinedSplit(fold), method="decision_function")
        np.testing.assert_allclose(ours, theirs[np.argsort(fold, kind="stable")], atol=1e-7 if ridge else 1e-2)


def test_tied_decisions_count_as_half():
    x, positive, fold = sample(90, 0)
    x = np.sign(x[:, :1])
    rows, candidate = fold_rows({"all": x}, positive, fold, scored=1), Candidate("rvfl", "all", (1,), "relu", 0)
    decisions = next(held_out_decisions(candidate, rows, RIDGES))
    assert len(np.unique(decisions[1])) == 2
    expected = [roc_auc_score(positive[fold == 1], decision) for decision in decisions]
    np.testing.assert_allclose(fold_aucs(candidate, rows, RIDGES), [expected])


def test_tune_scores_every_problem_candidate_and_ridge_as_scikit_learn_does(private_ray):
    samples, columns = [sample(90, 0), sample(120, 1)], {"few": slice(2), "all": slice(6)}
    candidates = [Candidate("drvfl", name, widths, "relu", 3) for name in columns for widths in [(2,), (9, 4), (5,)]]
    problems = [[fold_rows({name: x[:, part] for name, part in columns.items()}, *rest)] for x, *rest in samples]
    scores = search(candidates, problems, RIDGES)
    assert scores.shape == (2, 6, 3)
    for (problem, number, ridge), score in np.ndenumerate(scores):
        (x, positive, fold), candidate = samples[problem], candidates[number]
        estimator, x = candidate.estimator(RIDGES[ridge]), x[:, columns[candidate.features]]
        expected = cross_val_score(estimator, x, positive, cv=PredefinedSplit(fold), scoring="roc_auc").mean()
        assert abs(score - expected) < 1e-9
