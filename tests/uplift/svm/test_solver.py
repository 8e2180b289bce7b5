import json

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

from winnable.uplift.svm.planes import planes_for_penalty
from winnable.uplift.svm.problem import Penalty, Problem
from winnable.uplift.svm.solver import GAP_TOLERANCE, solve


def random_problem(rows, width, seed, *, scale=1.0, tied=False):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(3, size=(rows, width)).astype(float) if tied else rng.normal(size=(rows, width))
    is_positive = matrix[:, 0] - matrix[:, 0].mean() + rng.normal(size=rows) > 0
    return Problem(matrix * scale, is_positive, rng.choice([0.0, 0.5, 1.0, 3.0], rows))


def slack(problem, planes):
    """How far each row falls short of the plane for which it pays C2."""
    z = np.where(problem.is_positive, 1, -1)
    return np.maximum(0, 1 - z * (planes.solution.scores - np.where(problem.is_positive, *planes.thresholds[::-1])))


def oracle(problem, penalty):
    z = np.where(problem.is_positive, 1, -1)
    w, b = cp.Variable(problem.width), cp.Variable(2)
    objective = cp.sum_squares(w) / 2
    for plane, costs in enumerate([(penalty.c1, penalty.c2), (penalty.c2, penalty.c1)]):
        shortfall = cp.pos(1 - cp.multiply(z, problem.matrix @ w - b[plane]))
        objective += (problem.weight * np.where(z > 0, *costs)) @ cp.power(shortfall, penalty.power)
    return cp.Problem(cp.Minimize(objective)).solve(solver=cp.CLARABEL), w.value


def test_worked_solutions(shared):
    table = pd.read_csv(shared / "worked" / "usvm_40.csv")
    group_size = table.groupby("treated")["y"].transform("size").to_numpy()
    for case in json.loads((shared / "worked" / "usvm_40_solutions.json").read_text())["cases"]:
        weight = np.ones(40) if case["weights"] == "unit" else 20 / group_size
        problem = Problem(table[["x1", "x2"]].to_numpy(), (table["treated"] == table["y"]).to_numpy(), weight)
        planes = planes_for_penalty(problem, Penalty(case["C1"], case["C2"], case["p"]), None)
        assert planes.solution.objective == pytest.approx(case["objective"], rel=1e-8)
        assert planes.solution.w == pytest.approx(case["w"], abs=2e-7)
        assert planes.thresholds == pytest.approx(case["b"], abs=2e-7)
        assert slack(problem, planes).max() == pytest.approx(case["max_C2_slack"], abs=1e-6)
        if case["n_pos_neutral_neg"]:
            assert planes.shares * 40 == pytest.approx(case["n_pos_neutral_neg"])


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize(
    ("problem", "c1", "c2"),
    [
        (random_problem(300, 5, 0), 1, 1.5),
        (random_problem(300, 5, 1), 0.001, 0.004),
        (random_problem(200, 3, 2, scale=1000), 1, 2),
        (random_problem(300, 4, 3, tied=True), 1, 1.3),
        (random_problem(40, 60, 4), 10, 30),
        (random_problem(100, 2, 5), 1000, 1000),
    ],
)
def test_agrees_with_cvxpy(problem, c1, c2, power):
    least, w = oracle(problem, Penalty(c1, c2, power))
    solution = solve(problem, Penalty(c1, c2, power))
    assert solution.objective == pytest.approx(least, rel=1e-6)
    assert solution.w == pytest.approx(w, abs=1e-3 * np.abs(w).max())
    assert solution.gap <= 100 * GAP_TOLERANCE


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("seed", range(3))
class TestLemmas:
    def test_c2_below_c1_reverses_the_planes(self, power, seed):
        problem = random_problem(150, 3, seed)
        reversed_upper, reversed_lower = planes_for_penalty(problem, Penalty(1, 0.5, power), None).thresholds
        upper, lower = planes_for_penalty(problem, Penalty(1, 2, power), None).thresholds
        assert reversed_upper < reversed_lower
        assert upper > lower

    def test_equal_penalties_leave_nobody_neutral(self, power, seed):
        planes = planes_for_penalty(random_problem(150, 3, seed), Penalty(1, 1, power), None)
        assert planes.thresholds[0] == planes.thresholds[1]
        assert planes.shares[1] == 0

    def test_a_large_ratio_penalizes_nobody_for_crossing_both_planes(self, power, seed):
        problem = random_problem(150, 3, seed)
        planes = planes_for_penalty(problem, Penalty(1, 1e5, power), None)
        assert slack(problem, planes)[problem.weight > 0].max() < (1e-9 if power == 1 else 0.01)
        assert planes.shares[1] > 0.8
