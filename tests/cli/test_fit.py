import numpy as np
import pandas as pd
import pytest
from campaigns import AB, TREE, saved, step_table, summary_in
from commands import refusal, succeed
from tables import ab_table

import winnable as wn
from winnable.workflows.models import MODELS


@pytest.fixture(autouse=True)
def _without_figures(monkeypatch):
    """Drawing takes most of a small job's time, and has its own tests."""
    monkeypatch.setattr("winnable.report.charts.figure", lambda *_: "")


@pytest.fixture
def fit(tmp_path):
    def run(table, *options, expect=succeed):
        model = () if "--model" in options else TREE
        result = expect("fit", saved(table, tmp_path), *AB, *model, "--out", tmp_path / "run", *options)
        if expect is refusal:
            assert not (tmp_path / "run").exists()
            return result
        return summary_in(tmp_path / "run"), result.err

    return run


@pytest.mark.parametrize("name", MODELS)
def test_every_model_finds_ab(fit, tmp_path, name):
    summary, _ = fit(ab_table(4), "--model", name)
    assert summary["model"] == MODELS[name]
    assert summary["arms"]["1"]["auuc_p_value"] < 0.0001
    uplift = wn.load(tmp_path / "run" / "model.winnable").predict(pd.DataFrame({"segment": ["A", "B"]}))
    assert uplift == pytest.approx([0.2, -0.4], abs=0.12)


def test_an_id_is_left_out_unless_it_is_named(fit):
    table = ab_table().assign(customer_id=[f"{number:05d}" for number in range(400)])
    summary, notes = fit(table)
    assert summary["features"] == ["segment"]
    assert "'customer_id' as an id" in notes
    assert "'customer_id' as an id" in summary["notes"][0]
    assert fit(table, "--features", "segment,customer_id")[0]["features"] == ["segment", "customer_id"]


def test_repeated_ids_are_never_passed_over(fit):
    table = ab_table().assign(customer_id=np.arange(400) + 1000).loc[np.repeat(np.arange(400), 4)]
    for options in ((), ("--ignore", "customer_id"), ("--features", "segment"), ("--assignment", "random")):
        message = fit(table, *options, expect=refusal)
        assert "'customer_id' repeats" in message
        assert "--unit" in message
    assert fit(table, "--unit", "customer_id")[0]["arms"]["1"]["effect_se"] == pytest.approx(0.043, abs=0.001)
    assert fit(table, "--independent-rows")[0]["arms"]["1"]["effect_se"] == pytest.approx(0.022, abs=0.001)
    assert "'customer_id' repeats" in fit(ab_table(4).assign(customer_id=np.arange(1600) // 4))[1]


def test_blank_arms_are_left_out_and_blank_outcomes_are_counted_by_arm(fit):
    blanks = pd.DataFrame({"segment": "A", "arm": [1, 1, 1, 0, None, None], "y": [None] * 5 + [1]})
    summary, notes = fit(pd.concat([ab_table(), blanks]))
    arm = summary["arms"]["1"]
    assert (summary["rows"], arm["effect"]) == (404, pytest.approx(-0.1, abs=arm["effect_se"] / 10))
    assert summary["left_out"] == {"ids": [], "blank_outcome": {"0": 1, "1": 3}, "blank_arm": 2}
    assert "1 of 201 in '0', 3 of 203 in '1'" in notes


def test_a_restated_outcome_stops_the_fit_until_vouched_for(fit):
    table = step_table(400, effect=0).assign(copy=lambda rows: rows["y"])
    assert "'copy'" in fit(table, "--assignment", "random", expect=refusal)
    assert "copy" in fit(table, "--assignment", "random", "--vouch", "copy")[0]["features"]


def test_vouching_does_not_let_a_column_that_the_treatment_moved_adjust_the_effect_away(fit):
    table = step_table(400).assign(copy=lambda rows: rows["y"])
    assert "differ in 'copy'" in fit(table, "--assignment", "random", "--vouch", "copy", expect=refusal)


def test_a_success_label_is_asked_for_and_stated(fit):
    table = ab_table().replace({"y": {0: "left", 1: "stayed"}})
    assert "--positive" in fit(table, expect=refusal)
    summary, _ = fit(table, "--positive", "left")
    assert (summary["positive"], summary["arms"]["1"]["unadjusted_effect"]) == ("left", pytest.approx(0.1))


def test_a_mistyped_control_lists_the_arms(fit):
    assert "'0' (200 rows), '1' (200 rows)" in fit(ab_table(), "--control", "none", expect=refusal)


def test_several_treatments_take_a_propensity_each_and_are_allowed_for(fit):
    table = step_table(1_500, effect=0).assign(arm=np.resize(["a", "b", "none"], 1_500), pa=1 / 3, pb=1 / 3)
    summary, _ = fit(table, "--control", "none", "--propensity", "pa,pb", "--model", "svm")
    assert summary["features"] == ["x0", "x1", "x2", "x3"]
    best = min(summary["arms"].values(), key=lambda arm: arm["auuc_p_value"])
    assert best["auuc_p_value_adjusted"] == pytest.approx(min(1, 2 * best["auuc_p_value"]))


def test_a_file_as_people_save_it_gives_the_clean_result(fit, tmp_path):
    table = step_table(1_000)
    clean, _ = fit(table)
    messy = table.sample(frac=1, random_state=0).replace({"y": {0: "No", 1: "Yes"}}).assign(remark=["£?", "1,2"] * 500)
    path = saved(messy, tmp_path, "messy.csv", sep=";", decimal=",", encoding="cp1252")
    succeed("fit", path, *AB, *TREE, "--ignore", "Remark", "--out", tmp_path / "messy")
    assert summary_in(tmp_path / "messy")["arms"] == clean["arms"]


def test_hillstrom(shared, tmp_path):
    data = shared / "data" / "hillstrom.csv.gz"
    command = ("fit", data, "--treatment", "segment", "--control", "No E-Mail", "--outcome", "visit", "--out", tmp_path)
    assert "'conversion', 'spend'" in refusal(*command)
    succeed(*command, "--ignore", "conversion,spend")
    womens = summary_in(tmp_path)["arms"]["Womens E-Mail"]
    assert womens["unadjusted_effect"] == pytest.approx(0.04523, abs=5e-6)
    assert womens["effect"] == pytest.approx(0.04523, abs=womens["effect_se"] / 4)
    assert womens["auuc"] == pytest.approx(0.008, abs=0.002)
    assert womens["auuc_p_value"] < 0.0001
    succeed("score", tmp_path / "model.winnable", data, "--out", tmp_path / "scores.csv")
    by_womens = pd.read_csv(tmp_path / "scores.csv").groupby("womens")["uplift_Womens E-Mail"].mean()
    assert by_womens[1] - by_womens[0] >= 0.04


def test_bruhn_needs_its_schools(shared, tmp_path):
    data = shared / "data" / "bruhn_financial_education.csv.gz"
    roles = ("--treatment", "treatment", "--outcome", "outcome.test.score", "--features", "is.female")
    assert "'school' repeats" in refusal("fit", data, *roles, "--out", tmp_path)
    succeed("fit", data, *roles, *TREE, "--unit", "school", "--out", tmp_path)
    assert summary_in(tmp_path)["arms"]["1"]["effect_se"] == pytest.approx(0.58, abs=0.01)
