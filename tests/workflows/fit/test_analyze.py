import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from campaigns import LinearUplift, censored_trial, confounded_table, saved, step_table
from tables import ab_table

import winnable as wn
from winnable.data.schema import Feature
from winnable.workflows.fit.evaluate import evaluate_table
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.segments import feature_groups


def analyze(table, **options):
    return wn.analyze(table, **{"treatment": "arm", "outcome": "y", "model": "tree"} | options)


def test_ab_gives_its_known_figures():
    analysis = analyze(ab_table(5))
    arm = analysis.summary()["arms"]["1"]
    assert arm["unadjusted_effect"] == pytest.approx(-0.1)
    assert arm["effect"] == pytest.approx(-0.1, abs=arm["effect_se"] / 10)
    assert arm["auuc"] == pytest.approx(0.075, abs=0.015)
    assert arm["share_to_treat"] == pytest.approx(0.5, abs=0.05)
    assert analysis.to_frame().loc["1", "beats_random"]
    assert "No: it did harm" in repr(analysis)


def test_no_figure_depends_on_row_order_threads_or_the_kind_of_table():
    table = step_table(1_200)
    first = analyze(table, model=wn.UpliftForest(20), n_jobs=1).summary()
    shuffled = pl.from_pandas(table.sample(frac=1, random_state=1))
    assert analyze(shuffled, model=wn.UpliftForest(20), n_jobs=2).summary() == first
    assert analyze(table, model=wn.UpliftForest(20), random_state=1).summary()["arms"] != first["arms"]


def test_minimizing_an_outcome_is_maximizing_its_opposite():
    table = step_table(6_000)
    good = analyze(table, model=LinearUplift()).summary()["arms"]["1"]
    harm = analyze(table.assign(y=1 - table["y"]), model=LinearUplift(), minimize=True)
    bad = harm.summary()["arms"]["1"]
    assert bad["unadjusted_effect"] == pytest.approx(-good["unadjusted_effect"])
    assert bad["effect"] == pytest.approx(-good["effect"], abs=good["effect_se"] / 10)
    assert [bad["auuc"], good["auuc"]] == pytest.approx([0.3 / 8] * 2, abs=0.01)
    assert min(bad["share_to_treat"], good["share_to_treat"]) > 0.4
    assert harm.model.outcome_.minimize
    assert np.corrcoef(harm.model.predict(table), table["x0"])[0, 1] < -0.8
    assert "harm avoided" in harm.report


def test_the_driver_is_found_and_its_groups_hold_the_truth():
    findings = analyze(step_table(6_000), model=LinearUplift()).findings
    assert findings.importance[1].idxmax() == "x0"
    top, *others = findings.drivers[1]
    assert (top.feature, top.is_shown) == ("x0", True)
    assert not any(driver.is_shown for driver in others)
    assert top.groups.to_frame()["effect"].tolist() == pytest.approx([0, 0, 0.3, 0.3], abs=0.08)
    assert top.groups.details[["control_rows", "treated_rows"]].sum().sum() == pytest.approx(3_600, abs=5)


def test_among_very_many_features_the_driver_is_still_found():
    findings = analyze(step_table(3_000, columns=110, effect=0.5), model=LinearUplift()).findings
    assert findings.importance[1].idxmax() == "x0"


def test_groups_are_values_quarters_or_categories_and_then_blanks():
    def groups(values):
        group, labels = feature_groups(*Feature.learn(pd.Series(values, name="x")))
        return [labels[code] for code in group]

    assert groups([0, 1, None]) == ["0", "1", "(blank)"]
    assert groups(range(1, 9))[::2] == ["1 to 2", "3 to 4", "5 to 6", "7 to 8"]
    assert groups(list("aabcdefgh"))[-3:] == ["f", "(any other)", "(any other)"]
    assert groups(pd.to_datetime(["2025-03-04", None])) == ["2025-03-04", "(blank)"]


@pytest.mark.parametrize("design", [{"assignment": "observational", "ignore": "chance"}, {"propensity": "chance"}])
@pytest.mark.filterwarnings("ignore:There is no overlap")
def test_confounding_is_corrected(design):
    analysis = analyze(confounded_table(), model=LinearUplift(), **design)
    arm = analysis.summary()["arms"]["1"]
    assert arm["effect"] == pytest.approx(1, abs=0.15)
    assert not arm["beats_random"]
    assert "What is assumed" in analysis.report


