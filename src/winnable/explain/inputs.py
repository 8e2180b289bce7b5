"""The boundary of explanations: a fitted model and a user's table become checked rows."""

from dataclasses import dataclass, replace
from typing import Any

from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from winnable.arrays import Floats, Integers, Label
from winnable.data.arms import Arms
from winnable.data.columns import find_label
from winnable.data.experiment import Experiment, require_fittable
from winnable.data.folds import assign_folds
from winnable.data.schema import Features, warn_of_novelties
from winnable.errors import InputError, quoted
from winnable.evaluation.design.assignment import settle_assignment
from winnable.evaluation.design.overlap import require_overlap
from winnable.nuisance.fitting import fit_nuisances
from winnable.parameters import RandomState, check_flag, child_seeds, resolve_seed
from winnable.uplift.base import UpliftEstimator
from winnable.uplift.scoring import read_as_fitted, recall_roles


@dataclass(frozen=True, eq=False)
class HeldOutRows:
    """Rows of an experiment, with the predictions of a model that was not fitted on them."""

    experiment: Experiment
    uplift: Floats  # (rows, treatments)
    outcomes: Floats  # (rows, arms), cross-fitted
    positions: Integers  # in the user's table


def read_features(model: UpliftEstimator, table: Any) -> Features:
    require_uplift_model(model)
    features = model.schema_.encode(table)
    if not features.n_rows:
        raise InputError("The table has no rows. Pass the rows to explain.")
    warn_of_novelties(features.count_novelties())
    return features


def require_uplift_model(model: Any) -> None:
    if not isinstance(model, UpliftEstimator):
        raise InputError(f"A {type(model).__name__} is not one of winnable's uplift models. Pass one that is fitted.")
    check_is_fitted(model, "schema_")


def treatment_position(arms: Arms, arm: Label | None) -> int:
    if arm is None and len(arms.treatments) == 1:
        return 0
    label = None if arm is None else find_label(arm, arms.treatments)
    if label is None:
        raise InputError(f"arm is {arm!r}. Name one of the treatments {quoted(arms.treatments)} with arm=.")
    return arms.treatments.index(label)


def is_harm(model: UpliftEstimator, minimize: bool | None) -> bool:
    minimize = model.outcome_.minimize if minimize is None else minimize
    check_flag("minimize", minimize)
    return minimize


def read_held_out_rows(
    model: UpliftEstimator,
    table: Any,
    y: Any,
    given: dict[str, Any],
    held_out: bool,
    minimize: bool | None,
    random_state: RandomState,
) -> HeldOutRows:
    """Unless the user says that the rows are held out, a copy of the model learns from half, and the rest are used."""
    require_uplift_model(model)
    minimize = is_harm(model, minimize)
    check_flag("held_out", held_out)
    if y is None or (given.get("treatment") is None and model.role_columns_.get("treatment") is None):
        raise InputError("This needs each row's outcome and arm. Pass y and treatment=, as values or column names.")
    settle_seed, half_seed, fit_seed, outcome_seed = child_seeds(resolve_seed(random_state), 4)
    experiment, n_jobs = read_as_fitted(model, table, y, recall_roles(model, given)), getattr(model, "n_jobs", None)
    # Of several classes, only the success and the rest matter here.
    outcome = replace(experiment.outcome, kind="binary" if experiment.outcome.is_rate else "numeric", minimize=minimize)
    experiment = replace(experiment, outcome=outcome)
    warn_of_novelties(experiment.features.count_novelties())
    experiment = settle_assignment(experiment, model.assignment, model.vouch, settle_seed, n_jobs)
    require_overlap(experiment, is_estimated=model.assignment == "observational" or experiment.covariates is not None)
    positions = experiment.positions()
    if not held_out:
        learns = assign_folds(experiment, 2, half_seed) == 0
        require_fittable(learning := experiment.take(learns))
        model = clone(model).fit_experiment(learning, fit_seed)
        experiment, positions = experiment.take(~learns), positions[~learns]
    require_fittable(experiment)
    nuisances = fit_nuisances(experiment, outcome_seed, n_jobs)
    return HeldOutRows(nuisances.experiment, model.predict_features(experiment.features), nuisances.by_arm, positions)
