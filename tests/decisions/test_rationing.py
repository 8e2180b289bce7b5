import numpy as np
import pytest

import winnable as wn
from winnable.decisions.constraints import Limits
from winnable.decisions.rationing import rations_of
from winnable.decisions.rule import Offers, Rule


def actions(gain, cost, budget):
    rule = Rule(tuple(range(gain.shape[1])), None, None, Limits(budget))
    return rule.actions(Offers(gain, cost), np.arange(len(gain)))


@pytest.mark.parametrize("seed", range(12))
def test_the_list_keeps_to_the_budget_and_earns_what_the_knapsack_does(seed):
    rng, rows, count = np.random.default_rng(seed), 2_000, 1 + seed % 3
    uplift = rng.normal(2, 3, (rows, count))[rng.integers(0, [rows, 5][seed % 2], rows)]
    cost = rng.lognormal(0, 1, (rows, count)) if seed < 6 else np.tile([0.3, 1.1, 0][:count], (rows, 1))
    found, best = actions(uplift - cost, cost, 150.2), wn.allocate(uplift, value=1, cost=cost, budget=150.2)
    assert found.cost.sum() <= 150.2 + 1e-11
    assert found.net_gain.min() >= 0
    assert found.net_gain.sum() == pytest.approx(best.profit, rel=1e-3)


def test_what_is_left_after_a_large_item_is_used():
    cost = np.r_[600, 600, np.full(1_000, 0.5)][:, None]
    assert actions(np.r_[5_400, 5_300, np.full(1_000, 0.5)][:, None], cost, 1_000).net_gain.sum() == 5_400 + 400


def test_unequal_costs_that_add_up_to_the_budget_all_fit_and_a_cent_less_is_too_little():
    cents = np.random.default_rng(0).integers(1, 999, (100_000, 1))
    for short in (0, 1):
        assert np.sum(actions(np.ones(cents.shape), cents / 100, (cents.sum() - short) / 100).arm == 0) == short


@pytest.mark.parametrize(
    ("cost", "budget", "rows"), [(1 / 3, 10, 30), (0.1, 0.3, 3), (1e300, 0, 0), (1e-300, 1e300, 40)]
)
def test_one_cost_for_all_buys_as_many_rows_as_it_goes_into_the_budget(cost, budget, rows):
    (ration,) = rations_of(Limits(budget), ["offer"], [cost], [])
    assert min(ration.units, 40) == rows


def test_of_two_equal_gains_the_cheaper_is_taken():
    assert actions(np.array([[2.0, 2.0]]), np.array([[3.0, 1.0]]), None).arm.tolist() == [2]
