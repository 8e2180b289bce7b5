import numpy as np
import pandas as pd
import pytest
from tables import ab_table

from winnable.data.experiment import check_experiment
from winnable.evaluation.design.leaks import find_leaks

N = 20_000
RNG = np.random.default_rng(0)
ARM = RNG.integers(2, size=N)
X, Z, NOISE = RNG.normal(size=(3, N))
AMOUNT = X + ARM + Z
COMMON = (AMOUNT > 1).astype(int)
RARE = (RNG.random(N) < 0.007 + 0.006 * ARM).astype(int)
SPEND = RARE * RNG.lognormal(4, 1, N)
DAYS = pd.Series(pd.Timestamp("2025-01-01") + pd.to_timedelta(RNG.integers(90, size=N), unit="D"))

LEAKS = {
    "copy": (AMOUNT, AMOUNT),
    "binary copy": (COMMON, COMMON),
    "rescaled": (3 - 1e6 * AMOUNT, AMOUNT),
    "logarithm": (AMOUNT, np.exp(2 * AMOUNT)),
    "noisy copy": (AMOUNT + 0.2 * NOISE, AMOUNT),
    "noisy curve": (np.exp(AMOUNT + 0.1 * NOISE), AMOUNT),
    "noisy binary copy": (COMMON + 0.2 * NOISE, COMMON),
    "a few flipped": (COMMON ^ (NOISE > 2), COMMON),
    "copy with blanks": (np.where(NOISE > 1, np.nan, AMOUNT), AMOUNT),
    "spend for conversion": (SPEND, RARE),
    "spend and refunds": (SPEND * np.sign(NOISE), RARE),
    "conversion for spend": (RARE, SPEND),
    "profit": (AMOUNT - 0.5 * ARM, AMOUNT),
    "status": (np.where(RARE, np.where(NOISE > 0, "paid", "shipped"), "none"), RARE),
    "bands": (pd.qcut(AMOUNT, 12).astype(str), AMOUNT),
    "date of purchase": (DAYS.where(RARE == 1), RARE),
    "order number": (pd.Series(np.arange(N)).astype(str).where(COMMON == 1), COMMON),
}
HONEST = {
    "last year": (0.9 * AMOUNT + 0.654 * NOISE, AMOUNT),
    "skewed last year": (np.exp(2 * X), np.exp(2 * (0.9 * X + 0.436 * NOISE))),
    "nearly all of the outcome": (X, 10 * X + ARM + 0.1 * NOISE),
    "no noise at all": (X, 10 * X + ARM),
    "effects that cancel": (X, 10 * X + ARM * Z + 0.1 * NOISE),
    "a steeper slope": (X, (8 + 0.3 * ARM) * X + NOISE),
    "far-apart groups": (np.where(X > 0, "shop", "wholesale"), 100 * (X > 0) + ARM + NOISE),
    "one huge customer": (np.r_[1e9, X[1:]], np.r_[1e9, Z[1:]]),
    "needed but not enough": (RARE | (NOISE > 2), RARE),
    "id": (np.arange(N).astype(str), COMMON),
    "many categories": (RNG.integers(8_000, size=N).astype(str), AMOUNT),
    "all blank": (np.full(N, np.nan), COMMON),
}


def leaks_of(column, y, rows=N):
    return find_leaks(check_experiment(pd.DataFrame({"c": column})[:rows], y[:rows], treatment=ARM[:rows]))


@pytest.mark.parametrize("name", LEAKS)
def test_a_restatement_is_found(name):
    assert leaks_of(*LEAKS[name]) == ["c"]


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_column_passes(name):
    assert leaks_of(*HONEST[name]) == []


def test_small_trials():
    assert leaks_of(*LEAKS["copy"], rows=30) == leaks_of(*LEAKS["binary copy"], rows=40) == ["c"]
    assert leaks_of(*HONEST["nearly all of the outcome"], rows=200) == []


def test_chance_in_tiny_samples_is_no_leak():
    rng = np.random.default_rng(1)
    for rows in (10, 14, 20):
        table = pd.DataFrame(np.column_stack([rng.normal(size=(rows, 100)), rng.integers(2, size=(rows, 100))]))
        for y in (np.arange(rows) == 0, np.arange(rows) < rows / 2, rng.lognormal(size=rows)):
            assert find_leaks(check_experiment(table, y, treatment=np.arange(rows) % 2)) == []


def test_a_repeated_id_is_no_leak():
    table = pd.concat([ab_table().assign(who=np.arange(400).astype(str))] * 8)
    assert find_leaks(check_experiment(table, "y", treatment="arm")) == []


def test_classes():
    y = np.array(["left", "stayed", "upgraded"])[np.digitize(AMOUNT, [0, 2])]
    experiment = check_experiment(pd.DataFrame({"x": X, "c": y}), y, treatment=ARM, takes_classes=True)
    assert find_leaks(experiment) == ["c"]
