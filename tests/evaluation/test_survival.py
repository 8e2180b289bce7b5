import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from lifelines.utils import restricted_mean_survival_time
from matplotlib.figure import Figure

from winnable.errors import InputError, WinnableWarning
from winnable.evaluation.survival import survival_curves, survival_outcome

MEASURES = ["survival", "rmst"]


def trial(rows, seed, *, ties=False):
    """Hazards of 0.1 and 0.05, with the treated censored twice as fast."""
    rng = np.random.default_rng(seed)
    arm = np.arange(rows) % 2
    event_time, last_contact = rng.exponential(10 * (1 + arm)), rng.exponential(20 / (1 + arm))
    if ties:
        event_time, last_contact = np.floor(event_time), np.floor(last_contact)
    return np.minimum(event_time, last_contact), event_time <= last_contact, arm


def truth(hazard, horizon, measure):
    return np.exp(-hazard * horizon) if measure == "survival" else (1 - np.exp(-hazard * horizon)) / hazard


def lifelines_estimate(time, event, horizon, measure, weight=None):
    fitted = KaplanMeierFitter().fit(time, event, weights=weight)
    return fitted.predict(horizon) if measure == "survival" else restricted_mean_survival_time(fitted, t=horizon)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("ties", [False, True])
def test_weighted_arm_means_are_kaplan_meier(measure, ties):
    time, event, arm = trial(400, 0, ties=ties)
    weight = np.random.default_rng(1).integers(4, size=400)
    y = survival_outcome(time, event, treatment=arm, horizon=8, measure=measure, sample_weight=weight)
    table = survival_curves(time, event, treatment=arm, sample_weight=weight).at(8, measure)
    for code in (0, 1):
        rows = (arm == code) & (weight > 0)
        expected = lifelines_estimate(time[rows], event[rows], 8, measure, weight[rows])
        assert np.average(y[rows], weights=weight[rows]) == pytest.approx(expected, rel=1e-10)
        assert table.loc[code, "estimate"] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("measure", MEASURES)
def test_values_are_close_to_leaving_each_row_out(measure):
    time, event, _ = trial(300, 2, ties=True)
    y = survival_outcome(time, event, treatment=np.zeros(300), horizon=8, measure=measure)
    whole = lifelines_estimate(time, event, 8, measure)
    for row in range(8):
        without = lifelines_estimate(np.delete(time, row), np.delete(event, row), 8, measure)
        assert y[row] == pytest.approx(300 * whole - 299 * without, abs=0.01 * whole)


@pytest.mark.parametrize(
    ("name", "arm", "horizon"), [("veteran", "trt", 180), ("colon_death", "rx", 1825)], ids=["veteran", "colon"]
)
def test_real_trials_agree_with_lifelines(shared, name, arm, horizon):
    table = pd.read_csv(shared / "data" / f"{name}.csv.gz")
    curves = survival_curves(table["time"], table["status"], treatment=table[arm])
    y = survival_outcome(table["time"], table["status"], treatment=table[arm], horizon=horizon)
    for label, steps in curves.to_frame().groupby("arm"):
        rows = (table[arm] == label).to_numpy()
        fitted = KaplanMeierFitter().fit(table["time"][rows], table["status"][rows])
        steps = steps[steps["survival"].between(0, 1, inclusive="neither")]
        expected = fitted.survival_function_.join(fitted.confidence_interval_).loc[steps["time"]]
        assert steps[["survival", "lower", "upper"]].to_numpy() == pytest.approx(expected.to_numpy())
        summary = curves.at(horizon).loc[label]
        assert summary[["estimate", "lower", "upper"]].tolist() == pytest.approx(
            expected.loc[:horizon].iloc[-1].tolist()
        )
        assert y[rows].std() / np.sqrt(rows.sum()) == pytest.approx(summary["standard_error"])


def test_a_censored_patient_is_not_a_survivor():
    time, event = np.repeat([1, 2, 9], [10, 5, 5]), np.repeat([0, 1, 0], [10, 5, 5])
    y = survival_outcome(time, event, treatment=np.zeros(20), horizon=5)
    assert y == pytest.approx(np.repeat([0.5, -0.5, 1.5], [10, 5, 5]))


def test_without_censoring_each_row_keeps_its_own_outcome():
    arguments = {"time": [1, 5, 5, 7], "event": [1, 1, 0, 1], "treatment": ["a"] * 4, "horizon": 5}
    assert survival_outcome(**arguments).tolist() == [0, 0, 1, 1]
    assert survival_outcome(**arguments, measure="rmst").tolist() == [1, 5, 5, 5]


@pytest.mark.parametrize("measure", MEASURES)
def test_intervals_cover(measure):
    effect_covered, arm_covered = [], []
    for seed in range(400):
        time, event, arm = trial(240, seed)
        y = survival_outcome(time, event, treatment=arm, horizon=8, measure=measure)
        error = y[1::2].mean() - y[::2].mean() - truth(0.05, 8, measure) + truth(0.1, 8, measure)
        effect_covered.append(abs(error) < 1.96 * np.sqrt((y[1::2].var(ddof=1) + y[::2].var(ddof=1)) / 120))
        control = survival_curves(time, event, treatment=arm).at(8, measure).loc[0]
        arm_covered.append(control["lower"] < truth(0.1, 8, measure) < control["upper"])
    assert 0.92 < np.mean(effect_covered) < 0.98
    assert 0.92 < np.mean(arm_covered) < 0.98


