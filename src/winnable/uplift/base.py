"""The contract that every uplift estimator keeps."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from winnable.arrays import Array, Floats, Label
from winnable.backend import Partitioned, Parts
from winnable.data.arms import Arms
from winnable.data.experiment import Experiment, check_experiment, names_columns
from winnable.data.frames import for_workers, is_dask, predict_lazily
from winnable.data.outcomes import Outcome
from winnable.data.schema import Features, Schema, warn_of_novelties
from winnable.errors import InputError
from winnable.evaluation.design.assignment import settle_assignment
from winnable.evaluation.design.overlap import count_without_overlap, require_overlap, warn_of_missing_overlap
from winnable.evaluation.design.partitioned import check_partitioned_design
from winnable.evaluation.repeats import measure_on_dask
from winnable.formula import Formula
from winnable.io import model_file
from winnable.nuisance.fitting import training_rows
from winnable.parameters import RandomState, resolve_seed
from winnable.partitions.blocks import as_partitions, deal, with_one_schema
from winnable.partitions.experiments import Reading, check_partitions
from winnable.partitions.tables import Given, partitions_of
from winnable.storable import require
from winnable.uplift.scoring import ROLES, mean_auuc, recall_roles

_ROW_ARGUMENTS = dict.fromkeys(ROLES, True)
# With these alone no nuisance model is fitted, so rows on Dask may stay in whatever partitions they are.
_SUMMED_ROLES = {"treatment", "sample_weight", "unit"}


class UpliftEstimator(BaseEstimator, ABC):
    """A subclass supplies `_fit`, `_predict` and `_check_learned`, and takes these five parameters.

    Parameters
    ----------
    control : label, optional
        The control arm. It may be left out only for 0/1 or boolean arms.
    positive : label, optional
        The outcome that counts as a success, where that is not 1, True or "yes".
    assignment : {"check", "random", "observational"}
        "check" stops if a feature predicts the arm, "random" trusts the design, and "observational" corrects
        with cross-fitted propensities. A `propensity` given to `fit` is used instead of those, and the features
        are tested for balance under it unless this is "random".
    vouch : sequence of str
        Columns that all but restate the outcome, and that you know were measured before treatment.
    random_state : int, optional
        Fixes the result, whatever `n_jobs` is.
    """

    # With metadata routing on, these arrive without a set_fit_request call.
    __metadata_request__fit: ClassVar = _ROW_ARGUMENTS
    __metadata_request__score: ClassVar = _ROW_ARGUMENTS

    _takes_classes: ClassVar[bool] = False

    control: Label | None
    positive: Label | None
    assignment: str
    vouch: Sequence[str]
    random_state: RandomState

    schema_: Schema
    arms_: Arms
    outcome_: Outcome
    rows_without_overlap_: int
    role_columns_: dict[str, Any]

    @abstractmethod
    def _fit(self, experiment: Experiment, seed: int) -> None:
        """Check the parameters, then learn. What is learned goes in attributes that end in an underscore."""

    @abstractmethod
    def _predict(self, features: Features) -> Floats:
        """Uplift, as (rows, treatments)."""

    @abstractmethod
    def _check_learned(self) -> None:
        """`require` that what was learned fits the schema and the arms. Runs before a loaded model is used."""

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any,
        sample_weight: Any = None,
        propensity: Any = None,
        unit: Any = None,
        strata: Any = None,
        adjust_for: Any = None,
        count: Any = None,
        population: str | None = None,
    ) -> Self:
        """Learn uplift from an experiment.

        Parameters
        ----------
        X : table or array
            The features: a pandas, polars, Arrow or Dask table, or an array.
        y : array-like or str
            The outcome. This and the arguments that follow are values, or the name of a column of X, which is then
            no feature.
        treatment : array-like or str
            Each row's arm.
        sample_weight : array-like or str, optional
            Sampling weights.
        propensity : array-like, table, str or list of str, optional
            The probability of treatment or, with several treatments, one column an arm.
        unit : array-like or str, optional
            The group that was randomized, if rows were not.
        strata : array-like, table, str or list of str, optional
            The groups within which the arms were drawn. A named column with up to 50 values stays a feature.
        adjust_for : array-like, table, str or list of str, optional
            Columns that came before treatment. They are adjusted for, and are not needed at scoring.
        count : array-like or str, optional
            The number of independent people that each row stands for.
        population : {"all", "treated", "overlap"}, optional
            Where propensities differ, the rows that the model should fit best. The default is all.

        Returns
        -------
        self
            The fitted estimator.
        """
        given = (treatment, sample_weight, propensity, unit, strata, adjust_for, count, population)
        roles = {role: value for role, value in zip(ROLES, given, strict=True) if value is not None}
        seed = resolve_seed(self.random_state)
        if is_dask(X):
            self._fit_dask(X, y, roles, seed)
        else:
            self.fit_experiment(self._settled_experiment(X, y, roles, seed), seed)
        # None marks a role that was given as values, which `score` cannot find again.
        self.role_columns_ = {role: value if names_columns(role, value) else None for role, value in roles.items()}
        return self

    def _settled_experiment(self, X: Any, y: Any, roles: dict[str, Any], seed: int) -> Experiment:
        given: dict[str, Any] = {"treatment": None, "control": self.control, "positive": self.positive, **roles}
        experiment = check_experiment(X, y, takes_classes=self._takes_classes, dose=self.takes_doses, **given)
        experiment = settle_assignment(experiment, self.assignment, self.vouch, seed, getattr(self, "n_jobs", None))
        # Scores are of use wherever the arms overlap, so only a table in which they never do is refused.
        require_overlap(replace(experiment, population="overlap"), is_estimated=roles.get("propensity") is None)
        warn_of_missing_overlap(count_without_overlap(experiment))
        return experiment

    def fit_experiment(self, experiment: Experiment, seed: int) -> Self:
        """Learn from an experiment that has been checked, and whose assignment has been settled."""
        before = dict(vars(self))
        try:
            self._forget_fit()
            self.schema_, self.arms_, self.outcome_ = experiment.features.schema, experiment.arms, experiment.outcome
            self.rows_without_overlap_ = count_without_overlap(experiment)
            self.role_columns_ = {}
            self._fit(training_rows(experiment, seed, getattr(self, "n_jobs", None)), seed)
        except BaseException:
            # A failed or interrupted refit must not leave old trees under a new schema.
            self.__dict__ = before
            raise
        return self

    def _fit_partitions(self, rows: Partitioned[Experiment], seed: int) -> None:
        """As `_fit`, for an estimator that can learn from sums over partitions."""
        raise NotImplementedError

    def require_fit_on_partitions(self) -> None:
        """Refuses, before any work, a model that cannot learn from sums."""
        if type(self)._fit_partitions is UpliftEstimator._fit_partitions:
            raise InputError(
                f"{type(self).__name__} does not fit on Dask, and rows are never collected unasked. Use "
                "[[AutoUplift, UpliftForest or UpliftBoosting|--model auto, forest or boosting]], or "
                "[[fit on rows that fit in memory, such as table.sample(frac=0.01).compute()|leave out --scheduler]]."
            )

    def _fit_dask(self, X: Any, y: Any, roles: dict[str, Any], seed: int) -> None:
        self.require_fit_on_partitions()
        if y is None or roles.get("treatment") is None:
            raise InputError("Uplift requires y to be passed, and treatment: each row's outcome and its arm.")
        given = partitions_of({"X": X, "y": y, **roles})
        if self.assignment != "observational" and roles.keys() <= _SUMMED_ROLES:
            rows = check_partitions(
                given, Reading(self.control, self.positive, self._takes_classes, dose=self.takes_doses)
            )
            del given
            check_partitioned_design(rows, self.assignment, self.vouch, seed)
            self._learn_from_sums(rows, seed)
            return
        blocks, _ = deal(given)
        del given
        settled = blocks.map_aloud(clone(self)._settled_block, blocks.beside(range(len(blocks))), seed)
        del blocks
        self.fit_blocks(with_one_schema(settled), seed)

    def _settled_block(self, block: Given, index: int, seed: int) -> Experiment:
        """Only the first block is tested, since each test may stop a clean experiment by chance."""
        trusts = index > 0 and self.assignment == "check"
        model = clone(self).set_params(n_jobs=1, assignment="random" if trusts else self.assignment)
        roles = {role: value for role, value in block.items() if role in ROLES}
        return model._settled_experiment(block["X"], block["y"], roles, seed)

    def fit_blocks(self, blocks: Parts[Experiment], seed: int) -> Self:
        """As `fit_experiment`, for the random blocks of a study, which have one schema."""
        if blocks.is_whole:
            return self.fit_experiment(blocks.first().get(), seed)
        if len(blocks) == 1:
            model = clone(self).set_params(n_jobs=self.get_params()["n_jobs"] or 1)
            return self._adopt(blocks.first().ask(model.fit_experiment, seed))
        without_overlap = blocks.map(count_without_overlap).sum().get()
        self._learn_from_sums(as_partitions(blocks.map_aloud(training_rows, seed, 1)), seed)
        self.rows_without_overlap_ = without_overlap
        return self

    def _learn_from_sums(self, rows: Partitioned[Experiment], seed: int) -> None:
        """The model changes only once all has gone well."""
        fitted = clone(self)
        fitted.schema_, fitted.arms_, fitted.outcome_ = rows.sample.ask(
            lambda sample: (sample.features.schema, sample.arms, sample.outcome)
        )
        fitted.rows_without_overlap_, fitted.role_columns_ = 0, {}
        fitted._fit_partitions(rows, seed)
        self._adopt(fitted)

    def _adopt(self, fitted: "UpliftEstimator") -> Self:
        self._forget_fit()
        self.__dict__.update({name: value for name, value in vars(fitted).items() if name.endswith("_")})
        return self

    def _forget_fit(self) -> None:
        """Nothing that was found about an earlier fit holds for the next one."""
        self.__dict__ = {name: value for name, value in vars(self).items() if not name.endswith("_")}

    def predict(self, X: Any) -> Floats:
        """Each row's uplift (its conditional average treatment effect): treated minus control, in the outcome's units.

        Parameters
        ----------
        X : table, array or list of dicts
            Rows with the features that the model was fitted on. Columns are matched by name.

        Returns
        -------
        ndarray
            Of the shape (rows,) or, with several treatments, (rows, treatments) in the order of `treatments_`. For a
            Dask table it is a lazy series or frame.
        """
        if is_dask(X):
            return self._named_lazily(predict_lazily(self, X, lambda model, rows: model.predict(rows)))
        return self._as_returned(self.predict_features(self._encode(X)))

    def predict_features(self, features: Features) -> Floats:
        """Uplift as (rows, treatments), for rows that the model's schema has encoded."""
        self.outcome_.require_positive()
        if not features.n_rows:
            return np.empty((0, len(self.arms_.treatments)))
        return np.clip(self._predict(features), -self.outcome_.largest_uplift, self.outcome_.largest_uplift)

    def score(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any = None,
        sample_weight: Any = None,
        propensity: Any = None,
        unit: Any = None,
        strata: Any = None,
        adjust_for: Any = None,
        count: Any = None,
        population: str | None = None,
    ) -> float:
        """The area under the uplift curve, above random. Columns that were named in `fit` are found again by name.

        Parameters
        ----------
        X : table or array
            The features of rows that the model did not see.
        y : array-like or str
            The outcome.
        treatment, sample_weight, propensity, unit, strata, adjust_for, count, population : optional
            As for `fit`.

        Returns
        -------
        float
            The AUUC, averaged over treatments.
        """
        check_is_fitted(self, "schema_")
        given = (treatment, sample_weight, propensity, unit, strata, adjust_for, count, population)
        roles = recall_roles(self, dict(zip(ROLES, given, strict=True)))
        if is_dask(X):
            return measure_on_dask(
                lambda model, X, y, **roles: mean_auuc(model, X, y, roles), model=for_workers(self), X=X, y=y, **roles
            )
        return mean_auuc(self, X, y, roles)

    def formula(self) -> Formula:
        """What `predict` computes, as plain arithmetic with an output a treatment, for explanations and SQL."""
        check_is_fitted(self, "schema_")
        formula, largest = self._formula(), self.outcome_.largest_uplift
        return formula.clipped(-largest, largest) if np.isfinite(largest) else formula

    def _formula(self) -> Formula:
        raise InputError(
            f"A {type(self).__name__} is not kept as trees and linear terms alone, so it cannot be explained row by "
            "row or exported. Use the default model, the forest, the booster, the tree or the linear SVM."
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that `winnable.load` opens.

        Parameters
        ----------
        path : str or path-like
            Where to write it. The file is written whole or not at all.
        """
        check_is_fitted(self, "schema_")
        model_file.save(self, path)

    @property
    def takes_doses(self) -> bool:
        """Whether the arms are read as amounts of one treatment."""
        return False

    @property
    def treatments_(self) -> Array:
        return np.array(self.arms_.treatments, dtype=object)

    @property
    def control_(self) -> Label:
        return self.arms_.control

    @property
    def positive_(self) -> Label | None:
        """The success label, or None for a numeric outcome."""
        return self.outcome_.positive

    @property
    def n_features_in_(self) -> int:
        return len(self.schema_)

    @property
    def feature_names_in_(self) -> Array:
        if not self.schema_.named:
            raise AttributeError("The model was fitted on an array, which has no feature names.")
        return np.array(self.schema_.names, dtype=object)

    def _encode(self, X: Any) -> Features:
        if not hasattr(self, "schema_"):  # The check itself takes longer than a tree does on one row.
            check_is_fitted(self, "schema_")
        features = self.schema_.encode(X)
        warn_of_novelties(features.count_novelties())
        return features

    def _outcome_frame(self, X: Any, outcomes: Floats) -> pd.DataFrame:
        """Expected outcomes as `predict_outcomes` gives them: a column an arm, and chances within 0 and 1."""
        outcomes = np.clip(outcomes, 0.0, 1.0) if self.outcome_.is_rate else outcomes
        return pd.DataFrame(outcomes, X.index if isinstance(X, pd.DataFrame) else None, list(self.arms_.labels))

    def _as_returned(self, by_treatment: Floats) -> Floats:
        return by_treatment[:, 0] if len(self.arms_.treatments) == 1 else by_treatment

    def _named_lazily(self, by_treatment: Any) -> Any:
        """A Dask series `uplift` or, with several treatments, a frame with a column `uplift_<label>` for each."""
        names = uplift_columns(self)
        named = by_treatment.rename(columns=dict(zip(by_treatment.columns, names, strict=True)))
        return named[names[0]] if len(names) == 1 else named

    def _check_fitted_state(self) -> None:
        parts = ((self.schema_, Schema), (self.arms_, Arms), (self.outcome_, Outcome), (self.role_columns_, dict))
        require(all(isinstance(part, kind) for part, kind in parts), "its schema is malformed")
        self._check_learned()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        tags.input_tags.sparse = True
        return tags


def uplift_columns(model: UpliftEstimator, stem: str = "uplift") -> list[str]:
    """The names of predictions in a scored file, a query or a Dask frame."""
    treatments = model.arms_.treatments
    return [stem] if len(treatments) == 1 else [f"{stem}_{label}" for label in treatments]


class FormulaUplift(UpliftEstimator):
    """`uplift_` has an output for each treatment."""

    n_jobs: int | None
    uplift_: Formula

    def _formula(self) -> Formula:
        return self.uplift_

    def _predict(self, features: Features) -> Floats:
        return self.uplift_.predict(features, self.n_jobs)

    def _check_learned(self) -> None:
        require(isinstance(self.uplift_, Formula), "its formula is missing")
        self.uplift_.check(self.schema_, len(self.arms_.treatments))
