"""Each criterion against worked numbers, or against a textbook statistic from another library."""

import numpy as np
import pytest
import statsmodels.api as sm
from engine_twins import moments, score

from winnable.engine.criteria import UPLIFT_CRITERIA, SplitParameters

# [branch][class] counts: treatment, then control.
TABLES = {
    "A": ([[4, 8], [6, 2]], [[6, 3], [3, 3]]),
    "B": ([[5, 2, 1], [2, 6, 2], [1, 2, 9]], [[3, 3, 2], [2, 2, 1], [4, 1, 2]]),
    "C": ([[2, 16], [1, 1]], [[1, 2], [15, 2]]),
    "D": ([[8, 2], [1, 5]], [[0, 0], [0, 0]]),
    "E": ([[2, 8], [2, 8]], [[8, 2], [8, 2]]),
}
# (table, criterion, smoothing): gain, ratio
WORKED = {
    ("A", "kl", 0): (0.246041905690, 0.167267280504),
    ("A", "kl", 1): (0.163145077355, 0.110909740899),
    ("A", "euclidean", 0): (0.163333333333, 0.166666666667),
    ("A", "euclidean", 1): (0.109986158002, 0.112229971453),
    ("A", "chi2", 0): (0.358333333333, 0.365646258503),
    ("A", "chi2", 1): (0.234007288630, 0.238779425150),
    ("B", "kl", 0): (0.308233988474, 0.145352636911),
    ("B", "kl", 1): (0.160399016905, 0.076085509607),
    ("B", "euclidean", 0): (0.169436507937, 0.144850542520),
    ("B", "euclidean", 1): (0.087603479061, 0.075070021945),
    ("B", "chi2", 0): (0.424903549383, 0.355638682225),
    ("B", "chi2", 1): (0.225954196645, 0.190435891794),
    ("C", "kl", 0): (-1.009701436579, -0.330276704692),
    ("C", "kl", 1): (-0.803315221733, -0.305638867435),
    ("C", "euclidean", 0): (-0.654264065103, -0.511143800862),
    ("C", "euclidean", 1): (-0.521537896912, -0.441093089110),
    ("C", "chi2", 0): (-1.855000000000, -0.634538960712),
    ("C", "chi2", 1): (-1.433417585784, -0.628691923590),
    ("D", "kl", 0): (0.293735940866, 0.201958934042),
    ("D", "kl", 1): (0.179797935379, 0.123620552749),
    ("D", "euclidean", 0): (0.188020833333, 0.194086021505),
    ("D", "euclidean", 1): (0.118827160494, 0.122660294703),
    ("D", "chi2", 0): (0.376041666667, 0.388172043011),
    ("D", "chi2", 1): (0.237654320988, 0.245320589407),
    ("E", "kl", 0): (0.000000000000, 0.000000000000),
    ("E", "kl", 1): (-0.170537702201, -0.113691801467),
    ("E", "euclidean", 0): (0.000000000000, 0.000000000000),
    ("E", "euclidean", 1): (-0.095041322314, -0.095041322314),
    ("E", "chi2", 0): (0.000000000000, 0.000000000000),
    ("E", "chi2", 1): (-0.360784313725, -0.360784313725),
}


def class_sums(*arms):
    """(branches, cells, 4) as a histogram holds them. Two classes are one 0/1 outcome."""
    counts = np.array(arms, dtype=float).transpose(1, 2, 0)
    totals = np.broadcast_to(counts.sum(axis=1, keepdims=True), counts.shape)
    sums = np.stack([totals, totals, counts, counts], axis=-1)
    sums = sums[:, 1:] if counts.shape[1] == 2 else sums
    return sums.reshape(len(sums), -1, 4), sums.shape[1]


@pytest.mark.parametrize(("table", "criterion", "smoothing"), WORKED)
def test_divergences_match_the_worked_tables(table, criterion, smoothing):
    treated, control = TABLES[table]
    sums, n_classes = class_sums(control, treated)
    parameters = SplitParameters(UPLIFT_CRITERIA[criterion], 2, n_classes, smoothing=smoothing, gain_ratio=True)
    assert score(sums, parameters) == pytest.approx(WORKED[table, criterion, smoothing], abs=1e-11)


