import numpy as np

from winnable.data.experiment import check_experiment
from winnable.nuisance.smooth_pairs import add_smooth_pairs


def refine(truth_of, rows=2_000):
    rng = np.random.default_rng(0)
    X, arm = rng.random((rows, 6)), rng.integers(2, size=rows)
    truth = np.column_stack([truth_of(X, 0), truth_of(X, 1)])
    y = truth[np.arange(rows), arm] + rng.normal(size=rows)
    X[::50, 5] = np.nan
    return add_smooth_pairs(check_experiment(X, y, treatment=arm), np.zeros((rows, 2)), seed=0), truth, y


def test_a_missed_interaction_is_found_in_each_arm():
    refined, truth, _ = refine(lambda X, arm: 3 * np.sin(np.pi * X[:, 1] * X[:, 3]) + 2 * arm * X[:, 1] * X[:, 3])
    assert np.sqrt(np.mean((refined - truth) ** 2)) < 0.25 * truth.std()


def test_noise_is_left_alone():
    refined, _, _ = refine(lambda X, arm: np.zeros(len(X)))
    assert np.abs(refined).mean() < 0.1
