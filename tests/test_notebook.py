"""What someone in a notebook expects of every public estimator and result."""

import ast
import copy
import inspect
import pickle
import re
from functools import cache
from importlib.resources import files

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_html_repr

import winnable as wn
from winnable import api

ROWS = 1_500
PUBLIC = {name: getattr(wn, name) for name in api.__all__}
ESTIMATORS = [name for name, kind in PUBLIC.items() if inspect.isclass(kind) and issubclass(kind, BaseEstimator)]
WALLET_SETTINGS = {
    "WalletModel": {"direct": ["size"], "spend": {"spend": ["tenure"]}, "average_share": 0.2},
    "LatentTargetModel": {"direct": ["size"], "views": [wn.View("spend", indirect=["tenure"])]},
    "AttainableSpend": {"direct": ["size"], "spend": "spend"},
}


def _table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(ROWS, 2)), columns=["size", "tenure"])
    # matplotlib would read a label like this one as broken mathematics, and fail when it draws.
    table["plan"] = rng.choice(["basic", r"$5 \off ^$"], ROWS)
    table["arm"] = rng.integers(2, size=ROWS)
    table["y"] = rng.random(ROWS) < 0.3 + 0.4 * table["arm"] * (table["plan"] != "basic")
    table["spend"] = np.exp(table["size"] + 0.3 * table["tenure"] + rng.normal(size=ROWS))
    return table


TABLE = _table()
Y, ARM, SPEND = TABLE["y"], TABLE["arm"], TABLE["spend"]
FACTORS = pd.DataFrame({"call": ARM, "mail": np.arange(ROWS) % 2})
SCORE = 0.4 * (TABLE["plan"] != "basic") + 0.02 * TABLE["size"]


def make(name, **settings):
    return getattr(wn, name)(**WALLET_SETTINGS.get(name, {"random_state": 0}) | settings)


def fit(name):
    return make(name).fit(TABLE) if name in WALLET_SETTINGS else make(name).fit(TABLE, "y", treatment="arm")


def of_scores(function):
    return lambda: function(Y, SCORE, treatment=ARM)


RESULTS = {
    "allocate": lambda: wn.allocate(SCORE, value=10, cost=1, budget=300),
    "analyze": lambda: wn.analyze(TABLE, treatment="arm", outcome="y", model="tree"),
    "average_effect": lambda: wn.average_effect(Y, treatment=ARM),
    "best_cutoff": of_scores(wn.best_cutoff),
    "best_linear_projection": lambda: wn.best_linear_projection(Y, TABLE[["size", "plan"]], treatment=ARM),
    "compare_arms": lambda: wn.compare_arms(Y, treatment=FACTORS["mail"] + 2 * ARM, control=0),
    "confounding_sensitivity": lambda: wn.confounding_sensitivity(
        Y, treatment=ARM, adjust_for=TABLE[["size", "tenure"]], benchmarks=["size"]
    ),
    "effect_if_received": lambda: wn.effect_if_received(Y, ARM * (TABLE["size"] > 0), treatment=ARM),
    "effects_by_risk": of_scores(wn.effects_by_risk),
    "factorial_effects": lambda: wn.factorial_effects(Y, treatment=FACTORS),
    "guardrail_effects": lambda: wn.guardrail_effects(TABLE[["y", "spend"]], treatment=ARM),
    "subgroup_effects": lambda: wn.subgroup_effects(Y, TABLE[["plan"]], treatment=ARM),
    "compare_scores": lambda: wn.compare_scores(Y, SCORE, SPEND, treatment=ARM),
    "customer_type_shares": lambda: wn.customer_type_shares(fit("UpliftTree"), TABLE, "y"),
    "group_effects": lambda: wn.group_effects(Y, TABLE["plan"], treatment=ARM),
    "heterogeneity_test": of_scores(wn.heterogeneity_test),
    "joint_uplift_curve": of_scores(wn.joint_uplift_curve),
    "plan_experiment": lambda: wn.plan_experiment(base_rate=0.05, effect=0.01),
    "policy_tree": lambda: wn.policy_tree(fit("UpliftTree"), TABLE, "y", value=10, cost=1),
    "policy_value": lambda: wn.policy_value(Y, (SCORE > 0.2).astype(int), treatment=ARM),
    "qini_curve": of_scores(wn.qini_curve),
    "survival_curves": lambda: wn.survival_curves(SPEND, Y, treatment=TABLE["plan"]),
    "uplift_along": lambda: wn.uplift_along(fit("UpliftTree"), TABLE, "plan"),
    "uplift_by_decile": of_scores(wn.uplift_by_decile),
    "uplift_calibration": of_scores(wn.uplift_calibration),
    "uplift_contributions": lambda: wn.uplift_contributions(fit("UpliftTree"), TABLE),
    "uplift_curve": of_scores(wn.uplift_curve),
    "uplift_profiles": lambda: wn.uplift_profiles(fit("UpliftTree"), TABLE, "y"),
    "UpliftSVM.share_path": lambda: make("UpliftSVM").share_path(TABLE, "y", treatment="arm"),
    "WalletModel.anova": lambda: fit("WalletModel").anova(),
    "WalletModel.summary": lambda: fit("WalletModel").summary(),
}
# These give a number, text, an array, a data frame or an estimator, which need nothing of ours.
PLAIN = {
    "auuc_score", "balance", "load", "load_hillstrom", "read_table", "rollup", "simulate_campaign",
    "survival_outcome", "to_sql", "uplift_at", "uplift_importance",
}  # fmt: skip
UNDRAWN = {
    "analyze", "average_effect", "best_cutoff", "compare_scores", "heterogeneity_test", "policy_tree",
    "confounding_sensitivity", "effect_if_received", "WalletModel.anova", "WalletModel.summary",
}  # fmt: skip


