"""Samples that stand in for weights, for estimators that take none or cannot follow them."""

import math
from collections.abc import Iterator

import numpy as np

from winnable.arrays import Floats, Integers

_MOST_SAMPLES = 10
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_MASS_NEVER_REPEATED = 0.95


def thinned_samples(target: Floats, weight: Floats, seed: int, fewest: int = 1) -> Iterator[Integers]:
    """Positions of rows, each kept in proportion to its weight. Together the samples use nearly every row.

    Light rows are dropped, rather than heavy ones repeated, because a copy adds nothing to a nearest-neighbour
    rule or a deep tree. Only the heaviest few are repeated, so that one outlier cannot empty the sample.
    """
    rng = np.random.default_rng(seed)
    rate = weight / np.quantile(weight, _MASS_NEVER_REPEATED, weights=weight, method="inverted_cdf")
    # Sampling at even steps along this order keeps the classes' shares right in every sample.
    order = np.lexsort((rng.random(len(weight)), weight, target))
    reach = np.concatenate([[0.0], np.cumsum(rate[order])])
    n_samples = min(_MOST_SAMPLES, max(fewest, math.ceil(2 * len(weight) / reach[-1])))
    for offset in (np.arange(n_samples) + rng.random()) / n_samples:
        yield np.sort(np.repeat(order, np.diff(np.floor(reach + offset)).astype(np.intp)))


def labelled_samples(share: Floats, weight: Floats, seed: int) -> Iterator[tuple[Integers, Integers]]:
    """Thinned samples, with labels that are 1 for each row in about `share` of them."""
    fewest = _MOST_SAMPLES if (share % 1).any() else 1
    samples = list(thinned_samples(share, weight, seed, fewest))
    order = np.lexsort((np.random.default_rng([seed, 1]).random(len(share)), share))
    # Cut-offs spread evenly among rows of like share, and over each row's samples, add the least noise.
    cutoff = np.empty(len(share))
    cutoff[order] = np.arange(len(share)) * _GOLDEN_RATIO
    for index, rows in enumerate(samples):
        yield rows, ((cutoff[rows] + index / len(samples)) % 1 < share[rows]).astype(np.intp)
