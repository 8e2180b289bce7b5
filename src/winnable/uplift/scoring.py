"""The score that scikit-learn's searches maximize."""

from dataclasses import replace
from typing import Any

import numpy as np

from winnable.data.experiment import Experiment, check_experiment, resolve_columns
from winnable.data.frames import as_series
from winnable.data.sampling import encode_weights, rows_with_weight
from winnable.errors import InputError, quoted
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.design.assignment import attach_propensity
from winnable.evaluation.uplift_curves import auuc_of
from winnable.nuisance.scores import weigh_population

# The arguments of `fit` that describe the design.
ROLES = ("treatment", "sample_weight", "propensity", "unit", "strata", "adjust_for", "count", "population")


def recall_roles(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    """What was given now, or else the columns that were named in `fit`."""
    roles = {role: model.role_columns_.get(role) if given.get(role) is None else given[role] for role in ROLES}
    if roles["treatment"] is None:
        raise InputError(
            "This needs each row's arm. Pass treatment=. In a search, fit with the name of the treatment "
            "column, or call sklearn.set_config(enable_metadata_routing=True)."
        )
    for role in ("propensity", "strata", "adjust_for", "count"):
        if roles[role] is None and role in model.role_columns_:
            raise InputError(
                f"The model was fitted with values for {role}, so this needs them too. Pass {role}=, or fit with the "
                "names of columns, which are found again."
            )
    return {role: value for role, value in roles.items() if value is not None or role in ROLES[:4]}


def mean_auuc(model: Any, X: Any, y: Any, roles: dict[str, Any]) -> float:
    """The area above random on these rows, averaged over the model's treatments."""
    # Unweighted, the area would reward a model for learning who was chosen for treatment.
    observational = getattr(model, "assignment", None) == "observational"
    experiment = attach_propensity(
        read_as_fitted(model, X, y, roles), 0, getattr(model, "n_jobs", None), observational=observational
    )
    experiment, uplift = weigh_population(experiment), model.predict_features(experiment.features)
    return float(np.mean([auuc_of(Contrast.of(experiment, code), score) for code, score in enumerate(uplift.T, 1)]))


def read_as_fitted(model: Any, X: Any, y: Any, roles: dict[str, Any]) -> Experiment:
    """Features, arms and outcome mean what they meant in `fit`, whichever values these rows happen to hold."""
    if y is None:
        raise InputError("score requires y to be passed: each row's outcome.")
    model.outcome_.require_positive()
    columns = {role: value for role, value in roles.items() if role != "population"}
    frame, _, values = resolve_columns(X, {"y": y, **columns})
    outcomes, weight = as_series(values.pop("y"), "outcome"), values["sample_weight"]
    weighted = slice(None) if weight is None else rows_with_weight(encode_weights(as_series(weight, "sample_weight")))
    arm = model.arms_.encode(as_series(values["treatment"], "treatment").iloc[weighted])
    sizes = np.bincount(arm, minlength=len(model.arms_))
    if absent := [label for label, size in zip(model.arms_.labels, sizes, strict=True) if not size]:
        raise InputError(
            f"These rows have nobody in arm {quoted(absent)}, so uplift cannot be scored on them. In a search, "
            "shuffle the rows, or use folds that are stratified by arm."
        )
    if (doses := model.arms_.doses) is not None:
        values["treatment"] = doses.level_of(as_series(values["treatment"], "treatment"))
    # A stand-in outcome, because the boundary would read these rows' own outcome afresh.
    settings = {"control": model.arms_.control, "population": roles.get("population", "all")}
    design = check_experiment(None, np.zeros(len(frame)), for_fitting=False, **settings, **values)
    kept = design.given_rows
    features, outcome = model.schema_.encode(X).take(kept), model.outcome_.encode(outcomes.iloc[kept])
    return replace(design, features=features, outcome=model.outcome_, y=outcome)
