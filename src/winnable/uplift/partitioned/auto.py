"""`AutoUplift` on a cluster: the blend is chosen on one machine's sample, and trees from all rows then correct it."""

from copy import copy
from dataclasses import replace
from typing import cast

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.data.subsampling import thin_arms
from winnable.engine.binning import Binned, Binner
from winnable.engine.losses import variance_at
from winnable.formula import Sum, write_formula
from winnable.nuisance.residuals import Residuals
from winnable.parameters import child_seeds
from winnable.partitions.experiments import Part, Spread, together
from winnable.uplift.auto.comparison import precision_of
from winnable.uplift.auto.estimator import MOST_ROWS_TO_CHOOSE, AutoUplift, sample_share
from winnable.uplift.auto.regressions import effect_boosting
from winnable.uplift.partitioned.boosting import Effects, boost_effects

_HELD_OUT = 0.2


def fit_auto(auto: AutoUplift, spread: Spread, seed: int) -> AutoUplift:
    sample_seed, blend_seed, refining_seed = child_seeds(seed, 3)
    most_rows = round(sample_share(len(spread.schema)) * MOST_ROWS_TO_CHOOSE)
    if spread.n_rows <= most_rows:
        return together(spread.parts).ask(_choose, auto, blend_seed)[0]
    sizes = spread.parts.map(lambda part: np.bincount(part.arm, minlength=part.n_arms)).sum()
    sample = together(spread.parts.map(_thin, sizes, most_rows, sample_seed))
    auto, uplifts, binner, sampled_rows = sample.ask(_choose, auto, blend_seed)
    typical_variance = spread.sample.ask(lambda part: float(_expect(part.take(slice(None, None, 10)), auto)[1].mean()))
    effects = spread.parts.map(_unexplained, auto, binner, typical_variance)
    settings = effect_boosting(2 * spread.n_rows // len(spread.arms))
    corrections = boost_effects(effects, binner, settings, _HELD_OUT, refining_seed)
    auto.uplift_ = write_formula([own + Sum.of(trees) for own, trees in zip(uplifts, corrections, strict=True)])
    auto.reasons_ += (
        f"That was chosen on a sample of {sampled_rows:,} rows, and then refined on all {spread.n_rows:,}.",
    )
    return auto


def _thin(part: Part, sizes: Integers, most_rows: int, seed: int) -> Part:
    """These rows' lots are their stretch of one machine's stream, each step of which gives two."""
    rng, (steps, odd) = np.random.PCG64(seed), divmod(int(part.row[:1].sum()), 2)
    lots = np.random.Generator(rng.advance(steps)).random(odd + part.n_rows, dtype=np.float32)[odd:]
    return cast(Part, thin_arms(part, sizes, most_rows, lots))


def _choose(sample: Part, auto: AutoUplift, seed: int) -> tuple[AutoUplift, list[Sum], Binner, int]:
    auto = copy(auto)
    return auto, *auto.choose(sample.alone(), seed), sample.n_rows


def _expect(part: Part, auto: AutoUplift) -> tuple[Floats, Floats]:
    """The outcome under each arm, and its variance up to a factor."""
    expected = auto.outcomes_of(part.features, auto.uplift_.predict(part.features))
    return expected, variance_at("logistic" if part.outcome.is_rate else "squared", expected).mean(axis=1)


def _unexplained(part: Part, auto: AutoUplift, binner: Binner, typical_variance: float) -> Effects:
    expected, variance = _expect(part, auto)
    precision = precision_of(variance, typical_variance)

    def residuals_of(arm: int) -> Residuals:
        plain = Residuals.of(part, arm, expected)
        left = plain.less(expected[plain.rows, arm] - expected[plain.rows, 0])
        return replace(left, weight=left.weight * precision[plain.rows])

    return Effects.of(part, Binned(binner, binner.transform(part.features)), residuals_of)
