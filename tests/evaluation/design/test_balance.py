import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import hypergeom

from winnable.data.experiment import check_experiment
from winnable.evaluation.design.assignment import find_predictors_of_arm
from winnable.evaluation.design.balance import balance
from winnable.evaluation.design.permutation import two_by_two_p_values
from winnable.evaluation.design.predictors_of_arm import arm_p_values


def experiment_of(table, arm, **roles):
    return check_experiment(table, np.zeros(len(arm)), treatment=arm, control=0, for_fitting=False, **roles)


@pytest.mark.parametrize(("n_rows", "n_arm"), [(20, 10), (40, 5), (300, 30), (5_000, 50), (5_000, 2_500)])
def test_the_exact_chance_of_a_tiny_p_value_is_no_larger(n_rows, n_arm):
    for size in {1, 2, 3, 5, 10, n_rows // 10, n_rows // 2}:
        counts = np.arange(max(0, size + n_arm - n_rows), min(size, n_arm) + 1)
        chances = hypergeom.pmf(counts, n_rows, n_arm, size)
        p_values = two_by_two_p_values(counts, np.full(len(counts), size), n_arm, n_rows)
        for level in (1e-3, 1e-5, 1e-7):
            assert chances[p_values <= level].sum() <= 1.3 * level


def awkward_columns(rng, rows, copies, unit=None):
    columns = {}
    for copy in range(copies):
        shared = 0 if unit is None else rng.normal(size=unit.max() + 1)[unit]
        columns[f"skewed{copy}"] = np.exp(3 * (rng.normal(size=rows) + shared))
        columns[f"rare{copy}"] = rng.normal(size=rows) + shared > 2.3
        columns[f"zeros{copy}"] = (rng.random(rows) < 0.03) * rng.lognormal(size=rows)
        columns[f"many{copy}"] = pd.Categorical((rng.normal(size=rows) + shared) * 12 // 1)
    return pd.DataFrame(columns)


@pytest.mark.parametrize("design", ["tiny", "90/10", "weights", "few units", "units that mix arms"])
def test_level_on_clean_experiments(design):
    rng = np.random.default_rng(0)
    rows = 24 if design == "tiny" else 600
    arm, roles = (np.arange(rows) < (6 if design == "tiny" else 60)).astype(int), {}
    if design == "weights":
        roles["sample_weight"] = rng.lognormal(size=rows)
    elif design == "few units":
        roles["unit"], arm = np.arange(rows) // 50, (np.arange(rows) < 200).astype(int)
    elif design == "units that mix arms":
        roles["unit"] = np.arange(rows) // 8
    p_values = arm_p_values(experiment_of(awkward_columns(rng, rows, 100, roles.get("unit")), arm, **roles))
    assert np.mean(p_values < 0.05) <= 0.06
    assert p_values.min() > 3e-4


@pytest.mark.parametrize("design", ["rows", "weights", "units"])
def test_power_against_every_kind_of_dependence(design):
    rng = np.random.default_rng(0)
    rows = 20_000
    unit = np.arange(rows) // (4 if design == "units" else 1)
    arm = rng.integers(3, size=rows)[unit]
    hit, noise = arm == 2, rng.normal(size=rows)
    table = pd.DataFrame(
        {
            "clean": noise,
            "shift": noise + 0.15 * hit,
            "spread": noise * (1 + 0.2 * hit),
            "rare": hit * (rng.random(rows) < 0.015) * rng.lognormal(size=rows),
            "blank": np.where(hit & (noise > 2), np.nan, 1.0),
            "one category": np.where(hit & (noise > 2), 0, rng.integers(1, 2_000, size=rows)).astype(str),
            "date": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(300, size=rows) + 20 * hit, unit="D"),
        }
    )
    roles = {"rows": {}, "weights": {"sample_weight": 1 + rng.random(rows)}, "units": {"unit": unit}}[design]
    assert find_predictors_of_arm(experiment_of(table, arm, **roles), {}, None) == list(table.columns[1:])


def test_power_against_thousands_of_mildly_lopsided_categories():
    rng = np.random.default_rng(0)
    town = rng.integers(4_000, size=20_000)
    arm = (rng.random(len(town)) < 0.38 + 0.24 * (town % 2)).astype(int)
    assert find_predictors_of_arm(experiment_of(pd.DataFrame({"town": town.astype(str)}), arm), {}, None) == ["town"]


def test_the_interval_matches_clustered_least_squares():
    rng = np.random.default_rng(0)
    unit = np.arange(4_000) // 10
    arm, weight = unit % 2, 1 + rng.random(len(unit))
    x = rng.normal(size=400)[unit] + rng.normal(size=len(unit)) + 0.3 * arm
    row = balance(pd.DataFrame({"x": x}), treatment=arm, sample_weight=weight, unit=unit).iloc[0]
    fit = sm.WLS(x, sm.add_constant(arm), weight).fit(cov_type="cluster", cov_kwds={"groups": unit})
    spread = np.sqrt(np.mean([np.cov(x[arm == a], aweights=weight[arm == a], ddof=0) for a in (0, 1)]))
    assert row["difference"] == pytest.approx(fit.params[1] / spread)
    assert row["upper"] - row["lower"] == pytest.approx(np.ptp(fit.conf_int()[1]) / spread, rel=0.015)


def test_intervals_cover():
    rng = np.random.default_rng(0)
    arm = (np.arange(300) < 60).astype(int)
    table = balance(rng.normal(size=(300, 600)) + 0.2 * arm[:, None], treatment=arm)
    assert 0.93 <= np.mean((table["lower"] < 0.2) & (table["upper"] > 0.2)) <= 0.97


def test_the_true_propensity_restores_balance():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=5_000)})
    chance = 1 / (1 + np.exp(-table["x"]))
    table["arm"] = rng.random(len(table)) < chance
    assert balance(table, treatment="arm")["predicts_arm"].all()
    weighted = balance(table, treatment="arm", propensity=chance).iloc[0]
    assert weighted["lower"] < 0 < weighted["upper"]
    assert not weighted["predicts_arm"]


def test_terms_of_categories_blanks_and_constants():
    table = pd.DataFrame({"arm": [0, 0, 1, 1], "c": ["a", "b", "a", None], "x": [1, 2, None, None], "k": 0.1})
    result = balance(table, treatment="arm").set_index("term")
    assert list(result.index) == ["c=a", "c=b", "c is blank", "x", "x is blank", "k"]
    assert result.loc["c=b", ["control_mean", "treated_mean"]].tolist() == [0.5, 0]
    assert result.loc[["x is blank", "k"], "difference"].tolist() == [np.inf, 0]
