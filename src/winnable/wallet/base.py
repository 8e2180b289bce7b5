"""What the wallet estimators share."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from winnable.arrays import Floats
from winnable.data.frames import Table, as_frame, require_columns
from winnable.errors import InputError
from winnable.io import model_file
from winnable.wallet.latent.fitting import LatentFit
from winnable.wallet.latent.sample import Sample


class TableEstimator(BaseEstimator):
    """An estimator that finds everything, responses included, in the named columns of one table."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that `winnable.load` opens.

        Parameters
        ----------
        path : str or path-like
            Where to write it. The file is written whole or not at all.
        """
        check_is_fitted(self)
        model_file.save(self, path)

    def _require_fit(self) -> None:
        if not hasattr(self, "fit_"):  # The check itself takes a tenth of the time that one row does.
            check_is_fitted(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags


def refuse_y(y: Any) -> None:
    if y is not None:
        raise InputError("fit takes no y: every response is a column of the table, named in the constructor.")


def fitting_frame(table: Any, y: Any, columns: Mapping[str, Collection[str]]) -> pd.DataFrame:
    """`columns` maps a purpose, such as "the spend", to the names that the table must have for it."""
    refuse_y(y)
    frame = as_frame(table, {name for names in columns.values() for name in names})
    for purpose, names in columns.items():
        require_columns(frame.columns, names, purpose)
    if not len(frame):
        raise InputError("The table has no rows. Check the file or the filter that made it.")
    return frame


def new_sample(fit: LatentFit, frame: Table, responses: Sequence[Floats]) -> tuple[Sample, dict[str, int]]:
    """Rows to predict, and their values that fitting never saw. Only the views that they have need predictors."""
    present = (
        name for name, values in zip(fit.roles.responses, responses[1:], strict=True) if not np.isnan(values).all()
    )
    features, novelties = fit.basis.encode(frame, fit.roles.needed(present))
    return Sample(fit.basis, features, tuple(responses), np.zeros(len(responses))), novelties
