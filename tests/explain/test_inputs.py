"""What the explanations take, and what they refuse."""

import numpy as np
import pytest
from mixed_tables import TREATMENTS, awkward_experiment

import winnable as wn


def test_what_cannot_be_done_is_refused(ab):
    table = ab[1].assign(y=ab[1].y * 2.5)
    with pytest.raises(wn.InputError, match="yes or no"):
        wn.customer_type_shares(wn.UpliftTree().fit(table, "y", treatment="arm"), table, "y")
    with pytest.raises(wn.InputError, match="not one of winnable's uplift models"):
        wn.uplift_importance(object(), table)
    with pytest.raises(wn.InputError, match="Pass y"):
        wn.uplift_profiles(*ab, held_out=True)
    with pytest.raises(TypeError, match="heldout"):
        wn.policy_tree(*ab, "y", heldout=True)


def test_awkward_tables_several_treatments_classes_and_weights():
    table, y = awkward_experiment(1500, treatments=2)
    table["outcome"] = np.where(y, "buy", np.where(table.index % 2, "wait", "leave"))
    table["weight"] = table.index % 3
    model = wn.UpliftForest(20, control="none", positive="buy", random_state=0)
    model.fit(table, "outcome", treatment="arm", sample_weight="weight")
    policy = wn.policy_tree(model, table, "outcome", value=table["Count"] + 10, cost=dict.fromkeys(TREATMENTS, 0.5))
    assert set(policy.predict(table)) <= {"none", *TREATMENTS}
    assert policy.shares.sum() == pytest.approx(1) and policy.shares.min() >= 0.02
    assert wn.uplift_profiles(model, table, "outcome", arm=TREATMENTS[1]).persuaded.observed.value > 0
    with pytest.raises(wn.InputError, match="Name one of the treatments"):
        wn.customer_type_shares(model, table, "outcome")


def test_a_design_that_was_given_as_values_is_asked_for_again(ab):
    table, site = ab[1], np.arange(len(ab[1])) // 7 % 2
    model = wn.UpliftTree(honest=False, random_state=0).fit(table, "y", treatment="arm", strata=site)
    with pytest.raises(wn.InputError, match="Pass strata="):
        wn.policy_tree(model, table, "y", held_out=True)
    policy = wn.policy_tree(model, table, "y", held_out=True, strata=site)
    assert policy.value.over_nobody.value == pytest.approx(0.1, abs=0.01)
