import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from mgscale.evaluate.bootstrap import Bootstrap, interval

cases = st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.sampled_from("abcd")), min_size=1, max_size=30)


@given(cases)
def test_each_draw_is_scikit_learn_on_the_repeated_patients(rows):
    score, positive, names = map(np.array, zip(*rows, strict=True))
    bootstrap = Bootstrap(names, draws=3)
    patient = bootstrap.index(names)
    sweep = bootstrap.sweep(score.astype(float), positive, patient)
    assert (bootstrap.copies[:, 0] == 1).all()
    for draw, copies in enumerate(bootstrap.copies.T):
        truth, repeated = (np.repeat(values, copies[patient].astype(int)) for values in (positive, score))
        if len(set(truth)) < 2:
            assert np.isnan([sweep.auc[draw], sweep.average_precision[draw]]).all()
        else:
            assert sweep.auc[draw] == pytest.approx(roc_auc_score(truth, repeated))
            assert sweep.average_precision[draw] == pytest.approx(average_precision_score(truth, repeated))


def test_repeating_each_patients_cases_does_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    positive, patient = rng.random(60) < 0.5, np.arange(60)
    score, bootstrap = positive + rng.normal(size=60), Bootstrap(map(str, patient))
    once = interval(bootstrap.sweep(score, positive, patient).auc)
    assert once["high"] - once["low"] > 0.15
    assert interval(bootstrap.sweep(*(np.tile(v, 10) for v in (score, positive, patient))).auc) == pytest.approx(once)
