import numpy as np
import pytest
from campaigns import LinearUplift, step_table

import winnable as wn


def analyze(table, **options):
    return wn.analyze(table, **{"treatment": "arm", "outcome": "y", "model": LinearUplift()} | options)


def holds(interval, truth):
    return interval["lower"] < truth < interval["upper"]


@pytest.mark.parametrize("minimize", [False, True])
def test_profit_and_the_share_worth_treating_use_the_costs(minimize):
    table = step_table(8_000, effect=0.4).assign(y=lambda rows: abs(rows["y"] - minimize))
    summary = analyze(table, value=10, cost=3, minimize=minimize, model="tree").summary()
    assert summary["arms"]["1"]["share_to_treat"] == pytest.approx(0.5, abs=0.05)
    assert holds(summary["profit"]["per_head"], 0.5)
    assert holds(summary["profit"]["everybody"], -1.0)
    assert [rule["action"] for rule in summary["rules"]["rules"] if "x0 >" in rule["rule"]] == [1]
    assert holds(summary["rules"]["over_nobody"], 0.5)


def test_a_treatment_that_works_may_pay_for_nobody():
    assert analyze(step_table(3_000, effect=0.4), value=10, cost=9).summary()["arms"]["1"]["share_to_treat"] == 0


def test_values_by_row_stay_with_their_rows_and_each_treatment_is_priced_alone():
    rng = np.random.default_rng(0)
    table = step_table(3_000, columns=2).assign(arm=rng.integers(0, 3, 3_000), worth=rng.choice([1.0, 9.0], 3_000))
    table["y"] = (table["arm"] > 0) + rng.normal(0, 0.5, 3_000)
    summary = analyze(table, control=0, value="worth", cost={1: 5, 2: 20}, model="tree").summary()
    assert [arm["share_to_treat"] for arm in summary["arms"].values()] == pytest.approx([0.5, 0], abs=0.04)
    assert holds(summary["profit"]["per_head"], 2.0)
    assert holds(summary["arms"]["2"]["profit"]["everybody"], -15.0)


def test_groups_are_named_only_where_held_out_rows_bear_them_out():
    table = step_table(4_000, effect=0.4)
    helped = analyze(table, model="tree").findings.portraits.by_treatment[1]
    assert (helped.persuaded.traits["trait"][0][:4], helped.put_off) == ("x0 >", None)
    both = analyze(table.assign(y=table["y"] - 0.2 * table["arm"]), model="tree").findings.portraits.by_treatment[1]
    assert both.put_off.traits["trait"][0][:4] in ("x0 <", "x0 ≤")
    noise = analyze(step_table(1_000, effect=0)).findings.portraits
    assert (noise.by_treatment, noise.policy) == ({}, None)
    assert noise.types[1].bounds.loc["persuadable", "lower"] == 0


def test_prices_are_checked_before_anything_is_fitted():
    with pytest.raises(wn.InputError, match="cost for 'Fax'"):
        analyze(step_table(200), value=1, cost={"Fax": 1}, model=LinearUplift(gain=None))
    with pytest.raises(wn.InputError, match="arm or the outcome"):
        analyze(step_table(200), value="y", cost=1)
