"""Studies that are not one coin toss. `benchmarks.studies` gives the coverage of the shared ones over many draws."""

import runpy

import numpy as np
import pandas as pd
import pytest
from campaigns import confounded_table, saved, step_table, summary_in
from commands import run, succeed
from scipy.special import expit

import winnable as wn
from winnable.workflows.fit.evidence import measure_effects
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.study import check_design, fit_study_nuisances, read_study

pytestmark = pytest.mark.filterwarnings("ignore::winnable.WinnableWarning")
TIMES = {"outcome": None, "time": "time", "event": "event", "horizon": 5}
# What a call that misses the trap must name when it stops. The other studies are right without being told.
CAUSES = {
    "two_sites": "'site'",
    "tiers_called_random": "'tier'",
    "many_stores": None,
    "store_ids": "'store_id'",
    "sites_called_units": "'site'",
    "opened": "'opened'",
    "dropout": None,
    "frail_leave": None,
    "registry": None,
    "other_deaths": "competing=",
    "fixed_rule": "do not overlap",
    "summed": "count=",
}


def analyze(table, **roles):
    return wn.analyze(table, **{"treatment": "t", "outcome": "y", "model": wn.UpliftForest(20), "n_jobs": 1} | roles)


def effect_in(table, **roles):
    """The headline, without the cost of an uplift model."""
    study = check_design(read_study(table, Roles(**{"treatment": "t", "outcome": "y"} | roles)), 0, 1)
    return measure_effects(study, fit_study_nuisances(study, 0, 1), 0, 1)[0]


def is_near(estimate, truth):
    return abs(estimate.value - truth) < 3 * estimate.standard_error


def coin(rng, probability):
    return (rng.random(len(probability)) < probability) * 1


def stores(rng, rows=3_000, count=300):
    store = rng.integers(count, size=rows)
    t = coin(rng, np.where(store % 2, 0.25, 0.75))
    return pd.DataFrame(
        {"store": store, "age": rng.normal(size=rows), "t": t, "y": 2 * (store % 2) + t + rng.normal(size=rows)}
    )


def follow_up(rng, rows=600):
    frail, t = rng.normal(size=rows), rng.integers(2, size=rows)
    death, left = rng.exponential(8 / np.exp(frail)), rng.exponential(8 / np.exp(frail * t))
    return pd.DataFrame({"frail": frail, "t": t, "time": np.minimum(death, left), "event": (death <= left) * 1})


@pytest.mark.parametrize("name", CAUSES)
def test_the_shared_studies_hold(shared, name):
    study = runpy.run_path(str(shared / "yardstick" / "studies.py"))["STUDIES"][name]
    table, calls = study.draw(np.random.default_rng(0)), [study.informed]
    if CAUSES[name]:
        with pytest.raises(wn.InputError, match=CAUSES[name]):
            analyze(table, **{"outcome": None} | study.unaware)
    elif study.unaware != study.informed:
        calls.append(study.unaware)
    for roles in filter(None, calls):
        arm = analyze(table, **{"outcome": None} | roles).summary()["arms"]["1"]
        assert abs(arm["effect"] - study.effect) < 3 * arm["effect_se"]
        assert arm["effect_upper"] - arm["effect_lower"] < study.widest
        assert arm["auuc_p_value"] > 0.005


def pairs(rng, count=40, missing=0.0):
    pair = np.repeat(np.arange(count), 2)
    t = (np.arange(2 * count) + rng.integers(2, size=count)[pair]) % 2
    y = 3 * rng.normal(size=count)[pair] + t + rng.normal(size=2 * count)
    return pd.DataFrame({"pair": pair, "t": t, "y": np.where(rng.random(2 * count) < missing, np.nan, y)})


def dropout(rng):
    severity, t = rng.normal(size=200), rng.integers(2, size=200)
    y = np.where(coin(rng, expit(severity * t - 1)), np.nan, t - severity + rng.normal(size=200))
    return pd.DataFrame({"severity": severity, "t": t, "y": y})


