import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import winnable as wn
from winnable.decisions.constraints import Limits, best_shares


def optimum(gain, constraints, weight):
    """The whole linear program, with a variable for each row and treatment."""
    usages = [(one.usage * weight[:, None]).ravel() for one in constraints]
    lines = sparse.vstack([np.array(usages), sparse.kron(sparse.eye(len(gain)), np.ones((1, gain.shape[1])))])
    bounds = [*(one.bound for one in constraints), *np.ones(len(gain))]
    return -linprog(-(gain * weight[:, None]).ravel(), lines, bounds).fun


@pytest.mark.parametrize("seed", range(12))
def test_caps_and_a_budget_are_met_together_at_the_optimum(seed):
    rng = np.random.default_rng(seed)
    rows, labels = 300, ["a", "b", "c"]
    # Few kinds of row make ties, as a tree does.
    kind = rng.integers(0, [1, 4, rows][seed % 3], rows)
    uplift, cost = rng.uniform(0, 6, (rows, 3))[kind], rng.uniform(0, 2, (rows, 3)).round(1)[kind * (seed % 2)]
    budget, caps = [None, 60][seed // 6], {"a": 40, "c": int(rng.integers(0, 30)), None: 150}
    constraints, weight = Limits.check(budget, caps).constraints(cost, labels), rng.uniform(0.2, 2, rows)
    shares = best_shares(uplift - cost, constraints, weight)
    assert shares.use(uplift - cost, weight) == pytest.approx(optimum(uplift - cost, constraints, weight))
    plan = wn.allocate(uplift, value=1, cost=cost, budget=budget, max_contacts=caps, treatments=labels)
    assert (plan.totals()["rows"] <= [40, rows, caps["c"]]).all()
    assert plan.contacts <= 150
    assert plan.total_cost <= (budget or np.inf)
    assert plan.net_gain.min() >= 0
    best = optimum(uplift - cost, constraints, np.ones(rows))
    assert plan.profit == pytest.approx(best, rel=0.02 if budget else 1e-9)


def test_a_scarce_treatment_goes_where_it_adds_most_to_the_next_best():
    plan = wn.allocate([[10, 9], [5, 1]], value=1, cost=0.5, max_contacts={"call": 1}, treatments=["call", "mail"])
    assert plan.actions("none").tolist() == ["mail", "call"]
    assert plan.path(3)["profit"].tolist() == pytest.approx([0, 9.5, 13])
