"""Allowance for making several tests, or giving several intervals, at once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from winnable.evaluation.estimate import Estimate

SIGNIFICANCE = 0.05


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values: the chance of any false claim among them is at most the level used."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1))
    return [min(1.0, float(p)) for p in adjusted]


def simultaneous(estimates: Sequence[Estimate]) -> list[Estimate]:
    """With intervals that all hold together at the stated level (Bonferroni)."""
    return [replace(one, level=1 - (1 - one.level) / len(estimates)) for one in estimates]