@pytest.mark.parametrize(
    ("draw", "roles", "truth"),
    [
        (pairs, {"strata": "pair", "features": "pair", "vouch": "pair"}, 1),
        (lambda rng: pairs(rng, missing=0.25), {"strata": "pair", "features": "pair", "vouch": "pair"}, 1),
        (dropout, {}, 1),
        (lambda rng: follow_up(rng, 300), TIMES, 0),
    ],
    ids=["matched pairs", "broken pairs", "missing outcomes", "censoring"],
)
def test_intervals_cover(draw, roles, truth):
    effects = [effect_in(draw(np.random.default_rng(seed)), **roles).estimate for seed in range(100)]
    errors = np.array([(effect.value - truth) / effect.standard_error for effect in effects])
    assert np.mean([effect.lower <= truth <= effect.upper for effect in effects]) >= 0.9
    assert abs(errors.mean()) < 0.35
    assert 0.8 < errors.std() < 1.2


def test_a_clean_trial_is_as_sharp_as_lins_regression():
    import statsmodels.formula.api as smf

    ratios = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({"a": rng.normal(size=120), "b": rng.normal(size=120), "t": np.arange(120) % 3 // 2})
        table["y"] = 3 * table["a"] - table["b"] + table["t"] + rng.normal(size=120)
        lin = smf.ols("y ~ t * (center(a) + center(b))", table).fit(cov_type="HC2", use_t=True)
        effect = effect_in(table).estimate
        ratios.append((effect.upper - effect.lower) / np.ptp(lin.conf_int().loc["t"]))
    assert np.mean(ratios) < 1.05


@pytest.mark.parametrize("shape", ["numbers", "text", "id", "ignored id"])
def test_many_small_groups_are_found_whatever_they_are_called(shape):
    table, name = stores(np.random.default_rng(1)), "store_id" if "id" in shape else "store"
    table = table.assign(store=table["store"].map("s{}".format) if shape == "text" else table["store"])
    table, roles = table.rename(columns={"store": name}), {"ignore": name} if shape == "ignored id" else {}
    for assignment in ("check", "random"):
        with pytest.raises(wn.AssignmentError, match="strata=") as stop:
            effect_in(table, assignment=assignment, **roles)
        assert stop.value.columns == (name,)
    assert is_near(effect_in(table, assignment="observational", **roles).estimate, 1)


def test_groups_with_equal_shares_pass_at_the_stated_rate():
    from winnable.data.experiment import check_experiment
    from winnable.evaluation.design.groupings import unequal_share_p_values

    rng, p_values = np.random.default_rng(0), []
    for share in np.tile([0.5, 0.05], 300):
        ids = {"even": rng.integers(150, size=600), "skewed": rng.zipf(1.5, 600) % 400}
        experiment = check_experiment(None, np.zeros(600), treatment=rng.random(600) < share, for_fitting=False)
        p_values.append(min(unequal_share_p_values(experiment, experiment.features, ids).values()))
    assert 0.015 < np.mean(np.array(p_values) < 0.05) < 0.07
    assert min(p_values) > 1e-4


@pytest.mark.parametrize(
    "model", [wn.AutoUplift(), wn.UpliftForest(30), wn.TwoModel()], ids=lambda one: type(one).__name__
)
def test_a_saved_model_respects_the_design_and_scores_without_it(model):
    by_store = model.set_params(random_state=0).fit(
        table := stores(np.random.default_rng(2)), "y", treatment="t", strata="store"
    )
    assert by_store.predict(table[["age"]]).mean() == pytest.approx(1, abs=0.15)
    assert abs(by_store.score(table, "y")) < 0.1
    table = confounded_table().drop(columns="chance").assign(age=np.arange(3_000) % 7)
    adjusted = model.fit(table, "y", treatment="arm", adjust_for="need")
    assert adjusted.predict(table[["age"]]).mean() == pytest.approx(1, abs=0.2)


def test_the_report_of_a_stratified_trial_says_so_in_whole_sentences():
    page = analyze(stores(np.random.default_rng(3), 1_200, 6), strata="store").report
    assert "Corrected for the strata" in page
    assert "predicts the arm. Arms were compared within the 6 groups" in " ".join(page.split())


def test_strata_that_hold_one_arm_are_counted_or_refused():
    table = stores(np.random.default_rng(3), 1_200, 6)
    table.loc[table["store"] == 0, "t"] = 0
    with pytest.raises(wn.AssignmentError, match='population="treated"'):
        effect_in(table, strata="store")
    summary = analyze(table, strata="store", population="treated").summary()
    assert summary["rows"] == (table["store"] > 0).sum()
    assert "in 1 group of 'store' that did not hold every arm" in summary["notes"][0]


def test_each_population_has_its_own_effect():
    rng = np.random.default_rng(4)
    x = rng.integers(2, size=20_000)
    t = coin(rng, np.where(x, 0.5, 0.1))
    y = x + t * x + rng.normal(size=20_000) / 4
    for population, truth in {"all": 1 / 2, "treated": 5 / 6, "overlap": 25 / 34}.items():
        assert is_near(wn.average_effect(y, treatment=t, strata=x, population=population), truth)


def test_a_count_is_that_many_rows():
    people = (step_table(2_000, columns=2) > 0).astype(int).rename(columns={"arm": "t"})
    summed = people.value_counts().rename("n").reset_index()
    assert analyze(summed, count="n").summary()["arms"] == analyze(people).summary()["arms"]
    plain = wn.average_effect(people["y"], treatment=people["t"])
    assert wn.average_effect(summed["y"], treatment=summed["t"], count=summed["n"]).upper == pytest.approx(plain.upper)
    with pytest.raises(wn.InputError, match="the limit is from 1 to 50,000,000"):
        analyze(summed.assign(n=10**9), count="n")


def test_the_tipping_point_undoes_the_finding():
    table = dropout(np.random.default_rng(5))
    effect, missing = effect_in(table), table["y"].isna().groupby(table["t"]).mean()
    assert effect.tipping_point * missing.sum() == pytest.approx(effect.estimate.lower)
    assert "To undo the finding, the missing would have to be" in analyze(table).report
    rng = np.random.default_rng(5)
    table = pd.DataFrame({"severity": rng.normal(size=1_000), "t": np.arange(1_000) % 2, "y": rng.normal(size=1_000)})
    with pytest.raises(wn.InputError, match="alike in 'severity'"):
        effect_in(table.assign(y=table["y"].mask((table["t"] == 1) & (table["severity"] > 0.5))))


@pytest.mark.parametrize("copy", ["flag", "months"])
def test_a_copy_of_a_censored_outcome_is_a_leak(copy):
    table = follow_up(np.random.default_rng(6))
    table[copy] = table["event"] if copy == "flag" else (12 * table["time"]).round()
    with pytest.raises(wn.LeakError) as stop:
        effect_in(table, **TIMES)
    assert copy in stop.value.columns


def test_the_other_endpoints_of_a_real_trial_are_leaks(shared):
    roles = {"treatment": "tx", "control": "T", "time": "loctime", "event": "lcens"}
    with pytest.raises(wn.LeakError) as stop:
        effect_in(pd.read_csv(shared / "data" / "tamoxifen.csv.gz"), **TIMES | roles)
    assert "distime" in stop.value.columns


def test_cumulative_incidence_is_lifelines():
    from lifelines import AalenJohansenFitter

    rng = np.random.default_rng(7)
    times = rng.exponential([10, 8, 6], (500, 3))
    time, event, t = times.min(axis=1), times.argmin(axis=1), np.arange(500) % 2
    curves = wn.survival_curves(time, event, treatment=t, event_label=1, competing=2)
    theirs = [AalenJohansenFitter().fit(time[t == arm], event[t == arm], 1) for arm in (0, 1)]
    steps = curves.to_frame().query("arm == 0")
    assert 1 - steps["survival"].to_numpy() == pytest.approx(theirs[0].cumulative_density_.to_numpy()[1:, 0])
    variance = theirs[0].variance_.loc[:5.0].iloc[-1]
    assert curves.at(5).loc[0, "standard_error"] ** 2 == pytest.approx(variance, rel=0.02)
    effect = effect_in(pd.DataFrame({"x": t[::-1] * 0.0, "t": t, "time": time, "event": event}), **TIMES, competing=2)
    fewer = theirs[0].predict(5) - theirs[1].predict(5)
    assert [effect.unadjusted.value, effect.estimate.value] == pytest.approx([fewer, fewer], abs=0.003)
    assert effect.beside["any"].value == pytest.approx(
        effect.estimate.value + effect.beside["competing"].value, abs=0.003
    )


def test_survival_outcome_allows_for_who_was_censored():
    table = follow_up(np.random.default_rng(8), 6_000)
    given = {"treatment": table["t"], "horizon": 5}
    plain, adjusted = (
        wn.average_effect(wn.survival_outcome(table["time"], table["event"], **given, **more), treatment=table["t"])
        for more in ({}, {"adjust_for": table[["frail"]]})
    )
    assert is_near(adjusted, 0)
    assert not is_near(plain, 0)


def test_evaluate_tests_the_columns_that_nobody_named(tmp_path):
    table = confounded_table().drop(columns="chance").assign(score=np.arange(3_000) % 10)
    command = ("evaluate", saved(table, tmp_path), "--treatment", "arm", "--outcome", "y", "--score", "score")
    stopped = run(*command, "--out", tmp_path / "run")
    assert (stopped.status, "Column 'need' predicts the arm" in stopped.err) == (2, True)
    succeed(*command, "--adjust-for", "need", "--out", tmp_path / "run")
    assert summary_in(tmp_path / "run")["arms"]["1"]["effect"] == pytest.approx(1, abs=0.15)


def test_lalondes_trainees_against_the_surveys_controls():
    import statsmodels.api as sm
    from causaldata import cps_mixtape, nsw_mixtape

    trainees = nsw_mixtape.load_pandas().data.query("treat == 1")
    table = pd.concat([trainees, cps_mixtape.load_pandas().data], ignore_index=True).drop(columns="data_id")
    roles = {"treatment": "treat", "outcome": "re78", "assignment": "observational"}
    study = check_design(read_study(table, Roles(**roles, population="treated")), 0, 1)
    effect = measure_effects(study, fit_study_nuisances(study, 0, 1), 0, 1)[0].estimate
    assert 900 < effect.value < 2_400
    assert effect.upper - effect.lower < 3_600
    y, t, e = study.experiment.y, study.experiment.arm, study.experiment.propensity[:, 1]
    weighted = wn.average_effect(y, treatment=t, propensity=e, population="treated")
    theirs = sm.WLS(y, sm.add_constant(t), np.where(t, 1, e / (1 - e))).fit(cov_type="HC2")
    assert weighted.upper - weighted.lower == pytest.approx(np.ptp(theirs.conf_int()[1]), rel=0.15)
    with pytest.raises(wn.AssignmentError, match='population="treated"'):
        wn.average_effect(y, treatment=t, propensity=e)


def test_the_library_has_the_overlap_guard_that_fit_has():
    rng = np.random.default_rng(9)
    x = rng.normal(size=2_000)
    e = np.clip(expit(6 * x), 1e-4, 1 - 1e-4)
    design = {"treatment": coin(rng, e), "propensity": e}
    for ask in (lambda **more: wn.uplift_curve(x, x, **more), lambda **more: wn.policy_value(x, 1, **more)):
        with pytest.raises(wn.AssignmentError, match='population="overlap"'):
            ask(**design)
        ask(**design, population="overlap")


def test_settings_are_never_lost_in_silence(tmp_path):
    table = confounded_table(600).drop(columns="chance").rename(columns={"arm": "t"})
    with pytest.raises(wn.InputError, match="Did you mean strata="):
        analyze(table, stratta="need")
    model = wn.UpliftForest(20, assignment="observational")
    assert analyze(table, model=model).summary()["assignment"] == "observational"
    with pytest.raises(wn.InputError, match="'random' in analyze, but 'observational' in the UpliftForest"):
        analyze(table, model=model, assignment="random")
    twice = run(
        "fit", saved(table, tmp_path), "--treatment", "t", "--outcome", "y", "--outcome=need", "--out", tmp_path
    )
    assert (twice.status, "--outcome is given more than once" in twice.err) == (2, True)


def test_evaluate_allows_for_who_was_lost_and_for_a_score_that_steered():
    rng = np.random.default_rng(10)
    assert is_near(
        effect_in(follow_up(rng, 4_000).assign(score=rng.random(4_000)), **TIMES, scores="score").estimate, 0
    )
    table = confounded_table().rename(columns={"arm": "t"}).assign(age=rng.random(3_000)).drop(columns="chance")
    assert is_near(effect_in(table, scores="need", features="age", assignment="observational").estimate, 1)


def test_mildly_unequal_groups_do_not_confound_observational_data():
    rng = np.random.default_rng(11)
    store = rng.integers(400, size=3_000)
    table = pd.DataFrame({"store_id": store, "age": rng.random(3_000), "t": coin(rng, np.where(store % 2, 0.42, 0.58))})
    assert is_near(
        effect_in(table.assign(y=2 * (store % 2) + rng.normal(size=3_000)), assignment="observational").estimate, 0
    )


def test_losses_that_depend_on_a_small_stratum_are_allowed_for():
    rng = np.random.default_rng(12)
    site, t = np.arange(6_000) // 30, np.arange(6_000) % 2
    table, frail = pd.DataFrame({"site": site, "age": rng.random(6_000), "t": t}), site % 2
    death, left = rng.exponential(np.where(frail, 3.3, 25)), rng.exponential(np.where(frail * t, 4, 33))
    timed = table.assign(time=np.minimum(death, left), event=(death <= left) * 1)
    assert is_near(effect_in(timed, **TIMES, strata="site").estimate, 0)
    y = np.where(coin(rng, 0.05 + 0.5 * frail), np.nan, 2 * frail * t + rng.normal(size=6_000))
    assert is_near(effect_in(table.assign(y=y), strata="site").estimate, 1)


def test_pairs_do_not_flatten_the_differences_between_rows():
    rng = np.random.default_rng(13)
    table, x = pairs(rng, 2_000), rng.integers(2, size=4_000)
    found = wn.subgroup_effects(table["y"] + 2 * x * table["t"], x, treatment=table["t"], strata=table["pair"])
    assert all(map(is_near, found.effects["subgroup"].effects, (1, 3)))


def test_what_the_data_cannot_tell_is_refused():
    rng = np.random.default_rng(14)
    frail, t = rng.integers(2, size=(2, 1_000))
    death, left = 1 + rng.exponential(np.where(frail, 4, 25)), np.where(frail * t, rng.random(1_000), 9)
    with pytest.raises(wn.InputError, match="alike in 'frail', were nearly all censored"):
        effect_in(
            pd.DataFrame({"frail": frail, "t": t, "time": np.minimum(death, left), "event": death < left}), **TIMES
        )
    table = stores(rng, 2_400, 300)
    with pytest.raises(wn.AssignmentError, match='population="overlap"'):
        effect_in(table.assign(t=np.maximum(table["t"], table["store"] % 5 < 2)), strata="store")
    with pytest.raises(wn.AssignmentError, match="a rule fixed the arms"):
        wn.UpliftForest(assignment="observational").fit(table[["age"]], table["y"], treatment=table["age"] > 0)
    for blank_where in (t == 0, frail == 0):
        with pytest.raises(wn.InputError, match="fill in 0"):
            wn.guardrail_effects(np.where(blank_where, np.nan, frail), treatment=t)
    with pytest.raises(wn.InputError, match="fewer got it when assigned"):
        wn.effect_if_received(death, 1 - t * frail, treatment=t)
    summed = pd.DataFrame(
        {"town": rng.integers(10, size=5_000), "t": np.arange(5_000) % 2, "y": np.arange(5_000) // 2 % 2}
    )
    summed = (
        summed.assign(region=summed["town"] // 3, score=summed["town"] / 7).value_counts().rename("n").reset_index()
    )
    with pytest.raises(wn.InputError, match="count="):
        effect_in(summed, weight="n", scores="score")