@pytest.mark.parametrize(("table", "expected"), [("A", 0.5833333333333333), ("C", 0.16013071895424835), ("E", 0)])
def test_ddp_matches_the_worked_tables(table, expected):
    treated, control = TABLES[table]
    assert score(class_sums(control, treated)[0], SplitParameters(UPLIFT_CRITERIA["ddp"], 2))[0] == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("criterion", "expected"),
    [("kl", 0.15543159831595743), ("euclidean", 0.10191329181456764), ("chi2", 0.23548377155094838)],
)
def test_several_treatments_match_the_worked_table(criterion, expected):
    sums, _ = class_sums([[6, 3], [3, 3]], [[4, 8], [6, 2]], [[7, 3], [2, 8]])
    assert score(sums, SplitParameters(UPLIFT_CRITERIA[criterion], 3, smoothing=1))[0] == pytest.approx(expected)


def test_the_kl_ratio_is_in_bits():
    splits = [
        ([[7, 6], [6, 1]], [[7, 2], [6, 5]]),
        ([[4, 1], [6, 3], [0, 1], [3, 2]], [[4, 3], [0, 2], [4, 1], [5, 1]]),
    ]
    parameters = SplitParameters(UPLIFT_CRITERIA["kl"], 2, smoothing=1, gain_ratio=True)
    ratios = [score(class_sums(control, treated)[0], parameters)[1] for treated, control in splits]
    assert ratios == pytest.approx([0.09481844330595487, 0.09184282817288196])


@pytest.mark.parametrize("n_branches", [2, 3])
def test_significance_is_the_test_of_the_interaction_in_least_squares(n_branches):
    rng = np.random.default_rng(0)
    branch, arm = rng.integers(n_branches, size=200), rng.integers(2, size=200)
    y = rng.normal(size=200) + 0.5 * arm * branch
    main = np.column_stack([np.eye(n_branches)[branch], arm])
    full = np.column_stack([main, np.eye(n_branches)[branch][:, 1:] * arm[:, None]])
    expected = sm.OLS(y, full).fit().compare_f_test(sm.OLS(y, main).fit())[0]
    sums = moments(branch, arm, np.ones(200), y, (n_branches, 2))
    assert score(sums, SplitParameters(UPLIFT_CRITERIA["significance"], 2))[0] == pytest.approx(expected)


def test_variance_is_welchs_statistic_on_many_rows():
    rng = np.random.default_rng(1)
    branch, arm = rng.integers(2, size=(2, 100_000))
    y = rng.normal(size=100_000) * (1 + 2 * branch + arm) + 0.2 * arm * branch
    cells = [[y[(branch == b) & (arm == a)] for a in (0, 1)] for b in (0, 1)]
    uplifts = [treated.mean() - control.mean() for control, treated in cells]
    expected = (uplifts[0] - uplifts[1]) ** 2 / sum(cell.var() / len(cell) for pair in cells for cell in pair)
    sums = moments(branch, arm, np.ones(len(y)), y, (2, 2))
    assert score(sums, SplitParameters(UPLIFT_CRITERIA["variance"], 2))[0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("criterion", UPLIFT_CRITERIA)
@pytest.mark.parametrize("smoothing", [0, 1])
def test_pure_nodes_have_finite_gains_and_the_obvious_split_scores_best(criterion, smoothing):
    parameters = SplitParameters(UPLIFT_CRITERIA[criterion], 2, smoothing=smoothing, gain_ratio=True)
    none = [[20, 0], [20, 0]]
    obvious, muddled, nothing = (
        score(class_sums(none, treated)[0], parameters)[1] for treated in ([[0, 20], [20, 0]], [[9, 11], [11, 9]], none)
    )
    assert np.isfinite([obvious, muddled, nothing]).all()
    assert obvious > muddled
