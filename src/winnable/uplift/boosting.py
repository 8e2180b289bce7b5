"""Boosted trees for the effect itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from winnable import progress
from winnable.arrays import Array, Booleans, Floats, Integers, Label
from winnable.backend import Partitioned, Parts
from winnable.data.experiment import Experiment
from winnable.engine.binning import Binned, Binner
from winnable.engine.boosting import Boosting, BoostingRows, PartitionedRun, boost_together
from winnable.engine.criteria import UNLIMITED_DEPTH
from winnable.engine.losses import LOSSES, Objective, objective_scales
from winnable.engine.trees import TreeModel
from winnable.formula import Formula
from winnable.nuisance.centering import QuickBaseline
from winnable.nuisance.outcomes import cross_fit_outcomes
from winnable.nuisance.regression.boosted import rows_in_leaf
from winnable.nuisance.scores import Residuals
from winnable.parameters import (
    RandomState,
    check_flag,
    check_integer,
    check_number,
    check_share,
    child_seeds,
)
from winnable.partitions.experiments import chunks_of, folds_of, row_keys, unit_keys
from winnable.storable import storable
from winnable.threads import map_in_threads
from winnable.uplift.base import FormulaUplift

# The R-loss is noisy, so parts are held out in turn until about this many rows have judged the trees.
_ENOUGH_VALIDATION_ROWS = 20_000
_MOST_VALIDATION_RUNS = 5
# So that `validation_fraction` is kept to the nearest percent.
_N_FOLDS = 100


@storable("UpliftBoosting")
class UpliftBoosting(FormulaUplift):
    """Gradient boosting of uplift on the R-loss (Nie and Wager, 2021), for each treatment against the control.

    It minimizes the sum of (y - m(x) - (treated - e(x)) * uplift(x))^2, where m is a cross-fitted prediction of the
    outcome and e is the propensity.

    Parameters
    ----------
    n_estimators : int, default 300
        Trees for each treatment, or the most that early stopping may choose.
    learning_rate : float, default 0.05
        The share of each tree's Newton step that is taken. A lower rate needs more trees.
    max_depth : int or None, default 3
        The most splits between a tree's root and a leaf. None sets no limit.
    min_samples_leaf : int or "auto", default "auto"
        The fewest rows in a leaf. "auto" is the square root of the number of rows.
    subsample : float, default 0.5
        The share of rows that each tree draws.
    max_features : float or int, default 1.0
        The share or number of features that each tree draws.
    l2 : float, default 20.0
        Each leaf is shrunk as if it had this many more rows, of no effect.
    early_stopping : bool, default True
        Choose the number of trees on held-out units, and then grow that many on all rows.
    validation_fraction : float, default 0.2
        The share held out. On few rows, up to five such shares are held out in turn.
    n_iter_no_change : int, default 30
        Stop after this many trees without a lower held-out loss.
    n_jobs : int, optional
        Threads. The default is every core that the process may use.
    control : label, optional
        The control arm. It may be left out only for 0/1 or boolean arms.
    positive : label, optional
        The outcome that counts as a success, where that is not 1, True or "yes".
    assignment : {"check", "random", "observational"}, default "check"
        "check" stops if a feature predicts the arm, "random" trusts the design, and "observational" corrects
        with cross-fitted propensities.
    vouch : sequence of str, default ()
        Columns that all but restate the outcome, and that you know were measured before treatment.
    random_state : int, optional
        Fixes the result, whatever `n_jobs` is.

    Attributes
    ----------
    n_estimators_ : array of int
        The number of trees for each treatment.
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
        self._fit_partitions(Partitioned.whole(experiment, experiment.n_rows), seed)

    def _fit_partitions(self, rows: Partitioned[Experiment], seed: int) -> None:
        settings, n_jobs = rows.sample.ask(self._settings, rows.n_rows), rows.threads(self.n_jobs)
        outcome_seed, folds_seed, trees_seed = child_seeds(seed, 3)
        binner = rows.sample.ask(lambda sample: Binner.learn(sample.features, n_jobs=n_jobs))
        binned = rows.map(lambda own: Binned(binner, binner.transform(own.features, n_jobs)))
        expected, shifts = _expected_outcomes(rows, binned, outcome_seed, n_jobs)
        treatments = range(1, len(self.arms_))
        pair_of = r_loss_pairs(rows, binned, lambda own, arm, values: Residuals.of(own, arm, values + shifts), expected)

        def boost_treatment(arm: int) -> TreeModel:
            pair, rounds = pair_of(arm), settings.max_rounds
            if self.early_stopping:
                fold = rows.parts.map(
                    lambda own: folds_of(own, _N_FOLDS, folds_seed)[(own.arm == 0) | (own.arm == arm)]
                )
                rounds = self._best_rounds(pair, fold, settings, trees_seed)
            run = PartitionedRun(pair, settings, trees_seed)
            run.advance(rounds, advance)
            advance(settings.max_rounds - rounds)
            return run.model(rounds)

        with progress.task("Boosting", len(treatments) * settings.max_rounds) as advance:
            models = map_in_threads(boost_treatment, treatments, self.n_jobs)
        self.uplift_ = Formula(tuple(models), (), tuple(range(len(models))))
        self.n_estimators_ = np.array([len(model.trees) for model in models])

    def _best_rounds(self, pair: Parts[BoostingRows], fold: Parts[Integers], settings: Boosting, seed: int) -> int:
        sizes = fold.map(lambda own: np.bincount(own, minlength=_N_FOLDS)).sum().get()
        # Few units fill only some of the folds, which are renumbered to be spread evenly.
        filled = np.cumsum(sizes > 0)
        width = max(1, min(round(self.validation_fraction * filled[-1]), filled[-1] - 1))
        turn = (filled - 1) // width
        enough = math.ceil(_ENOUGH_VALIDATION_ROWS / sizes[turn == 0].sum())
        seeds = child_seeds(seed, min(_MOST_VALIDATION_RUNS, filled[-1] // width, enough))
        runs = [
            PartitionedRun(pair.map(holding_out, fold, turn == index), settings, run_seed)
            for index, run_seed in enumerate(seeds)
        ]
        return boost_together(runs, settings, self.n_jobs)

    def _settings(self, experiment: Experiment, n_rows: int) -> Boosting:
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


def r_loss_pairs(
    rows: Partitioned[Experiment],
    binned: Partitioned[Binned],
    residuals_of: Callable[[Experiment, int, Floats], Residuals],
    predicted: Partitioned[Floats],
) -> Callable[[int], Parts[BoostingRows]]:
    """For a treatment, its rows and the control's, with none held out. `residuals_of` is given their `predicted`.

    This is the last use of the samples, which it deletes.
    """

    def scales_of(sample: Experiment, predicted: Floats) -> dict[int, tuple[float, float]]:
        by_arm = ((arm, residuals_of(sample, arm, predicted)) for arm in range(1, sample.n_arms))
        return {arm: objective_scales("squared", own.outcome, own.weight) for arm, own in by_arm}

    scales = {} if rows.parts.is_whole else rows.sample.ask(scales_of, predicted.sample)
    del rows.sample, binned.sample, predicted.sample

    def pair_of(part: Experiment, binned: Binned, predicted: Floats, arm: int) -> BoostingRows:
        in_pair, start, (mean_weight, scale) = (part.arm == 0) | (part.arm == arm), 0, scales.get(arm, (1.0, 1.0))
        outcome, treatment = np.empty((2, n_rows := int(in_pair.sum())))
        for chunk in chunks_of(part):
            own = residuals_of(part.take(chunk), arm, predicted[chunk])
            if not scales:
                # A table in memory is a single chunk.
                mean_weight, scale = objective_scales("squared", own.outcome, own.weight)
            # Scaling both sides of a squared loss weighs it, and saves a column.
            root, place = np.sqrt(own.weight / mean_weight), slice(start, start := start + len(own.rows))
            outcome[place], treatment[place] = root * own.outcome, root * own.treatment
        everyone, keys = np.arange(n_rows, dtype=np.uint32), row_keys(part)
        if n_rows < part.n_rows:
            binned, keys = binned.take(np.flatnonzero(in_pair)), keys[in_pair] if len(keys) else keys
        objective = Objective(LOSSES["squared"], outcome, np.empty(0), np.empty(0), treatment, scale)
        return BoostingRows(binned, objective, everyone, everyone[:0], keys)

    return lambda arm: rows.parts.map(pair_of, binned.parts, predicted.parts, arm)


def holding_out(rows: BoostingRows, fold: Integers, is_held_out: Booleans) -> BoostingRows:
    """`is_held_out` goes by fold."""
    held_out = is_held_out[fold]
    return replace(rows, train=rows.train[~held_out], held_out=rows.train[held_out])


def _expected_outcomes(
    rows: Partitioned[Experiment], binned: Partitioned[Binned], seed: int, n_jobs: int | None
) -> tuple[Partitioned[Floats], Floats]:
    """A prediction for each row, and a shift for each arm, whose sum is the expected outcome as (rows, arms).

    With equal propensities, a rough prediction costs a little noise. Otherwise its errors could cause bias.
    """
    if rows.sample.ask(lambda sample: sample.propensity is not None):
        return rows.map(cross_fit_outcomes, seed, n_jobs), np.zeros(1, dtype=np.float32)
    model, mean = rows.sample.ask(_learn_baseline, binned.sample, seed, n_jobs)
    baseline = rows.map(
        lambda own, binned: (
            np.full(own.n_rows, mean) if model is None else model.predict(binned, unit_keys(own), n_jobs)
        ),
        binned,
    )
    residuals, weights = rows.parts.map(_sum_residuals, baseline.parts).sum().get()
    return baseline.map(lambda own: own[:, None]), residuals / weights


def _learn_baseline(
    sample: Experiment, binned: Binned, seed: int, n_jobs: int | None
) -> tuple[QuickBaseline | None, float]:
    model = QuickBaseline.learn(sample, binned, unit_keys(sample), seed, n_jobs)
    return model, float(np.average(sample.y, weights=sample.weight))


def _sum_residuals(rows: Experiment, baseline: Floats) -> tuple[Array, Array]:
    """By arm, the weighted residuals and the weights."""
    weight = rows.weights()
    residual = weight * (rows.y - baseline)
    return np.bincount(rows.arm, residual, rows.n_arms), np.bincount(rows.arm, weight, rows.n_arms)
