"""The score that scikit-learn's searches maximize."""

from dataclasses import replace
from typing import Any

import numpy as np

from winnable.data.experiment import Experiment, check_experiment, resolve_columns
from winnable.data.frames import as_series
from winnable.errors import InputError, quoted
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.inputs import weighted_rows
from winnable.evaluation.uplift_curves import auuc_of
from winnable.nuisance.outcomes import cross_fit_propensity


def mean_auuc(model: Any, X: Any, y: Any, roles: dict[str, Any]) -> float:
    """The area above random on these rows, averaged over the model's treatments."""
    experiment = read_as_fitted(model, X, y, roles)
    if experiment.propensity is None and getattr(model, "assignment", None) == "observational":
        # Unweighted, the area would reward a model for learning who was chosen for treatment.
        experiment = replace(experiment, propensity=cross_fit_propensity(experiment, 0, getattr(model, "n_jobs", None)))
    uplift = model.predict_features(experiment.features)
    return float(np.mean([auuc_of(Contrast.of(experiment, code), score) for code, score in enumerate(uplift.T, 1)]))


def read_as_fitted(model: Any, X: Any, y: Any, roles: dict[str, Any]) -> Experiment:
    """Features, arms and outcome mean what they meant in `fit`, whichever values these rows happen to hold."""
    if y is None:
        raise InputError("score requires y to be passed: each row's outcome.")
    model.outcome_.require_positive()
    frame, _, values = resolve_columns(X, {"y": y, **roles})
    kept = weighted_rows(values["sample_weight"])
    outcome = model.outcome_.encode(as_series(values.pop("y"), "outcome").iloc[kept])
    arm = model.arms_.encode(as_series(values["treatment"], "treatment").iloc[kept])
    sizes = np.bincount(arm, minlength=len(model.arms_))
    if absent := [label for label, size in zip(model.arms_.labels, sizes, strict=True) if not size]:
        raise InputError(
            f"These rows have nobody in arm {quoted(absent)}, so uplift cannot be scored on them. In a search, "
            "shuffle the rows, or use folds that are stratified by arm."
        )
    # A stand-in outcome, because the boundary would read these rows' own outcome afresh.
    design = check_experiment(None, np.zeros(len(frame)), control=model.arms_.control, for_fitting=False, **values)
    return replace(design, features=model.schema_.encode(X).take(kept), outcome=model.outcome_, y=outcome)
