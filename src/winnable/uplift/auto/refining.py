"""Very many rows: the blend is chosen on a sample, and boosted trees on more rows then correct it."""

from dataclasses import replace

import numpy as np

from winnable import progress
from winnable.arrays import Floats, Integers
from winnable.backend import Partitioned, Remote
from winnable.data.experiment import Experiment
from winnable.data.folds import sample_arms_evenly, thin_arms
from winnable.engine.binning import Binned, Binner
from winnable.engine.boosting import PartitionedRun, boost_together, fifths
from winnable.engine.losses import variance_at
from winnable.formula import Sum
from winnable.nuisance.scores import Residuals
from winnable.parameters import child_seeds
from winnable.partitions.experiments import Partition, folds_of, together
from winnable.threads import map_in_threads
from winnable.uplift.auto.blend import effect_boosting
from winnable.uplift.auto.comparison import precision_of
from winnable.uplift.boosting import holding_out, r_loss_pairs


def sample_to_choose_on(rows: Partitioned[Experiment], most_rows: int, seed: int) -> Remote[Experiment]:
    """The same rows wherever they are kept, with small arms whole."""
    if rows.parts.is_whole:
        return rows.sample.then(sample_arms_evenly, most_rows, seed)
    if rows.n_rows <= most_rows:
        return together(rows.parts).then(Partition.alone)
    sizes = rows.parts.map(lambda part: np.bincount(part.arm, minlength=part.n_arms)).sum()
    return together(rows.parts.map(_thin, sizes, most_rows, seed)).then(Partition.alone)


def _thin(part: Partition, sizes: Integers, most_rows: int, seed: int) -> Experiment:
    """These rows' draws are their stretch of one machine's stream, each step of which gives two."""
    rng, (steps, odd) = np.random.PCG64(seed), divmod(int(part.row[:1].sum()), 2)
    draws = np.random.Generator(rng.advance(steps)).random(odd + part.n_rows, dtype=np.float32)[odd:]
    return thin_arms(part, sizes, most_rows, draws)


def fit_corrections(
    rows: Partitioned[Experiment], expected: Partitioned[Floats], binner: Binner, seed: int, n_jobs: int | None
) -> list[Sum]:
    """What to add to each treatment's uplift. `expected` holds the blend's outcomes, as (rows, arms)."""
    threads, (split_seed, trees_seed) = rows.threads(n_jobs), child_seeds(seed, 2)
    binned = rows.map(lambda own: Binned(binner, binner.transform(own.features, threads)))
    typical = rows.sample.ask(lambda sample, values: float(_variance(sample, values).mean()), expected.sample)
    sizes = rows.parts.map(lambda own: np.bincount(own.arm, minlength=own.n_arms)).sum().get()
    pair_of = r_loss_pairs(rows, binned, lambda own, arm, values: _unexplained(own, arm, values, typical), expected)

    def correct(arm: int) -> Sum:
        settings, fold = effect_boosting(int(sizes[0] + sizes[arm])), rows.parts.map(_fifths_of_pair, arm, split_seed)
        run = PartitionedRun(pair_of(arm).map(holding_out, fold, np.arange(5) == 0), settings, trees_seed)
        return Sum.of(run.model(boost_together([run], settings)))

    with progress.task("Refining on more rows"):
        return map_in_threads(correct, range(1, len(sizes)), n_jobs)


def _variance(rows: Experiment, expected: Floats) -> Floats:
    return variance_at("logistic" if rows.outcome.is_rate else "squared", expected).mean(axis=1)


def _unexplained(rows: Experiment, arm: int, expected: Floats, typical: float) -> Residuals:
    plain = Residuals.of(rows, arm, expected)
    left = plain.less(expected[plain.rows, arm] - expected[plain.rows, 0])
    return replace(left, weight=left.weight * precision_of(_variance(rows, expected), typical)[plain.rows])


def _fifths_of_pair(rows: Experiment, arm: int, seed: int) -> Integers:
    in_pair = (rows.arm == 0) | (rows.arm == arm)
    if isinstance(rows, Partition):
        return folds_of(rows, 5, seed)[in_pair]
    return fifths(int(in_pair.sum()), None if rows.unit is None else rows.unit[in_pair], seed)
