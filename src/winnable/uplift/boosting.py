"""Boosted trees for the effect itself."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from winnable import progress
from winnable.arrays import Floats, Integers, Label
from winnable.data.experiment import Experiment
from winnable.data.folds import assign_folds
from winnable.engine.binning import Binned
from winnable.engine.boosting import Boosting, BoostingRun, boost_together
from winnable.engine.criteria import UNLIMITED_DEPTH
from winnable.engine.losses import Objective
from winnable.engine.trees import TreeModel
from winnable.formula import Formula
from winnable.nuisance.centering import quick_baseline
from winnable.nuisance.outcomes import cross_fit_outcomes
from winnable.nuisance.regression.boosted import rows_in_leaf
from winnable.nuisance.residuals import Residuals
from winnable.parameters import (
    RandomState,
    check_flag,
    check_integer,
    check_number,
    check_share,
    child_seeds,
)
from winnable.storable import storable
from winnable.threads import map_in_threads
from winnable.uplift.formula_based import FormulaUplift

# The R-loss is noisy, so parts are held out in turn until about this many rows have judged the trees.
ENOUGH_VALIDATION_ROWS = 20_000
MAX_VALIDATION_RUNS = 5
_N_PARTS = 100


@storable("UpliftBoosting")
class UpliftBoosting(FormulaUplift):
    """Gradient boosting of uplift on the R-loss, for each treatment against the control.

    It minimizes the sum of (y - m(x) - (treated - e(x)) * uplift(x))^2, where m is a cross-fitted prediction of the
    outcome and e the chance of treatment. `control`, `positive`, `assignment`, `vouch` and `random_state` are as
    for every estimator.

    Parameters
    ----------
    n_estimators : int
        Trees for each treatment, or the most that early stopping may choose.
    learning_rate : float
    max_depth : int, optional
    min_samples_leaf : int or "auto"
        "auto" is the square root of the number of rows.
    subsample : float
        The share of rows that each tree draws.
    max_features : float or int
        The share or number of features that each tree draws.
    l2 : float
        Each leaf is shrunk as if it had this many more rows, of no effect.
    early_stopping : bool
        Choose the number of trees on held-out units, and then grow that many on all rows.
    validation_fraction : float
        The share held out. On few rows, up to five such shares are held out in turn.
    n_iter_no_change : int
        Stop after this many trees without a lower held-out loss.
    n_jobs : int, optional
        Threads. The default is every core that the process may use.

    Attributes
    ----------
    n_estimators_ : array with the number of trees for each treatment
    """

    n_estimators_: Integers

    def __init__(
        self,
        n_estimators: int = 300,
        *,
        learning_rate: float = 0.05,
        max_depth: int | None = 3,
        min_samples_leaf: int | str = "auto",
        subsample: float = 0.5,
        max_features: float = 1.0,
        l2: float = 20.0,
        early_stopping: bool = True,
        validation_fraction: float = 0.2,
        n_iter_no_change: int = 30,
        n_jobs: int | None = None,
        control: Label | None = None,
        positive: Label | None = None,
        assignment: str = "check",
        vouch: Sequence[str] = (),
        random_state: RandomState = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.subsample = subsample
        self.max_features = max_features
        self.l2 = l2
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.n_jobs = n_jobs
        self.control = control
        self.positive = positive
        self.assignment = assignment
        self.vouch = vouch
        self.random_state = random_state

    def _fit(self, experiment: Experiment, seed: int) -> None:
        settings = self.plan(experiment, experiment.n_rows)
        outcome_seed, parts_seed, trees_seed = child_seeds(seed, 3)
        binned = Binned.learn(experiment.features, n_jobs=self.n_jobs)
        expected = _expected_outcomes(experiment, binned, outcome_seed, self.n_jobs)

        def boost_treatment(arm: int) -> TreeModel:
            residuals = Residuals.of(experiment, arm, expected)
            rows, objective = residuals.rows, residuals.r_loss()
            pair, chosen = binned if len(rows) == binned.n_rows else binned.take(rows), settings
            if self.early_stopping:
                part = assign_folds(experiment, _N_PARTS, parts_seed)[rows]
                chosen = replace(settings, max_rounds=self._best_rounds(pair, objective, settings, part, trees_seed))
            everyone = np.arange(len(rows), dtype=np.uint32)
            run = BoostingRun(pair, objective, chosen, everyone, everyone[:0], trees_seed)
            run.advance(chosen.max_rounds)
            advance(1)
            return run.model(chosen.max_rounds)

        with progress.task("Boosting", experiment.n_arms - 1) as advance:
            models = map_in_threads(boost_treatment, range(1, experiment.n_arms), self.n_jobs)
        self.keep(models)

    def keep(self, models: Sequence[TreeModel]) -> None:
        """Make the treatments' boosted trees the model."""
        self.uplift_ = Formula(tuple(models), (), tuple(range(len(models))))
        self.n_estimators_ = np.array([len(model.trees) for model in models])

    def _best_rounds(self, binned: Binned, objective: Objective, settings: Boosting, part: Integers, seed: int) -> int:
        # Few units fill only some of the parts, which are renumbered to be spread evenly.
        filled = np.cumsum(np.bincount(part) > 0)
        width = max(1, min(round(self.validation_fraction * filled[-1]), filled[-1] - 1))
        turn = ((filled - 1) // width)[part]
        n_runs = min(MAX_VALIDATION_RUNS, filled[-1] // width, math.ceil(ENOUGH_VALIDATION_ROWS / np.sum(turn == 0)))
        runs = []
        for index, run_seed in enumerate(child_seeds(seed, n_runs)):
            train, held_out = (np.flatnonzero(mask).astype(np.uint32) for mask in (turn != index, turn == index))
            runs.append(BoostingRun(binned, objective, settings, train, held_out, run_seed))
        return boost_together(runs, settings, self.n_jobs)

    def plan(self, experiment: Experiment, n_rows: int) -> Boosting:
        """The checked settings for `n_rows` rows like these."""
        check_flag("early_stopping", self.early_stopping)
        check_share("validation_fraction", self.validation_fraction)
        n_features, leaf = len(experiment.features.schema), self.min_samples_leaf
        if isinstance(self.max_features, Integral):
            feature_share = (min(check_integer("max_features", self.max_features, 1), n_features) - 0.5) / n_features
        else:
            feature_share = check_number("max_features", self.max_features, 0, 1, closed="right")
        depth = UNLIMITED_DEPTH if self.max_depth is None else self.max_depth
        automatic_leaf = rows_in_leaf(2 * n_rows // experiment.n_arms, 1.0)
        return Boosting(
            learning_rate=check_number("learning_rate", self.learning_rate, 0, 1, closed="right"),
            max_rounds=check_integer("n_estimators", self.n_estimators, 1),
            max_depth=check_integer("max_depth", depth, 1, UNLIMITED_DEPTH),
            min_rows_leaf=automatic_leaf if leaf == "auto" else check_integer("min_samples_leaf", leaf, 1),
            ridge_rows=check_number("l2", self.l2, 0),
            row_share=check_number("subsample", self.subsample, 0, 1, closed="right"),
            feature_share=feature_share,
            patience=check_integer("n_iter_no_change", self.n_iter_no_change, 1),
        )


def _expected_outcomes(experiment: Experiment, binned: Binned, seed: int, n_jobs: int | None) -> Floats:
    """With equal chances for all, a rough prediction costs a little noise. Otherwise its errors could cause bias."""
    if experiment.propensity is not None:
        return cross_fit_outcomes(experiment, seed, n_jobs)
    baseline = quick_baseline(experiment, binned, seed, n_jobs)
    if baseline is None:
        baseline = np.full(experiment.n_rows, np.average(experiment.y, weights=experiment.weight))
    residual = experiment.weights() * (experiment.y - baseline)
    shifts = np.bincount(experiment.arm, residual) / np.bincount(experiment.arm, experiment.weights())
    return np.add.outer(baseline, shifts)
