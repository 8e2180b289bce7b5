import itertools
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from scipy.optimize import linprog

from winnable.decisions.allocation import allocate
from winnable.errors import InputError


def best_profit(gain, cost, budget, cap, whole_rows=False):
    n, k = gain.shape
    rows = [sparse.kron(sparse.eye(n), np.ones((1, k))), np.broadcast_to(cost, gain.shape).reshape(1, -1)]
    limits = [*np.ones(n), budget, n if cap is None else cap]
    rows.append(np.ones((1, n * k)))
    return -linprog(-gain.ravel(), sparse.vstack(rows), limits, bounds=(0, 1), integrality=int(whole_rows)).fun


def earned(table, choice):
    rows = np.flatnonzero(choice >= 0)
    return table[rows, choice[rows]]


def problem(kind, rng, n):
    uplift, value, cost = rng.normal(0.03, 0.04, (n, 3)) * [1, 1.5, 2.5], rng.lognormal(4, 0.5, n), [0.3, 1.1, 2.9]
    if kind == "costs by row":
        cost = rng.lognormal(0, 1, (n, 3))
    elif kind == "ties":
        uplift, value = uplift[rng.integers(4, size=n)], np.full(n, 90.0)
    elif kind == "a free treatment":
        cost = [0, 1.1, 2.9]
    return uplift, value, np.broadcast_to(cost, (n, 3))


@pytest.mark.parametrize("kind", ["costs by arm", "costs by row", "ties", "a free treatment"])
@pytest.mark.parametrize("cap", [None, 150, 400])
@pytest.mark.parametrize("budget", [150.37, 500])
def test_reaches_the_linear_bound(kind, cap, budget):
    uplift, value, cost = problem(kind, np.random.default_rng(0), 800)
    gain = uplift * value[:, None] - cost
    result = allocate(uplift, value=value, cost=cost, budget=budget, max_contacts=cap)
    bound = best_profit(gain, cost, budget, cap)
    assert earned(cost, result.choice).sum() <= budget
    assert result.contacts <= (cap or 800)
    assert (earned(gain, result.choice) > 0).all()
    assert result.profit == pytest.approx(earned(gain, result.choice).sum())
    if result.profit < 0.999 * bound:
        # Only where whole rows cannot come that close, as when every cost is a multiple of 0.1.
        assert result.profit >= best_profit(gain, cost, budget, cap, whole_rows=True) - 1e-9
    path = result.path()
    assert np.interp(budget, path["budget"], path["profit"]) == pytest.approx(bound, rel=1e-3 if cap else 1e-7)


@pytest.mark.parametrize("kind", ["costs by arm", "costs by row", "ties", "a free treatment"])
@pytest.mark.parametrize(("cap", "budget"), [(300, 400.1), (4_000, 5_000.3), (9_000, 3_000), (17_000, 20_000)])
def test_setting_decided_rows_aside_under_a_cap_changes_nothing(kind, cap, budget, monkeypatch):
    uplift, value, cost = problem(kind, np.random.default_rng(2), 20_000)
    fast = allocate(uplift, value=value, cost=cost, budget=budget, max_contacts=cap)
    monkeypatch.setattr("winnable.decisions.knapsack._FEW_ROWS", 20_000)
    slow = allocate(uplift, value=value, cost=cost, budget=budget, max_contacts=cap)
    assert fast.contacts <= cap
    assert fast.total_cost <= budget
    assert fast.profit == pytest.approx(slow.profit, rel=2e-5)


@pytest.mark.parametrize("cap", [None, 0, 2])
def test_small_problems_are_solved_exactly(cap):
    rng = np.random.default_rng(1)
    choices = np.array(list(itertools.product(range(-1, 3), repeat=6)))
    for kind in ["costs by arm", "costs by row", "ties", "a free treatment"] * 15:
        uplift, value, cost = problem(kind, rng, 6)
        gains, costs = (np.pad(table, ((0, 0), (0, 1))) for table in (uplift * value[:, None] - cost, cost))
        budget = rng.uniform(0, 7)
        allowed = costs[np.arange(6), choices].sum(axis=1) <= budget
        allowed &= (choices >= 0).sum(axis=1) <= (6 if cap is None else cap)
        result = allocate(uplift, value=value, cost=cost, budget=budget, max_contacts=cap)
        assert result.profit == pytest.approx(gains[np.arange(6), choices].sum(axis=1)[allowed].max())


def test_without_limits_each_row_gets_its_best_and_ties_go_to_the_cheaper():
    result = allocate([[3, 1], [1, 5], [1, 2], [-1, 0], [4, 5]], value=1, cost=[1, 2], treatments=["mail", "call"])
    assert result.choice.tolist() == [0, 1, -1, -1, 0]
    assert result.actions("none").tolist() == ["mail", "call", "none", "none", "mail"]
    assert result.totals().to_numpy().tolist() == [[2, 2, 5], [1, 2, 3]]
    assert "treat 3 of 5 rows" in repr(result)
    assert result.plot(Figure().subplots()).lines[1].get_xydata().tolist() == [[4, 8]]