@pytest.fixture(scope="module")
def results():
    """Gives a result by name, made once."""
    makers = RESULTS | {"UpliftTree": lambda: fit("UpliftTree")}
    return cache(lambda name: makers[name]())


def test_every_public_function_is_tried_here():
    assert {name for name, value in PUBLIC.items() if inspect.isfunction(value)} <= RESULTS.keys() | PLAIN


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_prints_its_figures_on_one_screen(name, results):
    text = repr(results(name))
    assert re.search(r"\d", text)
    assert not re.search(r"array\(|np\.\w+\(|object at 0x|\[\[", text)
    assert len(text.splitlines()) <= 50
    assert len(text) <= 4_000


@pytest.mark.parametrize("name", [name for name in RESULTS if name != "WalletModel.summary"])
def test_a_result_gives_a_data_frame_that_is_the_users_to_change(name, results):
    frame = results(name).to_frame()
    before = frame.copy()
    assert isinstance(frame, pd.DataFrame)
    assert not frame.empty
    del frame[frame.columns[0]]
    pd.testing.assert_frame_equal(results(name).to_frame(), before)


def test_a_wallet_summary_has_a_data_frame_for_each_of_its_tables(results):
    summary = results("WalletModel.summary")
    assert all(isinstance(table, pd.DataFrame) for table in (summary.views, summary.drivers, summary.sensitivity))


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_pickles(name, results):
    restored = pickle.loads(pickle.dumps(results(name)))
    assert repr(restored) == repr(results(name))


@pytest.mark.parametrize("name", [*(name for name in RESULTS if name not in UNDRAWN), "UpliftTree"])
def test_a_plot_draws_on_the_given_axes_and_leaves_matplotlib_alone(name, results):
    result, figure = results(name), Figure()
    ax, other = figure.subplots(2)
    settings, figures = dict(matplotlib.rcParams), plt.get_fignums()
    assert result.plot(ax=ax) is ax
    figure.draw_without_rendering()
    assert ax.has_data() or ax.texts
    assert not other.has_data()
    assert (dict(matplotlib.rcParams), plt.get_fignums()) == (settings, figures)


def test_a_plot_with_no_axes_leaves_the_current_figure_alone(results):
    _, mine = plt.subplots()
    assert results("uplift_curve").plot().figure is not mine.figure
    assert not mine.has_data()
    plt.close("all")


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_prints_its_settings_and_pickles_and_clones(name):
    model, unfitted = fit(name), make(name)
    assert repr(model) == repr(unfitted)
    assert name in estimator_html_repr(model)
    assert name in estimator_html_repr(unfitted)
    for restored in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert np.array_equal(restored.predict(TABLE), model.predict(TABLE))
    assert clone(model).get_params() == unfitted.get_params()
    with pytest.raises(NotFittedError):
        clone(model).predict(TABLE)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_unfitted_estimator_can_be_inspected(name):
    # Completion reads every attribute, and passes over only those that raise AttributeError.
    assert "fit" in dict(inspect.getmembers(make(name)))


def test_an_error_survives_the_trip_back_from_a_worker():
    with pytest.raises(wn.LeakError) as caught:
        make("UpliftTree").fit(TABLE.assign(paid=Y, opened=ARM), "y", treatment="arm")
    restored = pickle.loads(pickle.dumps(caught.value))
    assert (type(restored), str(restored), vars(restored)) == (caught.type, str(caught.value), vars(caught.value))


def test_completion_and_help_find_every_public_name():
    assert set(dir(wn)) == {*PUBLIC, "__version__"}
    assert [name for name, value in PUBLIC.items() if not value.__doc__] == []


def test_type_checkers_find_every_public_name():
    package = files("winnable")
    assert (package / "py.typed").is_file()
    # They run no code, so they need the star import, and `__all__` as a literal.
    assert "if TYPE_CHECKING:\n    from winnable.api import *" in (package / "__init__.py").read_text("utf-8")
    listing = ast.parse((package / "api.py").read_text("utf-8")).body[-1]
    assert ast.literal_eval(listing.value) == list(PUBLIC)
