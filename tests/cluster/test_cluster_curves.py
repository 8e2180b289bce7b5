import numpy as np
import pytest
from partitions import in_partitions, sorted_by
from tables import mixed_experiment, step_experiment

import winnable as wn
from winnable.evaluation import partitioned as curves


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
        ("y", "x0", {}),
        ("y", "coarse", {"sample_weight": "weight"}),
        ("amount", "x0", {"propensity": "chance"}),
        ("y", "flat", {}),
    ],
)
def test_curves_and_effects_from_sums_are_those_from_rows(table, outcome, score, roles):
    def evaluate(rows):
        options = {"treatment": rows["arm"], **{role: rows[name] for role, name in roles.items()}}
        return wn.uplift_curve(rows[outcome], rows[score], **options), wn.average_effect(rows[outcome], **options)

    (curve, effect), (expected, expected_effect) = evaluate(in_partitions(table)), evaluate(table)
    for found, wanted in ((curve.auuc, expected.auuc), (effect, expected_effect)):
        assert found.value == pytest.approx(wanted.value, abs=1e-6)
        for name in ("standard_error", "dof", "floor", "lean"):
            assert getattr(found, name) == pytest.approx(getattr(wanted, name), rel=0.01, abs=1e-12)
    np.testing.assert_allclose(curve.to_frame(41), expected.to_frame(41), atol=1e-4)
    assert curve.one_arm_until == pytest.approx(expected.one_arm_until, abs=1e-4)


def test_pooling_scores_in_blocks_moves_the_area_far_less_than_its_error(table, monkeypatch):
    monkeypatch.setattr(curves, "SCORE_BLOCKS", 200)
    rows = in_partitions(table)
    expected = wn.uplift_curve(table["y"], table["x0"], treatment=table["arm"])
    found = wn.auuc_score(rows["y"], rows["x0"], treatment=rows["arm"])
    assert found == pytest.approx(expected.area_above_random, abs=expected.standard_error / 50)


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
