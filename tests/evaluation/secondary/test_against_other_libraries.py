"""Each secondary analysis beside an independent implementation, on the same inputs."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit

import winnable as wn


def observational(rows=1_500, seed=0):
    """With the true propensity and slightly wrong outcomes, as nuisance predictions that both libraries are given."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.normal(50, 10, rows), "need": rng.normal(size=rows)})
    table["e"] = expit(0.6 * table["need"])
    table["t"] = (rng.random(rows) < table["e"]) * 1
    table["y"] = table["need"] + table["t"] * (1 + 0.05 * (table["age"] - 50)) + rng.normal(size=rows)
    return table.assign(m0=0.9 * table["need"], m1=0.9 * table["need"] + 1)


def doubleml_fit(table, score="ATE"):
    import doubleml
    from doubleml.utils import DMLDummyClassifier, DMLDummyRegressor

    data = doubleml.DoubleMLData(table, "y", "t", ["age", "need"])
    model = doubleml.DoubleMLIRM(
        data, DMLDummyRegressor(), DMLDummyClassifier(), score=score, normalize_ipw=score == "ATE"
    )
    given = {"ml_g0": "m0", "ml_g1": "m1", "ml_m": "e"}
    return model.fit(external_predictions={"t": {role: table[[name]].to_numpy() for role, name in given.items()}})


def design(table):
    return {"treatment": table["t"], "propensity": table["e"], "baseline": table[["m0", "m1"]]}


@pytest.mark.parametrize(("population", "score", "tolerance"), [("all", "ATE", 1e-9), ("treated", "ATTE", 2e-3)])
def test_the_average_effect_is_doublemls(population, score, tolerance):
    table = observational()
    ours, theirs = wn.average_effect(table["y"], population=population, **design(table)), doubleml_fit(table, score)
    assert ours.value == pytest.approx(theirs.coef[0], abs=tolerance)
    assert ours.standard_error == pytest.approx(theirs.se[0], rel=0.03)


def test_the_projection_is_doublemls_and_statsmodels():
    table = observational()
    ours = wn.best_linear_projection(table["y"], table[["age", "need"]], **design(table))
    theirs = doubleml_fit(table).cate(table[["age", "need"]].assign(one=1.0)[["one", "age", "need"]], cov_type="HC2")
    assert ours.to_frame()["value"].to_numpy() == pytest.approx(theirs.blp_model[0].params.to_numpy(), rel=1e-6)
    assert ours.to_frame()["standard_error"].to_numpy() == pytest.approx(theirs.blp_model[0].bse.to_numpy(), rel=0.005)
    assert ours.slopes[0].step == 10


def test_the_bound_on_hidden_confounding_is_doublemls():
    table = observational()
    ours, theirs = wn.confounding_sensitivity(table["y"], **design(table)), doubleml_fit(table)
    found = theirs.sensitivity_analysis(cf_y=0.1, cf_d=0.05, level=0.975).sensitivity_params
    for measure, name in ((ours.bounds, "theta"), (ours.interval, "ci")):
        assert measure(0.1, 0.05) == pytest.approx([found[name][end][0] for end in ("lower", "upper")], abs=0.003)
    assert ours.robustness_value == pytest.approx(found["rv"][0], abs=0.003)
    assert ours.robustness_value_of_interval == pytest.approx(found["rva"][0], rel=0.02)


def test_a_measured_confounder_has_its_known_strength():
    """`need` explains 1 of the outcome's variance of 2, less what the arm shows of it. `age` steers nothing."""
    table = observational(3_000)
    columns = {"adjust_for": table[["age", "need"]], "benchmarks": ["age", "need"]}
    strengths = wn.confounding_sensitivity(table["y"], treatment=table["t"], **columns).benchmarks
    assert strengths["need"].outcome == pytest.approx(0.9, abs=0.12)
    assert strengths["need"].treatment == pytest.approx((np.exp(0.18) - 1) / 2, abs=0.05)
    assert strengths["age"].treatment < 0.02


@pytest.mark.parametrize("clustered", [False, True])
def test_the_effect_if_received_is_two_stage_least_squares(clustered):
    from linearmodels.iv import IV2SLS

    rng = np.random.default_rng(1)
    unit = np.arange(6_000) // (5 if clustered else 1)
    keen, t = rng.normal(size=6_000)[unit], (rng.random(6_000) < 0.5)[unit] * 1
    got = (keen + 2 * t + rng.normal(size=6_000) > 1) * 1
    table = pd.DataFrame({"t": t, "got": got, "y": 0.5 * got + keen + rng.normal(size=6_000)})
    theirs = IV2SLS.from_formula("y ~ 1 + [got ~ t]", table).fit(cov_type="clustered", clusters=pd.Series(unit))
    ours = wn.effect_if_received(table["y"], table["got"], treatment=t, unit=unit)
    assert ours.value == pytest.approx(theirs.params["got"])
    # With a strong first stage, the inverted test is all but the usual interval, though not symmetric.
    assert ours.upper - ours.lower == pytest.approx(np.ptp(theirs.conf_int().loc["got"]), rel=0.02)


