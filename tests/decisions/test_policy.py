import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from tables import ab_table

from winnable.data.experiment import check_experiment
from winnable.decisions.policy import policy_value, policy_value_of
from winnable.errors import AssignmentError, InputError

AB = ab_table()
TREAT_A = (AB["segment"] == "A").astype(int)
AB_RATES = np.where(TREAT_A.to_numpy()[:, None], [0.1, 0.3], [0.5, 0.1])


def test_always_one_arm_is_that_arms_mean():
    rng = np.random.default_rng(0)
    arm = rng.choice(["none", "mail", "call"], 900, p=[0.1, 0.6, 0.3])
    y, weight = rng.lognormal(size=900), rng.integers(3, size=900)
    for label in ("none", "mail", "call"):
        result = policy_value(y, np.full(900, label), treatment=arm, control="none")
        assert result.value == pytest.approx(y[arm == label].mean(), rel=1e-12)
        assert result.standard_error == pytest.approx(pd.Series(y[arm == label]).sem())
        weighted = policy_value(y, label, treatment=arm, control="none", sample_weight=weight)
        assert weighted.value == pytest.approx(np.average(y, weights=weight * (arm == label)), rel=1e-12)
    assert result.over_everybody["call"].value == result.over_everybody["call"].upper == 0


def test_rivals_on_a_known_table():
    result = policy_value(AB["y"], TREAT_A, treatment=AB["arm"], predictions=AB_RATES)
    assert (result.value, result.share_treated) == pytest.approx((0.4, 0.5))
    assert result.to_frame()["rival_value"].tolist() == pytest.approx([0.3, 0.2, 0.1])
    assert "likeliest buyers" in repr(result)
    assert len(result.plot(Figure().subplots()).get_yticklabels()) == 3


def test_money():
    value = np.where(TREAT_A, 100, 10)
    result = policy_value(AB["y"], TREAT_A, treatment=AB["arm"], value=value, cost=2, conversion_cost=10)
    assert result.value == pytest.approx((0.3 * 90 - 2 + 0.5 * 10) / 2)
    assert result.over_nobody.value == pytest.approx((0.2 * 100 - 0.3 * 10 - 2) / 2)
    assert result.over_buyers is None


def test_repeated_rows_add_no_precision_given_their_unit():
    once = policy_value(AB["y"], TREAT_A, treatment=AB["arm"])
    rows = np.tile(np.arange(400), 4)
    y, choice, arm = (column.to_numpy()[rows] for column in (AB["y"], TREAT_A, AB["arm"]))
    assert policy_value(y, choice, treatment=arm, unit=rows).standard_error == pytest.approx(once.standard_error)


@pytest.mark.parametrize("design", ["poor predictions", "propensity and weights", "units"])
def test_intervals_cover(design):
    rng = np.random.default_rng(0)
    rows, covered = 600, []
    unit = np.arange(rows) // (10 if design == "units" else 1)
    for _ in range(700):
        x = rng.uniform(-1, 1, rows)
        chance = 0.5 + 0.3 * x if design == "propensity and weights" else np.full(rows, 0.7)
        arm = (rng.random(rows)[unit] < chance).astype(int)
        y = 5 + 2 * x + arm * x + rng.normal(size=rows)[unit]
        roles = {"propensity and weights": {"propensity": chance, "sample_weight": 0.2 + rng.random(rows)}}
        roles["units"] = {"unit": unit}
        experiment = check_experiment(None, y, treatment=arm, for_fitting=False, **roles.get(design, {}))
        predictions = np.column_stack([3 - x, 4 - x]) if design == "poor predictions" else None
        result = policy_value_of(experiment, (x > 0).astype(int), predictions=predictions)
        truths = [(result.estimate, 5.25), (result.over_nobody, 0.25), (result.over_everybody[1], 0.25)]
        truths += [(result.over_buyers, 0.5)] if result.over_buyers else []
        covered.append([estimate.lower <= truth <= estimate.upper for estimate, truth in truths])
    assert all(0.93 <= coverage <= 0.97 for coverage in np.mean(covered, axis=0))


def test_features_narrow_the_interval_and_correct_for_who_was_treated():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(-1, 1, 3_000)})
    x, noise = table["x"], rng.normal(size=len(table))
    choice, arm = (x > 0).astype(int), rng.integers(2, size=len(table))
    y = 8 * x + arm * x + noise
    assert policy_value(y, choice, treatment=arm, X=table).over_nobody.standard_error < 0.04
    assert policy_value(y, choice, treatment=arm).over_nobody.standard_error > 0.07

    table["arm"] = rng.random(len(table)) < 0.5 + 0.3 * x
    table["y"] = 3 * x + table["arm"] * x + noise
    with pytest.raises(AssignmentError, match="choice predicts the arm"):
        policy_value(table["y"], choice, treatment=table["arm"])
    gain = policy_value("y", choice, treatment="arm", X=table, assignment="observational").over_nobody
    assert gain.value == pytest.approx(0.25, abs=0.08)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"choice": TREAT_A - 1}, "-1"),
        ({"choice": TREAT_A.where(TREAT_A > 0)}, "blank"),
        ({"choice": TREAT_A[::-1]}, "index"),
        ({"choice": [0, 1]}, "length"),
        ({"cost": 1}, "value="),
        ({"predictions": AB_RATES[:, 0]}, "every arm"),
        ({"assignment": "observational"}, "X="),
        ({"level": 95}, "level"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        policy_value(**{"y": AB["y"], "choice": TREAT_A, "treatment": AB["arm"], **change})
