import numpy as np
import pytest
from partitions import in_partitions, sorted_by
from tables import mixed_experiment, step_experiment

import winnable as wn
from winnable import backend


@pytest.fixture(scope="module")
def table():
    X, y, arm, _ = step_experiment(6_000, treated_share=0.8)
    rng = np.random.default_rng(1)
    amount = 1e6 + y * rng.lognormal(size=len(y))
    extra = {"weight": rng.uniform(0.2, 3, len(y)), "chance": np.where(X["x2"] > 0, 0.78, 0.82), "amount": amount}
    return sorted_by(X.assign(y=y, arm=arm, coarse=X["x0"].round(), flat=1.0, **extra), "arm")


@pytest.mark.parametrize(
    ("outcome", "score", "roles"),
    [
        ("y", "coarse", {"sample_weight": "weight"}),
        ("amount", "x0", {"propensity": "chance"}),
    ],
)
def test_one_block_gives_one_machines_curves_and_effects(table, outcome, score, roles):
    def evaluate(rows):
        options = {"treatment": rows["arm"], **{role: rows[name] for role, name in roles.items()}}
        return wn.uplift_curve(rows[outcome], rows[score], **options), wn.average_effect(rows[outcome], **options)

    (curve, effect), (expected, expected_effect) = evaluate(in_partitions(table)), evaluate(table)
    assert (curve.auuc, effect) == (expected.auuc, expected_effect)
    np.testing.assert_array_equal(curve.gain, expected.gain)


@pytest.mark.parametrize("roles", [{}, {"unit": "shop"}, {"strata": "coarse", "sample_weight": "weight"}])
def test_averaging_blocks_moves_an_estimate_far_less_than_its_error(table, roles, monkeypatch):
    monkeypatch.setattr(backend, "_FEWEST_ROWS_A_PARTITION", 3_000)
    table = table.assign(shop=table.index // 2, coarse=table["x1"] > 0)

    def evaluate(rows):
        options = {"treatment": rows["arm"], **{role: rows[name] for role, name in roles.items()}}
        curve = wn.uplift_curve(rows["y"], rows["x0"], **options)
        assert wn.auuc_score(rows["y"], rows["x0"], **options) == pytest.approx(curve.area_above_random)
        return curve.auuc, wn.average_effect(rows["y"], **options)

    for found, wanted in zip(evaluate(in_partitions(table)), evaluate(table), strict=True):
        assert 0 < abs(found.value - wanted.value) < wanted.standard_error / 4
        assert found.standard_error == pytest.approx(wanted.standard_error, rel=0.03)


def test_several_treatments_take_their_own_columns():
    table = mixed_experiment(3_000)
    model = wn.UpliftForest(10, control="none", random_state=0).fit(table, "y", treatment="arm")
    rows = in_partitions(table)
    assert model.score(rows, "y") == pytest.approx(model.score(table, "y"))
    scores = model.predict(rows)[["uplift_mail", "uplift_call"]]
    found = wn.uplift_at(rows["y"], scores, 0.3, treatment=rows["arm"], control="none", arm="mail")
    expected = wn.uplift_at(table["y"], model.predict(table), 0.3, treatment=table["arm"], control="none", arm="mail")
    assert found == pytest.approx(expected)
    with pytest.raises(wn.InputError, match="Name the one to evaluate"):
        wn.uplift_curve(rows["y"], scores, treatment=rows["arm"], control="none")


def test_a_blank_score_is_refused_and_one_that_predicts_the_arm_is_warned_of(table):
    rows = in_partitions(table)
    with pytest.raises(wn.InputError, match="blank"):
        wn.auuc_score(rows["y"], rows["x0"].where(rows["x0"] < 2), treatment=rows["arm"])
    with pytest.warns(wn.WinnableWarning, match="mean score differs"):
        wn.auuc_score(rows["y"], rows["x0"] + rows["arm"], treatment=rows["arm"])