def test_arms_are_compared_as_by_tukey():
    rng = np.random.default_rng(2)
    arm = np.arange(1_200) % 4
    y = 0.1 * arm + rng.normal(size=1_200)
    ours = wn.compare_arms(y, treatment=arm, control=0).to_frame()
    theirs = stats.tukey_hsd(*(y[arm == code] for code in range(4)))
    pairs = tuple(np.array([[int(label) for label in name.split(" − ")] for name in ours.index]).T)
    assert ours["value"].to_numpy() == pytest.approx(theirs.statistic[pairs])
    assert ours["upper"].to_numpy() == pytest.approx(theirs.confidence_interval().high[pairs], abs=0.012)
    ratio = np.abs(ours["value"] / ours["standard_error"]).to_numpy()
    assert ours["p_value"].to_numpy() == pytest.approx(stats.studentized_range.sf(ratio * 2**0.5, 4, 598), abs=0.002)


def test_a_factorial_design_is_a_regression_on_centred_codes():
    rng = np.random.default_rng(3)
    table = pd.DataFrame({"a": rng.integers(2, size=900), "b": (rng.random(900) < 0.3) * 1})
    table["y"] = table["a"] + 0.5 * table["b"] - 0.8 * table["a"] * table["b"] + rng.normal(size=900)
    ours = wn.factorial_effects(table["y"], treatment=table[["a", "b"]]).to_frame()
    theirs = smf.ols("y ~ I(a - 0.5) * I(b - 0.5)", table).fit(cov_type="HC2")
    assert list(ours.index) == ["a = 1", "b = 1", "a = 1 × b = 1"]
    assert ours["value"].to_numpy() == pytest.approx(theirs.params.to_numpy()[1:])
    assert ours["standard_error"].to_numpy() == pytest.approx(theirs.bse.to_numpy()[1:], rel=0.002)


def test_the_risk_ratio_and_the_number_needed_are_those_of_the_two_by_two_table():
    from statsmodels.stats.contingency_tables import Table2x2

    rng = np.random.default_rng(4)
    risk, t = rng.uniform(0.05, 0.6, 12_000), rng.integers(2, size=12_000)
    y = (rng.random(12_000) < risk * np.where(t, 0.7, 1)) * 1
    ours, counts = wn.effects_by_risk(y, risk, treatment=t), pd.crosstab(t, y).to_numpy()[::-1, ::-1]
    theirs, ratio = Table2x2(counts), ours.overall.ratio
    assert [ratio.value, ratio.lower, ratio.upper] == pytest.approx(
        [theirs.riskratio, *theirs.riskratio_confint()], rel=1e-3
    )
    assert ours.overall.number_needed.value == pytest.approx(1 / (y[t == 0].mean() - y[t == 1].mean()))
    assert ours.follows_risk
    same_difference = (rng.random(12_000) < risk + 0.1 * t) * 1
    assert not wn.effects_by_risk(same_difference, risk, treatment=t).follows_risk


def test_subgroups_and_their_interaction_are_those_of_a_regression():
    rng = np.random.default_rng(5)
    table = pd.DataFrame(
        {"sex": rng.choice(["f", "m"], 4_000), "age": rng.normal(60, 9, 4_000), "t": np.arange(4_000) % 2}
    )
    table["y"] = 0.2 * table["t"] * (table["sex"] == "f") + rng.normal(size=4_000)
    ours = wn.subgroup_effects(table["y"], table[["sex", "age"]], treatment=table["t"])
    theirs = smf.ols("y ~ t * sex", table).fit(cov_type="HC2")
    women = ours.to_frame().set_index("group").loc["f"]
    assert [women["effect"], women["standard_error"]] == pytest.approx([theirs.params["t"], theirs.bse["t"]])
    assert ours.p_values["sex"] == pytest.approx(2 * theirs.pvalues["t:sex[T.m]"], rel=0.1)
    assert len(ours.plot().get_yticks()) == 6


def test_each_impossible_question_names_its_cause():
    rng = np.random.default_rng(6)
    t, y = np.arange(400) % 2, rng.normal(size=400)
    with pytest.raises(wn.InputError, match=r"moves receipt .* no more than chance"):
        wn.effect_if_received(y, np.arange(400) // 2 % 2, treatment=t)
    with pytest.raises(wn.InputError, match="subgroup 'late' of 'when' is empty"):
        wn.subgroup_effects(y, pd.Series(np.where((t == 1) & (y > 1), "late", "early"), name="when"), treatment=t)
    with pytest.raises(wn.InputError, match=r"cell 'a 1 \+ b 1' of the factorial design is empty"):
        wn.factorial_effects(y, treatment=pd.DataFrame({"a": t, "b": (1 - t) * (y > 0)}))
    with pytest.raises(wn.InputError, match="'months' is constant, or follows"):
        wn.best_linear_projection(y, pd.DataFrame({"years": y[::-1], "months": 12 * y[::-1]}), treatment=t)
