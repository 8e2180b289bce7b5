import json

import numpy as np
import pandas as pd
import pytest
from tables import ab_table

from winnable.data.experiment import check_experiment
from winnable.errors import AssignmentError, InputError, LeakError
from winnable.evaluation.design.assignment import ASSIGNMENTS, settle_assignment


def settle(table, assignment="check", vouch=(), **roles):
    experiment = check_experiment(table, **{"y": "y", "treatment": "arm", **roles})
    return settle_assignment(experiment, assignment, vouch, 0, 1)


def steered_table():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 3_000)
    chance = 0.5 + 0.3 * x
    return pd.DataFrame({"x": x, "arm": rng.random(len(x)) < chance, "y": rng.normal(x)}), chance


def test_a_column_that_steers_the_arm_stops_until_the_user_decides():
    table, chance = steered_table()
    with pytest.raises(AssignmentError, match=r"'x' predicts the arm.*observational.*unit=.*random") as caught:
        settle(table, vouch=["x"])
    assert "--ignore" in caught.value.for_command_line
    assert settle(table, "random").propensity is None
    np.testing.assert_allclose(settle(table, propensity=chance).propensity[:, 1], chance)


def test_observational_data_gets_propensities():
    table, chance = steered_table()
    assert np.abs(settle(table, "observational").propensity[:, 1] - chance).mean() < 0.06


@pytest.mark.parametrize("assignment", ASSIGNMENTS)
def test_no_assignment_lifts_a_leak(assignment):
    with pytest.raises(LeakError, match=r"'bought' all but restates.*vouch="):
        settle(ab_table().eval("bought = y"), assignment)


def test_vouching():
    table = ab_table().eval("bought = y")
    assert settle(table, vouch=["bought"]).n_rows == settle(table, vouch="bought").n_rows == 400
    with pytest.raises(InputError, match=r"'buoght'.*'segment', 'bought'"):
        settle(table, vouch=["buoght"])


def test_one_stop_names_both_kinds_of_fault():
    with pytest.raises(LeakError) as caught:
        settle(ab_table().eval("bought = y").eval("opened = arm"))
    assert isinstance(caught.value, AssignmentError)
    assert caught.value.columns == ("bought", "opened")


def test_too_few_units():
    with pytest.raises(InputError, match="Arm 0 has 2 units"):
        settle(ab_table().assign(shop=lambda t: t["segment"] + t["arm"].astype(str)), "random", unit="shop")


def test_hillstrom_names_what_came_after_the_mail(shared):
    table = pd.read_csv(shared / "data" / "hillstrom.csv.gz")
    with pytest.raises(AssignmentError) as caught:
        settle(table, y="visit", treatment="segment", control="No E-Mail")
    assert caught.value.columns == ("conversion", "spend")


def test_real_experiments_pass_quietly(shared):
    for name, about in json.loads((shared / "data" / "columns.json").read_text()).items():
        if name == "ihdp":
            continue
        table = pd.read_csv(shared / "data" / f"{name}.csv.gz")
        features = table[[feature for feature in about["features"] if feature != "hhsize"]]
        roles = {"treatment": table[about["treatment"]], "control": about["control"], "unit": table.get("school")}
        for outcome in about["outcomes"]:
            assert settle(features, y=table[outcome], **roles).propensity is None
