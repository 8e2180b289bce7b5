"""`AutoUplift` on a cluster: the blend is chosen on one machine's sample, and trees from all rows then correct it."""

from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from winnable import progress
from winnable.arrays import Floats, Integers
from winnable.backend import Partitioned
from winnable.data.experiment import Experiment
from winnable.data.subsampling import thin_arms
from winnable.engine.binning import Binned, Binner
from winnable.engine.boosting import PartitionedRun, boost_together
from winnable.engine.losses import variance_at
from winnable.formula import Sum, write_formula
from winnable.nuisance.residuals import Residuals
from winnable.parameters import child_seeds
from winnable.partitions.experiments import Partition, folds_of, together
from winnable.threads import map_in_threads
from winnable.uplift.auto.blend import effect_boosting
from winnable.uplift.auto.comparison import precision_of
from winnable.uplift.boosting import holding_out, r_loss_rows

if TYPE_CHECKING:
    from winnable.uplift.auto.estimator import AutoUplift

# One is held out to stop the trees, as on one machine.
_N_FOLDS = 5


def fit_on_partitions(auto: "AutoUplift", rows: Partitioned[Experiment], most_rows: int, seed: int) -> None:
    sample_seed, blend_seed, refining_seed = child_seeds(seed, 3)
    if rows.n_rows <= most_rows:
        auto.__dict__.update(vars(together(rows.parts).ask(_choose, auto, blend_seed)[0]), n_jobs=auto.n_jobs)
        return
    sizes = rows.parts.map(lambda part: np.bincount(part.arm, minlength=part.n_arms)).sum()
    sample = together(rows.parts.map(_thin, sizes, most_rows, sample_seed))
    chosen, uplifts, binner, sampled_rows = sample.ask(_choose, auto, blend_seed)
    del sample
    binned = rows.map(lambda own: Binned(binner, binner.transform(own.features)))
    expected = rows.map(lambda own: chosen.outcomes_of(own.features, chosen.uplift_.predict(own.features)))
    typical = expected.sample.ask(lambda sample: float(_variance(sample, chosen).mean()))
    settings, (folds_seed, trees_seed) = (
        effect_boosting(2 * rows.n_rows // len(auto.arms_)),
        child_seeds(refining_seed, 2),
    )

    def correct(arm: int) -> Sum:
        pair = r_loss_rows(rows, binned, rows.map(_unexplained, arm, expected, chosen, typical))
        fold = rows.parts.map(lambda own: folds_of(own, _N_FOLDS, folds_seed)[(own.arm == 0) | (own.arm == arm)])
        run = PartitionedRun(pair.map(holding_out, fold, np.arange(_N_FOLDS) == 0), settings, trees_seed)
        return Sum.of(run.model(boost_together([run], settings)))

    with progress.task("Refining on all rows"):
        corrections = map_in_threads(correct, range(1, len(auto.arms_)), auto.n_jobs)
    auto.__dict__.update(vars(chosen), n_jobs=auto.n_jobs)
    auto.uplift_ = write_formula(list(map(Sum.__add__, uplifts, corrections)))
    auto.reasons_ += (
        f"That was chosen on a sample of {sampled_rows:,} rows, and then refined on all {rows.n_rows:,}.",
    )


def _thin(part: Partition, sizes: Integers, most_rows: int, seed: int) -> Experiment:
    """These rows' draws are their stretch of one machine's stream, each step of which gives two."""
    rng, (steps, odd) = np.random.PCG64(seed), divmod(int(part.row[:1].sum()), 2)
    draws = np.random.Generator(rng.advance(steps)).random(odd + part.n_rows, dtype=np.float32)[odd:]
    return thin_arms(part, sizes, most_rows, draws)


def _choose(sample: Partition, auto: "AutoUplift", seed: int) -> tuple["AutoUplift", list[Sum], Binner, int]:
    auto = copy(auto)
    auto.n_jobs = 1
    return auto, *auto.choose(sample.alone(), seed), sample.n_rows


def _variance(expected: Floats, auto: "AutoUplift") -> Floats:
    return variance_at("logistic" if auto.outcome_.is_rate else "squared", expected).mean(axis=1)


def _unexplained(rows: Experiment, arm: int, expected: Floats, auto: "AutoUplift", typical: float) -> Residuals:
    plain = Residuals.of(rows, arm, expected)
    left = plain.less(expected[plain.rows, arm] - expected[plain.rows, 0])
    return replace(left, weight=left.weight * precision_of(_variance(expected, auto), typical)[plain.rows])