@pytest.mark.parametrize("measure", ["survival", "rmst"])
def test_a_censored_effect_agrees_with_lifelines(measure):
    from lifelines import KaplanMeierFitter
    from lifelines.utils import restricted_mean_survival_time

    table = censored_trial()
    curves = [KaplanMeierFitter().fit(rows["t"], rows["died"]) for _, rows in table.groupby("arm")]
    control, treated = (
        km.predict(1) if measure == "survival" else restricted_mean_survival_time(km, 1) for km in curves
    )
    analysis = analyze(table, outcome=None, time="t", event="died", horizon=1, measure=measure, model=LinearUplift())
    arm = analysis.summary()["arms"]["1"]
    assert arm["unadjusted_effect"] == pytest.approx(treated - control, abs=1e-4)
    assert arm["effect"] == pytest.approx(treated - control, abs=arm["effect_se"] / 5)
    assert analysis.summary()["features"] == ["age"]
    assert analysis.summary()["holdout"]["splits"] > 1


def test_an_event_is_a_harm_unless_it_is_called_good():
    arm = np.arange(1200) % 2
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=1200), "arm": arm, "t": rng.exponential(1 + 2 * arm), "event": 1})
    roles = {"outcome": None, "time": "t", "event": "event", "horizon": 1}
    assert analyze(table, **roles).summary()["arms"]["1"]["share_to_treat"] == 1
    assert analyze(table, **roles, good_event=True).summary()["arms"]["1"]["share_to_treat"] == 0
    with pytest.raises(wn.InputError, match="already counts as a harm"):
        analyze(table, **roles, minimize=True)


def test_nobody_is_a_firm_answer_only_where_every_other_share_is_ruled_out():
    table = ab_table(5).assign(score=lambda rows: 1.0 * (rows["segment"] == "A"))
    for lost, verdict in ((105, "Perhaps nobody"), (150, "Nobody")):
        buyers = table.query("segment == 'A' and arm == 1 and y == 1").index[:lost]
        changed = table.assign(y=table["y"].mask(table.index.isin(buyers), 0))
        findings = evaluate_table(changed, Roles("arm", "y", scores=["score"]), 0, 1)
        assert f"worth treating? {verdict}." in repr(wn.Analysis(findings))


def test_weights_act_as_repeats_and_zero_drops_a_row():
    table = ab_table().assign(w=lambda rows: np.where(rows["segment"] == "A", 3, 1))
    summary = analyze(pd.concat([table, table.head(30).assign(w=0, y=1)]), weight="w").summary()
    assert (summary["rows"], summary["arms"]["1"]["unadjusted_effect"]) == (400, pytest.approx(0.05))


def test_too_few_rows_to_hold_out_is_said():
    with pytest.warns(wn.WinnableWarning, match="untested"):
        analysis = analyze(step_table(16, seed=1))
    assert analysis.summary()["arms"]["1"]["auuc"] is None
    assert "Too few rows to tell" in analysis.report


def test_a_silenced_warning_is_still_in_the_report():
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("ignore")
        analysis = analyze(step_table(16, seed=1))
    assert not shown
    assert "untested" in analysis.summary()["notes"][-1]


def test_an_outcome_too_rare_for_the_early_folds_gives_no_evidence():
    table = step_table(300).assign(y=[1, 1] + [0] * 298)
    assert not analyze(table).summary()["arms"]["1"]["beats_random"]


def test_a_path_is_analyzed_and_saved(tmp_path):
    table = ab_table(3)
    analysis = analyze(saved(table, tmp_path))
    assert [path.name for path in analysis.save(tmp_path / "run")] == ["model.winnable", "report.html", "summary.json"]
    model = wn.load(tmp_path / "run" / "model.winnable")
    np.testing.assert_array_equal(model.predict(table), analysis.model.predict(table))
    assert model.score(table, table["y"]) == pytest.approx(0.075)
    assert "<style" not in analysis._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome": None}, "Name the outcome with outcome="),
        ({"horizon": 3}, "either outcome="),
        ({"features": ["segment"], "ignore": ["segment"]}, "not both"),
        ({"features": ["segment", "y"]}, "'y' is given two roles"),
        ({"ignore": ["segmnet"]}, "Did you mean 'segment'"),
        ({"treatment": [0, 1]}, "must be the name of a column"),
        ({"model": "xgboost"}, "Use one of 'auto'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(wn.InputError, match=message):
        analyze(ab_table(), **options)


def test_the_simulated_campaign_holds_its_stated_truth():
    table = wn.simulate_campaign(100_000, truth=True)
    for _, rows in table.groupby("subscriber"):
        effect = wn.average_effect(rows["bought"], treatment=rows["group"], control="No offer", level=0.999)
        assert effect.lower < rows["true_uplift"].mean() < effect.upper
