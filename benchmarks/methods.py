"""Held-out AUUC of every method on real experiments, as `winnable fit` measures it.

Each fold is scored by a model of the folds before it, and censored outcomes are corrected within folds. The
insurance data come in two files, so there each method is fitted on the first and scored on the second.
"""

import warnings

import winnable as wn
from benchmarks.harness import print_table, real_experiment, real_table
from winnable.evaluation.multiplicity import SIGNIFICANCE, holm
from winnable.workflows.fit.holdout import hold_out
from winnable.workflows.fit.job import judge_model
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.study import check_design, fit_study_nuisances, read_study
from winnable.workflows.models import MODELS, make_model

OUTCOMES = {
    "hillstrom": ("visit", {"outcome": "visit"}),
    "tamoxifen": ("no local relapse in 5 years", {"time": "loctime", "event": "lcens", "horizon": 5}),
    "bmt": ("no chronic GVHD in 1 year", {"time": "cgvhtime", "event": "cgvh", "horizon": 1}),
    "veteran": ("survival to 90 days", {"time": "time", "event": "status", "horizon": 90}),
    "colon_death": ("survival to 5 years", {"time": "time", "event": "status", "horizon": 1826}),
    "actg175": ("no progression in 2 years", {"time": "days", "event": "cens", "horizon": 730}),
}


def held_out_areas(name):
    """By method and then treatment. A method that cannot take the outcome has none."""
    table, columns = real_experiment(name)
    given = {role: columns[role] for role in ("treatment", "control", "features")}
    roles = Roles(assignment="random", independent_rows=True, **given, **OUTCOMES[name][1])
    nuisances, areas = fit_study_nuisances(check_design(read_study(table, roles), 0, 1), 0, 1), {}
    for method in MODELS:
        splits = hold_out(nuisances, make_model(method, n_jobs=1), 0, 1)
        rankings = judge_model(nuisances.experiment, splits) if any(split.early_model for split in splits) else []
        areas[method] = {ranking.treatment: ranking.curve.auuc for ranking in rankings}
    return areas


def validated_areas():
    (train, columns), valid, areas = real_experiment("information_train"), real_table("information_valid"), {}
    for method in MODELS:
        model = make_model(method, assignment="random", random_state=0, n_jobs=1)
        model.fit(train[columns["features"]], train["PURCHASE"], treatment=train["TREATMENT"])
        areas[method] = {1: wn.uplift_curve(valid["PURCHASE"], model.predict(valid), treatment=valid["TREATMENT"]).auuc}
    return areas


def show(title, areas):
    """In percentage points. Holm's method allows for every method and treatment in the table."""
    tested = [(method, label) for method, own in areas.items() for label in own]
    p_values = holm([areas[method][label].p_above_zero for method, label in tested])
    winners = {pair for pair, p in zip(tested, p_values, strict=True) if p < SIGNIFICANCE}
    labels = list(dict.fromkeys(label for _, label in tested))

    def cell(method, label):
        if (area := areas[method].get(label)) is None:
            return "cannot be fitted"
        if not area.variance:
            return "ranks nobody"
        text = f"{100 * area.value:+.2f} ({100 * area.lower:+.2f} to {100 * area.upper:+.2f})"
        return f"**{text}**" if (method, label) in winners else text

    print_table(title, [{"method": one, **{f"arm {label}": cell(one, label) for label in labels}} for one in areas])
    print()
    for label in labels:
        count = sum((method, label) in winners for method in areas)
        print(f"- Arm {label}: " + (f"{count} of {len(areas)} beat random." if count else "nothing beats random."))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("Area above random in points, with its 95% interval. Bold beats random, allowing for all tests in its table.")
    for name, (outcome, _) in OUTCOMES.items():
        show(f"{name}: {outcome}", held_out_areas(name))
    show("information: purchase", validated_areas())
