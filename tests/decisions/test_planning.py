import numpy as np
import pytest
from matplotlib.figure import Figure
from statsmodels.stats.power import TTestIndPower
from statsmodels.stats.proportion import power_proportions_2indep

from winnable.decisions.planning import plan_experiment
from winnable.errors import InputError


def rate_power(effect, base_rate, rows, share, alpha=0.05):
    ratio = share / (1 - share)
    return power_proportions_2indep(effect, base_rate, rows * (1 - share), ratio, alpha, return_results=False)


@pytest.mark.parametrize(("base_rate", "effect", "share"), [(0.05, 0.01, 0.5), (0.3, -0.1, 0.1), (0.01, 0.002, 0.8)])
def test_rates_agree_with_statsmodels(base_rate, effect, share):
    rows = plan_experiment(base_rate=base_rate, effect=effect, control_share=share).rows
    assert rate_power(effect, base_rate, rows - 1, share) < 0.8 <= rate_power(effect, base_rate, rows, share)


@pytest.mark.parametrize(("effect", "share"), [(8, 0.5), (-1, 0.2), (0.05, 0.5)])
def test_amounts_agree_with_statsmodels(effect, share):
    plan = plan_experiment(sd=10, effect=effect, control_share=share, power=0.9, alpha=0.01)
    controls = TTestIndPower().solve_power(abs(effect) / 10, alpha=0.01, power=0.9, ratio=(1 - share) / share)
    assert plan.rows == pytest.approx(controls / share, abs=1, rel=1e-4)


def test_what_given_rows_can_do():
    plan = plan_experiment(base_rate=0.05, effect=0.01, rows=100_000)
    assert plan.power == pytest.approx(rate_power(0.01, 0.05, 100_000, 0.5))
    assert rate_power(0.01, 0.05, 100_000, plan.smallest_control_share) == pytest.approx(0.8, abs=1e-3)
    assert plan.smallest_control_share < 0.1
    assert rate_power(plan.smallest_effect, 0.05, 100_000, 0.5) == pytest.approx(0.8)
    assert plan_experiment(base_rate=0.05, effect=0.01, rows=5_000).smallest_control_share is None


def test_several_treatments_share_the_control_and_the_level():
    plan = plan_experiment(base_rate=0.1, effect=0.02, n_treatments=4)
    assert plan.control_share == pytest.approx(1 / 3)
    assert rate_power(0.02, 0.1, plan.rows / 2, 2 / 3, alpha=0.05 / 4) == pytest.approx(0.8, abs=1e-3)


def test_simulated_power():
    rng = np.random.default_rng(0)
    plan = plan_experiment(base_rate=0.1, effect=0.03, control_share=0.3, segment_share=0.25, segment_gap=0.02)

    def effect_and_variance(rows, effect):
        sizes = np.round(rows * np.array([0.3, 0.7])).astype(int)
        rates = rng.binomial(sizes, [0.1, 0.1 + effect], (20_000, 2)) / sizes
        return rates[:, 1] - rates[:, 0], (rates * (1 - rates) / sizes).sum(axis=1)

    effect, variance = effect_and_variance(plan.rows, 0.03)
    assert np.mean(effect**2 > 1.96**2 * variance) == pytest.approx(0.8, abs=0.025)
    first = effect_and_variance(plan.rows_for_segments * 0.25, 0.03)
    second = effect_and_variance(plan.rows_for_segments * 0.75, 0.01)
    assert np.mean((first[0] - second[0]) ** 2 > 1.96**2 * (first[1] + second[1])) == pytest.approx(0.8, abs=0.01)


def test_segments_need_four_times_the_rows_and_the_curve_shows_it():
    plan = plan_experiment(sd=1, effect=0.05)
    assert plan.rows_for_segments == pytest.approx(4 * plan.rows, rel=1e-3)
    curve = plan.power_curve()
    assert np.interp(plan.rows_for_segments, curve["rows"], curve["segment_power"]) == pytest.approx(0.8, abs=0.002)
    assert f"{plan.rows:,} rows" in plan.plot(Figure().subplots()).get_legend().get_texts()[0].get_text()
    assert f"{plan.rows_for_segments:,} rows" in repr(plan)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"base_rate": 5}, "base_rate is 5"),
        ({"base_rate": None}, "either"),
        ({"sd": 2}, "either"),
        ({"effect": 0}, "difference of 0"),
        ({"effect": 1}, "no rate"),
        ({"effect": 1e-9}, "would take over"),
        ({"power": 80}, "power is 80"),
        ({"control_share": 1}, "control_share is 1"),
        ({"rows": 3}, "rows is 3"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        plan_experiment(**{"base_rate": 0.05, "effect": 0.01, **change})
