"""The further questions, from the table to the report and the list."""

import numpy as np
import pandas as pd
import pytest
from campaigns import censored_trial, confounded_table, saved, summary_in
from commands import refusal, succeed

import winnable as wn

pytestmark = pytest.mark.filterwarnings("ignore::winnable.WinnableWarning")
SECTIONS = ("received", "guardrails", "subgroups", "risk", "projection", "arms", "factorial", "sensitivity")


def analyze(table, **roles):
    return wn.analyze(table, **{"treatment": "arm", "outcome": "y", "model": wn.UpliftForest(20), "n_jobs": 1} | roles)


def sections(analysis):
    return {name for name in SECTIONS if f'<section id="{name}">' in analysis.report}


def campaign(rows=8_000, seed=0):
    """A fifth of the mails bounce. One that arrives adds 10 points, and makes 20% of the new customers unsubscribe."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"new": rng.integers(2, size=rows), "age": rng.integers(20, 70, rows), "arm": np.arange(rows) % 2}
    )
    table["got"] = table["arm"] * (rng.random(rows) < 0.8)
    table["y"] = (rng.random(rows) < 0.1 + 0.1 * table["got"]) * 1
    return table.assign(left=(rng.random(rows) < 0.01 + 0.2 * table["got"] * table["new"]) * 1)


def test_further_questions_change_no_other_answer():
    table = campaign(2_000)
    plain = analyze(table, ignore=["got", "left"])
    asked = analyze(table, received="got", guardrails="left", subgroups=["new", "age"], by_risk=True, projection="age")
    before, after = (analysis.summary()["arms"]["1"] for analysis in (plain, asked))
    assert {key: after[key] for key in before} == before
    assert set(after) - set(before) == {"effect_if_received", "guardrails", "subgroups", "by_risk", "projection"}
    assert after["effect_if_received"]["lower"] < 0.1 < after["effect_if_received"]["upper"]
    assert after["guardrails"]["left"]["lower"] < 0.08 < after["guardrails"]["left"]["upper"]
    assert (sections(plain), sections(asked)) == (set(), set(SECTIONS[:5]))
    assert asked.summary()["features"] == ["new", "age"]
    assert "Assignment changed what" in repr(asked)


def test_a_column_of_receipt_is_pointed_to_its_option():
    with pytest.raises(wn.AssignmentError, match="received="):
        analyze(campaign(1_000), ignore="left")
    with pytest.raises(wn.AssignmentError, match="'got' predicts the arm"):
        analyze(campaign(1_000), features="age", subgroups="got")


@pytest.mark.parametrize("terms", [("--guardrail-cost", "left=10"), ("--guardrail-cap", "0.01")], ids=["price", "cap"])
def test_target_counts_a_guardrail_as_fit_did(tmp_path, terms):
    """A mail earns 0.8 and costs 0.1. A new customer's unsubscribing costs 1.6, or uses up the cap."""
    prices = ("--value", "10", "--cost", "0.1", *terms)
    roles = ("--treatment", "arm", "--outcome", "y", "--ignore", "got", "--guardrails", "left", "--model", "boosting")
    succeed("fit", saved(campaign(), tmp_path), *roles, *prices, "--out", tmp_path / "run")
    fresh = saved(campaign(4_000, 1)[["new", "age"]], tmp_path, "next.csv")
    succeed("target", tmp_path / "run" / "model.winnable", fresh, *prices, "--out", tmp_path / "list.csv")
    listed, plan = pd.read_csv(tmp_path / "list.csv"), summary_in(tmp_path / "run")["profit"]
    treated = listed.groupby("new")["action"].mean()
    assert treated[0] > 0.9
    assert treated[1] < 0.2
    assert plan["share_to_treat"] == pytest.approx(listed["action"].mean(), abs=0.03)
    rise = 0.16 * (listed["action"] * listed["new"]).mean()
    assert plan["guardrails"]["left"]["lower"] < rise < plan["guardrails"]["left"]["upper"]
    profit = 0.7 * listed["action"].mean() - 10 * rise * ("cost" in terms[0])
    assert plan["per_head"]["lower"] < profit < plan["per_head"]["upper"]
    wrong = ("--value", "10", "--cost", "0", "--guardrail-cost", "returns=1", "--out", tmp_path / "other.csv")
    assert "Name one of 'left'" in refusal("target", tmp_path / "run" / "model.winnable", fresh, *wrong)


def test_two_treatment_columns_are_a_factorial_design(tmp_path):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {"x": rng.normal(size=1_200), "a": rng.choice(["no", "drug"], 1_200), "b": rng.integers(2, size=1_200)}
    )
    table["y"] = table["x"] + (table["a"] == "drug") * (1 - table["b"]) + rng.normal(size=1_200)
    roles = ("--treatment", "a,b", "--control", "no,0", "--outcome", "y", "--compare-arms", "--model", "boosting")
    succeed("fit", saved(table, tmp_path), *roles, "--out", tmp_path / "run")
    summary = summary_in(tmp_path / "run")
    for found, truth in zip(summary["factorial"].values(), (0.5, -0.5, -1), strict=True):
        assert found["lower"] < truth < found["upper"]
    assert len(summary["arm_comparisons"]) == 6
    with pytest.raises(wn.InputError, match=r"cell 'a drug \+ b 1' of the factorial design is empty"):
        analyze(table.query("a == 'no' or b == 0"), treatment=["a", "b"], control=["no", 0])


def test_hidden_confounding_is_weighed_against_the_measured():
    table = confounded_table(1_500).drop(columns="chance")
    analysis = analyze(table, assignment="observational", sensitivity=True)
    found = analysis.summary()["arms"]["1"]["sensitivity"]
    assert 0.2 < found["robustness_value_of_interval"] < found["robustness_value"] < 0.45
    assert sections(analysis) == {"sensitivity"}
    assert "One as strong as “need” could do so" in analysis.report
    with pytest.raises(wn.InputError, match="not drawn at random"):
        analyze(campaign(400), features="age", sensitivity=True)


def test_the_risk_of_a_censored_outcome_is_that_of_the_event():
    analysis = analyze(censored_trial(2_000), outcome=None, time="t", event="died", horizon=1, by_risk=True)
    overall = analysis.summary()["arms"]["1"]["by_risk"]["groups"]["all"]
    assert [overall["control"], overall["treated"]] == pytest.approx(1 - np.exp([-1, -0.5]), abs=0.05)
    assert overall["ratio"] == pytest.approx(overall["treated"] / overall["control"])
