import json
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from campaigns import LinearUplift, step_table

import winnable as wn
from winnable.data.arms import Arms
from winnable.data.outcomes import Outcome
from winnable.decisions.price_list import PriceList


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
    helped = analyze(table, model="tree").findings.segments.by_treatment[1]
    assert (helped.persuaded.traits["trait"][0][:4], helped.put_off) == ("x0 >", None)
    both = analyze(table.assign(y=table["y"] - 0.2 * table["arm"]), model="tree").findings.segments.by_treatment[1]
    assert both.put_off.traits["trait"][0][:4] in ("x0 <", "x0 ≤")
    noise = analyze(step_table(1_000, effect=0)).findings.segments
    assert (noise.by_treatment, noise.policy) == ({}, None)
    assert noise.types[1].bounds.loc["persuadable", "lower"] == 0


def test_prices_are_checked_before_anything_is_fitted():
    with pytest.raises(wn.InputError, match="cost for 'Fax'"):
        analyze(step_table(200), value=1, cost={"Fax": 1}, model=LinearUplift(gain=None))
    with pytest.raises(wn.InputError, match="arm or the outcome"):
        analyze(step_table(200), value="y", cost=1)


def noise(rows, seed, effect=0.0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd")).assign(arm=np.arange(rows) % 2)
    y = rng.normal(size=rows)
    return table.assign(y=y - pd.Series(y).groupby(table["arm"]).transform("mean") + effect * table["arm"])


def test_a_free_treatment_that_just_misses_significance_goes_to_nearly_everybody():
    analysis = analyze(noise(1_200, 0, effect=1.7 * 2 / 1_200**0.5), value=1, cost=0)
    summary = analysis.summary()
    assert 0.05 < summary["arms"]["1"]["effect_p_value"] < 0.15
    assert summary["profit"]["share_to_treat"] > 0.95
    assert "no profit has been shown" in repr(analysis)


def test_treating_everybody_is_measured_on_all_rows_and_a_loss_is_called_one():
    table = noise(1_200, 1, effect=0.2)
    summary = analyze(table, value=10, cost=0.1).summary()
    arm, profit = summary["arms"]["1"], summary["profit"]
    assert profit["everybody"]["value"] == pytest.approx(10 * arm["effect"] - 0.1)
    assert profit["everybody"]["lower"] == pytest.approx(10 * arm["effect_lower"] - 0.1, abs=0.02)
    assert profit["per_head"]["lower"] > 0
    assert "everybody is expected to lose money" in repr(analyze(table, value=10, cost=2.2))


def test_limits_hold_for_the_stated_list_and_the_summary_repeats_the_run():
    table = step_table(1_500, effect=0.4, columns=2).assign(arm=lambda rows: rows["arm"] * (1 + rows.index % 2))
    limits = {"budget": 2_500, "max_contacts": {1: 500, None: 9_000}, "list_rows": 10_000}
    summary = json.loads(
        json.dumps(analyze(table, control=0, value=20, cost={1: 1, 2: 2}, model="tree", **limits).summary())
    )
    assert summary["profit"]["shares"] == pytest.approx({"1": 0.05, "2": 0.1})
    assert summary["profit"]["cost_per_head"] == pytest.approx(0.25)
    again = wn.analyze(table, **summary["settings"]).summary()
    assert (again["profit"], again["input"]) == (summary["profit"], summary["input"])
    with pytest.raises(wn.InputError, match="go with prices"):
        analyze(table, budget=5)


@pytest.mark.parametrize(
    ("outcome", "value", "is_refused"),
    [
        ("spend", "worth", True),
        ("TotalRevenue", 40, True),
        ("y", "headroom", True),
        ("sales", "worth", True),
        ("spend", "kept", False),
        ("spend", 1, False),
        ("orders", "worth", False),
        ("minutes_spent", 40, False),
    ],
)
def test_money_is_not_multiplied_by_money(outcome, value, is_refused):
    columns = pd.DataFrame({"worth": [30.0, 50.0], "headroom": [900.0, 20.0], "kept": [0.2, 0.4]})
    given = columns, Arms("arm", 0, (1,)), Outcome(outcome, "numeric")
    with pytest.raises(wn.InputError, match="money squared") if is_refused else nullcontext():
        PriceList.check(value, 1, None, margin=0.01).read(*given)
    assert PriceList.check(value, 1, None, value_per_unit=True).read(*given).value.min() > 0