@pytest.mark.parametrize("limit", [{"budget": 1_500}, {"max_contacts": 3_000}])
def test_one_treatment_goes_to_the_top_and_to_earlier_rows_among_equals(limit):
    for uplift in (np.random.default_rng(0).random(50_000), np.arange(50_000) % 2):
        chosen = np.flatnonzero(allocate(uplift, value=10, cost=0.5, **limit).choice == 0)
        np.testing.assert_array_equal(chosen, np.sort(np.argsort(-uplift, kind="stable")[:3_000]))


def test_what_is_left_after_a_large_item_is_used():
    cost = np.r_[600, 600, np.full(1_000, 0.5)]
    assert allocate(np.r_[6_000, 5_900, np.ones(1_000)], value=1, cost=cost, budget=1_000).profit == 5_400 + 400


@pytest.mark.parametrize("kind", [float, np.float32])
@pytest.mark.parametrize("cost", ["0.1", "0.07", "0.25", "19.99", "0.0035"])
def test_money_adds_up_as_decimals_do(cost, kind):
    for count in (0, 3, 7, 30, 1_000, 100_003):
        budget, uplift = count * Decimal(cost), np.ones(count + 50)
        result = allocate(uplift, value=100, cost=np.full(len(uplift), kind(cost)), budget=float(budget))
        assert (result.contacts, result.total_cost) == (count, float(budget))
        if count:
            short = float(budget - Decimal("0.0001"))
            assert allocate(uplift, value=100, cost=kind(cost), budget=short).contacts == count - 1


def test_unequal_costs_that_add_up_to_the_budget_all_fit():
    for seed in range(30):
        cents = np.random.default_rng(seed).integers(1, 999, 300)
        assert allocate(np.ones(300), value=10, cost=cents / 100, budget=cents.sum() / 100).contacts == 300


def test_a_coupon_is_wasted_on_those_who_buy_anyway():
    result = allocate([0.1, 0.1], value=50, cost=0.5, conversion_cost=10, treated_outcome=[0.9, 0.2])
    assert result.choice.tolist() == [-1, 0]
    assert (result.profit, result.total_cost) == pytest.approx((2.5, 2.5))


def test_costs_are_matched_by_label():
    uplift = pd.DataFrame({"mail": [2.0, 2, 0], "call": [9.0, 3, 0]})
    for cost in ({"call": 5, "mail": 1}, pd.Series({"call": 5, "mail": 1}), pd.DataFrame({"call": [5] * 3, "mail": 1})):
        assert allocate(uplift, value=1, cost=cost).choice.tolist() == [1, 0, -1]


@pytest.mark.parametrize("labels", [("mail", "call"), (1, 2), (0, 1)])
@pytest.mark.parametrize("n_rows", [2, 3])
def test_a_series_of_costs_is_matched_by_label_whatever_the_rows(labels, n_rows):
    uplift = pd.DataFrame([[2.0, 9], [2, 3], [0, 0]], columns=labels).head(n_rows)
    cost = pd.Series([5, 1], labels[::-1])
    assert allocate(uplift, value=1, cost=cost).choice.tolist() == [1, 0, -1][:n_rows]


def test_no_rows_and_harms():
    assert allocate(np.empty((0, 2)), value=1, cost=[1, 2], budget=3).profit == 0
    assert allocate([-0.1, 0.1], value=-100, cost=1).choice.tolist() == [0, -1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"budget": -1}, "budget is -1"),
        ({"budget": math.nan}, "budget is nan"),
        ({"max_contacts": 1.5}, "whole number"),
        ({"cost": {"a": 1, "b": 1, "z": 1}}, "cost for 'z'"),
        ({"cost": {"a": 1}}, "no cost for 'b'"),
        ({"cost": [1, 2, 3]}, r"shape \(3,\)"),
        ({"cost": [1]}, r"shape \(1,\)"),
        ({"cost": [1, -2]}, "cost is -2"),
        ({"cost": None}, "blank"),
        ({"value": [1, None, 2]}, "value.*blank in 1 row"),
        ({"value": "high"}, "'high'"),
        ({"value": pd.Series([1, 2, 3], index=[2, 1, 0])}, "index"),
        ({"uplift": np.array([[1, np.nan]])}, "uplift.*blank"),
        ({"conversion_cost": 5}, "treated_outcome="),
        ({"treated_outcome": np.ones((3, 2))}, "conversion_cost"),
        ({"treatments": ["a", "b", "control"]}, "leave out the control"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        allocate(**{"uplift": pd.DataFrame(np.ones((3, 2)), columns=["a", "b"]), "value": 1, "cost": 1, **change})
