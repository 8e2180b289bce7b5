"""A linear model's coefficients in the columns' own units, read off its predictions.

Asking the model, rather than opening it, undoes whatever scaling and encoding a pipeline does on the way.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from winnable.arrays import Array, Floats, Label
from winnable.data.design import Design, Term
from winnable.data.schema import Features, Schema
from winnable.data.values import MISSING_CODE
from winnable.errors import InputError

NOT_LINEAR = (
    "The model is not linear in the columns, so it has no coefficients. Fit it with a linear estimator: "
    "LogisticRegression or Ridge for outcomes, and a regressor such as Ridge for a stage that models the effect."
)
# Random rows on which linearity is checked. A model that is not linear fails on almost any one of them.
_CHECK_ROWS = 64


def linear_coefficients(
    score: Callable[[Features], Floats], design: Design, schema: Schema, labels: Sequence[Label]
) -> pd.DataFrame:
    """A column for each of `labels`. The reference is the commonest category, or a number's mean if it is missing."""
    probes = np.vstack([np.zeros(len(design)), np.eye(len(design)), _mixed_steps(design)])
    scores = score(_rows_at(probes, design, schema))
    base, changes = scores[0], scores[1 : 1 + len(design)] - scores[0]
    if np.abs(base + probes @ changes - scores).max() > 1e-5 * np.abs(scores).max():
        raise InputError(NOT_LINEAR)
    slopes = changes / np.array([term.scale for term in design.terms])[:, None]
    intercept = base - [term.center if term.kind == "value" else 0.0 for term in design.terms] @ slopes
    index = pd.Index(["(intercept)", *design.names], name="term")
    return pd.DataFrame(np.vstack([intercept, slopes]), index=index, columns=list(labels))


def _mixed_steps(design: Design) -> Floats:
    """Rows in which every feature moves at once, each along one of its terms, to expose curvature or interactions."""
    rng, steps = np.random.default_rng(0), np.zeros((_CHECK_ROWS, len(design)))
    owners = np.array([term.feature for term in design.terms])
    is_value = np.array([term.kind == "value" for term in design.terms])
    for feature in np.unique(owners):
        chosen = rng.choice(np.flatnonzero(owners == feature), _CHECK_ROWS)
        steps[np.arange(_CHECK_ROWS), chosen] = np.where(is_value[chosen], rng.normal(size=_CHECK_ROWS), 1.0)
    return steps


def _rows_at(steps: Floats, design: Design, schema: Schema) -> Features:
    columns: list[Array] = [
        np.zeros(len(steps), np.int32 if feature.kind == "category" else np.float64) for feature in schema.features
    ]
    for term, step in zip(design.terms, steps.T, strict=True):
        _move(columns[term.feature], term, step)
    return Features(schema, tuple(columns), len(steps))


def _move(column: Array, term: Term, step: Floats) -> None:
    if term.kind == "value":
        column[:] = term.center + term.scale * step
    elif term.kind == "category":
        column[step != 0] = term.code
    else:
        column[step != 0] = np.nan if column.dtype == np.float64 else MISSING_CODE