def test_values_corrected_together_do_not_fool_a_held_out_test():
    """A strong prognostic feature and heavy censoring, but no uplift: the case in which a leak would show."""
    rng, rejected = np.random.default_rng(0), []
    arm, held_out = np.arange(200) % 2, np.arange(200) >= 100
    for _ in range(600):
        x = rng.normal(size=(200, 3))
        event_time, last_contact = rng.exponential(10 * np.exp(x[:, 0])), rng.exponential(8, 200)
        y = survival_outcome(np.minimum(event_time, last_contact), event_time < last_contact, treatment=arm, horizon=6)
        signed = (2 * arm - 1) * (y - y.mean())
        evidence = signed[held_out] * (x[held_out] @ (signed[~held_out] @ x[~held_out]))
        rejected.append(evidence.mean() > 1.645 * evidence.std(ddof=1) / 10)
    assert 0.025 < np.mean(rejected) < 0.075


def test_a_fold_owes_nothing_to_other_folds():
    time, event, arm = trial(400, 0)
    folds = np.arange(400) // 100
    before, after = (
        survival_outcome(time, events, treatment=arm, horizon=8, folds=folds)
        for events in (event, event ^ (folds == 0))
    )
    assert before[folds > 0].tolist() == after[folds > 0].tolist()
    assert before[folds == 0].tolist() != after[folds == 0].tolist()


def test_strata_correct_censoring_that_follows_prognosis():
    rng = np.random.default_rng(0)
    frail = rng.random(40_000) < 0.5
    event_time, last_contact = rng.exponential(np.where(frail, 4, 40)), rng.exponential(np.where(frail, 4, 100))
    arguments = {"time": np.minimum(event_time, last_contact), "event": event_time < last_contact, "horizon": 6}
    expected = np.mean(event_time > 6)
    assert survival_outcome(**arguments, treatment=frail * 0).mean() > expected + 0.05
    assert survival_outcome(**arguments, treatment=frail * 0, strata=frail).mean() == pytest.approx(expected, abs=0.01)


def test_repeating_rows_within_units_adds_no_certainty():
    time, event, arm = trial(200, 0)
    once = survival_curves(time, event, treatment=arm).at(8)
    rows = np.repeat(np.arange(200), 4)
    repeated = survival_curves(time[rows], event[rows], treatment=arm[rows], unit=rows).at(8)
    assert repeated["standard_error"].tolist() == pytest.approx(once["standard_error"].tolist(), rel=0.01)


@pytest.mark.parametrize(("measure", "full"), [("survival", 1), ("rmst", 5)])
def test_an_arm_without_events_still_has_an_interval(measure, full):
    summary = survival_curves([9] * 20, [0] * 20, treatment=["a"] * 20).at(5, measure).loc["a"]
    assert summary[["lower", "estimate", "upper"]].tolist() == pytest.approx([0.8316 * full, full, full], abs=1e-3)


def test_other_codings_give_the_same_outcome():
    time, event, arm = trial(200, 0, ties=True)
    expected = survival_outcome(time, event, treatment=arm, horizon=8)
    assert survival_outcome(time, event + 1, treatment=arm, horizon=8, event_label=2) == pytest.approx(expected)
    durations, words = pd.to_timedelta(time, unit="D"), np.where(event, "Yes", "no")
    assert survival_outcome(durations, words, treatment=arm, horizon=pd.Timedelta(days=8)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"horizon": 8}, "past all follow-up in arm 'a', whose longest time is 6"),
        ({"horizon": 0}, "horizon is 0"),
        ({"time": [-1, 6, 3, 9]}, "negative in 1 row, such as -1"),
        ({"time": [None, 6, 3, 9]}, "time .* is blank in 1 row"),
        ({"time": pd.date_range("2020-01-01", periods=4)}, "holds dates"),
        ({"time": [1, 6, 3]}, "differ in length"),
        ({"event": [1, 2, 2, 1]}, "has the values 1, 2.*event_label="),
        ({"event": [0, 1, 2, 1]}, "has the values 0, 1, 2"),
        ({"event": [0, 1, None, 1]}, "event .* is blank in 1 row"),
        ({"event_label": "dead"}, "never 'dead'"),
        ({"treatment": ["a", "a", "b", None]}, "arm .* is blank"),
        ({"sample_weight": [0, 0, 1, 1]}, "arm 'a' has weight 0"),
        ({"strata": [0, 1, 0, 1]}, "a stratum of arm 'a'"),
        ({"measure": "median"}, "'survival', 'rmst'"),
    ],
)
def test_bad_input_is_explained(change, message):
    arguments = {"time": [1, 6, 3, 9], "event": [1, 0, 1, 0], "treatment": ["a", "a", "b", "b"], "horizon": 5}
    with pytest.raises(InputError, match=message):
        survival_outcome(**arguments | change)


def test_a_horizon_that_few_reach_is_reported():
    with pytest.warns(WinnableWarning, match="Only 1 in arm 'a' were followed"):
        survival_outcome([1, 2, 3, 9], [0, 0, 1, 0], treatment=["a"] * 4, horizon=5)


def test_plot_draws_each_arm():
    time, event, arm = trial(100, 0)
    curves = survival_curves(time, event, treatment=np.where(arm, r"$\drug$", "_placebo"))
    ax = curves.plot(Figure().subplots(), horizon=8)
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"Arm $\drug$", "Arm _placebo", "Horizon"]
    assert ax.lines[1].get_ydata()[1:].tolist() == curves.to_frame().query("arm == '_placebo'")["survival"].tolist()
