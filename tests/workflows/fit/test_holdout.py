from dataclasses import replace

import numpy as np
import pytest
from campaigns import LinearUplift, step_table

import winnable as wn
from winnable.data.experiment import check_experiment
from winnable.evaluation.multiplicity import holm
from winnable.nuisance.fitting import fit_nuisances
from winnable.parameters import child_seeds
from winnable.workflows.fit import holdout
from winnable.workflows.fit.evidence import judge_ranking
from winnable.workflows.fit.holdout import hold_out
from winnable.workflows.fit.repeats import Scored, mean_area
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.study import check_design, read_study


def nuisances_of(table, seed=0, **roles):
    roles = {
        "treatment": "arm",
        "outcome": "y",
        "assignment": "random",
        "independent_rows": "unit" not in roles,
    } | roles
    return fit_nuisances(check_design(read_study(table, Roles(**roles)), 0, 1).experiment, seed, 1)


def p_value_of(splits):
    return mean_area([split.scored(1) for split in splits]).p_above_zero


def reported_p_value(table, repeats=None):
    nuisances = nuisances_of(table)
    return p_value_of(hold_out(nuisances, LinearUplift(), 0, 1, repeats=repeats))


def without_uplift(rows, seed):
    """Unequal arms, and an outcome that a feature predicts."""
    return step_table(rows, effect=0.0, treated_share=0.65, columns=3, seed=seed)


def test_the_simulations_take_the_p_value_that_fit_reports():
    table = without_uplift(200, 0)
    analysis = wn.analyze(table, treatment="arm", outcome="y", model=LinearUplift(), random_state=3)
    nuisance_seed, evidence_seed = child_seeds(3, 2)
    nuisances, seed = nuisances_of(table, nuisance_seed), child_seeds(evidence_seed, 3)[0]
    p_value = p_value_of(hold_out(nuisances, LinearUplift(), seed, 1))
    assert analysis.summary()["arms"]["1"]["auuc_p_value"] == pytest.approx(p_value)


@pytest.mark.parametrize(
    ("rows", "trials", "repeats"), [(1_000, 300, 1), (120, 160, None)], ids=["one split", "repeated splits"]
)
def test_with_no_signal_one_trial_in_twenty_is_significant(rows, trials, repeats):
    rate = np.mean([reported_p_value(without_uplift(rows, seed), repeats) < 0.05 for seed in range(trials)])
    assert 0.025 <= rate <= 0.075


def test_a_doubtful_verdict_does_not_hang_on_the_seed():
    nuisances = nuisances_of(step_table(1_150, effect=0.13, columns=3))

    def p_values(repeats):
        splits = (hold_out(nuisances, LinearUplift(), seed, 1, repeats=repeats) for seed in range(6))
        return np.array([p_value_of(own) for own in splits])

    once, repeated = p_values(1), p_values(None)
    assert 0.001 < np.median(repeated) < 0.2
    assert repeated.max() / repeated.min() < 3 < once.max() / once.min()


def test_a_deal_in_which_no_copy_ranks_anybody_is_not_the_last_word():
    campaign = wn.simulate_campaign(6_000, random_state=0).drop(columns="customer_id")
    roles = {"treatment": "group", "control": "No offer", "outcome": "bought"}
    # With this seed, all four trees of the first deal are pruned to their roots.
    assert wn.analyze(campaign, **roles, model="tree", random_state=1).summary()["arms"]["Offer"]["auuc_p_value"] < 0.01


def test_a_small_trial_with_a_real_subgroup_shows_it():
    assert reported_p_value(step_table(900, effect=0.5)) < 0.001


def test_no_score_depends_on_its_own_fold_or_a_later_one():
    nuisances = nuisances_of(step_table(1_500))
    (before,) = hold_out(nuisances, LinearUplift(), 0, 1)
    flipped = replace(nuisances.training, y=np.where(before.fold >= 2, 1 - before.experiment.y, before.experiment.y))
    (after,) = hold_out(replace(nuisances, training=flipped), LinearUplift(), 0, 1)
    same = (before.uplift == after.uplift).all(axis=1)
    assert same[before.fold <= 2].all()
    assert not same[before.fold == 3].any()


def test_a_unit_stays_in_one_fold():
    table = step_table(300).assign(school=lambda rows: rows.index).loc[np.repeat(np.arange(300), 4)]
    split, *_ = hold_out(nuisances_of(table, unit="school"), LinearUplift(), 0, 1)
    assert len(set(zip(split.experiment.unit, split.fold, strict=True))) == 300


def test_very_many_rows_are_tested_with_one_model(monkeypatch):
    monkeypatch.setattr(holdout, "_LARGE_ROWS", 1_000)
    analysis = wn.analyze(step_table(3_000), treatment="arm", outcome="y", model=LinearUplift())
    assert analysis.summary()["holdout"] == {"splits": 1, "folds": 2, "rows": pytest.approx(1_800, abs=2)}
    assert analysis.findings.drivers[1][0].feature == "x0"


def test_holm_agrees_with_statsmodels():
    from statsmodels.stats.multitest import multipletests

    p_values = [0.04, 0.001, 0.6, 0.02, 0.021]
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_poor_overlap_does_not_pass_for_a_difference_in_uplift():
    """The rare controls among the nearly always treated are usually missing, and a rough baseline shows through."""
    p_values = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=1_000)
        chance = 1 / (1 + np.exp(-2.5 * x))
        arm = rng.random(1_000) < chance
        y = 2 * x + x**2 + arm + rng.normal(size=1_000)
        experiment = check_experiment(None, y, treatment=arm, propensity=chance, for_fitting=False)
        scored = Scored(holdout.benefit_contrast(experiment, 1, np.column_stack([x, x + 1])), np.abs(x))
        ranking = judge_ranking("score", [scored])
        p_values.append((ranking.curve.auuc.p_above_zero, ranking.own_p_value))
    plain, guarded = np.mean(np.array(p_values) < 0.05, axis=0)
    assert guarded <= 0.075 < plain
