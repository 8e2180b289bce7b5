"""Simulated experiments whose structure is itself drawn: the size, the features, the outcome and the effect.

`drawn(number)` is always the same scenario. Numbers below 3,000 served to design the default model, and those from
3,000 up only to report on it.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.scenarios import Scenario, baskets, binary, counts, normal, normals, student

ROWS = (300, 600, 1_000, 2_000, 3_000, 5_000, 8_000, 12_000, 20_000, 40_000, 300_000)
OUTCOMES = {
    "binary": binary,
    "normal": normal(1.0),
    "counts": counts,
    "heavy tails": student,
    "revenue": baskets,
}
CURVES = (np.tanh, np.abs, np.sin, lambda x: np.maximum(x, 0), lambda x: np.exp(-(x**2)), lambda x: x)


def dense(rng, x, _region):
    return rng.normal(size=len(x)) @ x


def sparse(rng, x, _region):
    return rng.normal(size=3) @ rng.permutation(x)[:3]


def curved(rng, x, _region):
    return sum(rng.normal() * CURVES[rng.integers(6)](1.5 * column) for column in rng.permutation(x)[:3])


def stepped(rng, x, _region):
    a, b, c, d = rng.permutation(x)[:4] > rng.uniform(-0.8, 0.8, (4, 1))
    return rng.normal() * a + rng.choice([-1.5, 1.5]) * (b & ~c) + rng.normal() * (b & d)


def niche(rng, x, _region):
    a, b = rng.permutation(x)[:2]
    return 1.0 * (a > rng.uniform(0.6, 1.2)) * (b < rng.uniform(-0.8, 0.3))


def products(rng, x, _region):
    a, b, c, d = rng.permutation(x)[:4]
    return np.tanh(a) * b + rng.normal() * c * (d > 0) + rng.normal() * a / 2


def regional(rng, x, region):
    return rng.normal(size=20)[region] + rng.normal() * x[rng.integers(len(x))] * (region % 2)


def same_for_all(_rng, x, _region):
    return np.zeros(x.shape[1])


EFFECTS = (dense, sparse, curved, stepped, niche, products, regional, same_for_all)


def standardized(values):
    return (values - values.mean()) / (values.std() or 1.0)


def drawn(number):
    """A name and a scenario. Consecutive numbers go through the kinds of effect, of outcome and the sizes in turn."""
    rng = np.random.default_rng([number, 0])
    effect, outcome, rows = EFFECTS[number % 8], list(OUTCOMES)[number % 5], ROWS[number * 7 % 11]
    rows = max(rows, 5_000) if outcome == "revenue" else rows
    columns = int(rng.choice([6, 10, 15, 25, 60] if rows < 100_000 else [6, 10]))
    share, correlation = rng.choice([0.5, 0.5, 0.7, 0.85]), rng.choice([0.0, 0.3, 0.6])
    on_link = outcome in ("counts", "revenue") or (outcome == "binary" and rng.random() < 0.6)
    # The effect's spread, in standard errors of the average effect, runs from barely visible to plain.
    spread = rng.uniform(3, 9) * (rows / 3_000) ** 0.2 / np.sqrt(rows * share * (1 - share))
    # Many weak features must add up to more before they can be seen.
    spread *= np.sqrt(columns / 5) if effect is dense else 1.0
    baseline_is_linear, level, average = rng.random() < 0.5, rng.uniform(-2, 0), rng.uniform(0, 0.3)

    def world(sampling, n):
        x, frame = normals(sampling, n, columns, correlation)
        region, structure = sampling.integers(20, size=n), np.random.default_rng([number, 1])
        if effect is regional or number % 3 == 0:
            frame["region"] = pd.Categorical([f"region{code}" for code in region])
        if effect is not dense and number % 2:
            frame["x0"], frame["x1"] = np.exp(x[0]), frame["x1"].mask(sampling.random(n) < 0.1)
        kinds = (dense,) if baseline_is_linear else (sparse, curved, products)
        baseline = 0.8 * standardized(sum(standardized(kind(structure, x, region)) for kind in kinds))
        lift = spread * standardized(effect(structure, x, region))
        if outcome == "counts":
            return frame, np.exp(0.6 * baseline), np.exp(0.6 * baseline + average + np.clip(1.2 * lift, -2, 2))
        if outcome == "revenue":
            return frame, 100 * expit(baseline - 2), 100 * expit(baseline - 2 + average + 4 * lift)
        if outcome != "binary":
            return frame, 1.5 * baseline, 1.5 * baseline + average + lift * (1 if outcome == "normal" else 1.5)
        control = expit(level + baseline)
        if on_link:
            return frame, control, expit(level + baseline + average + 2.3 * lift)
        return frame, control, np.clip(control + average / 5 + 0.4 * lift, 0, 1)

    name = f"{number}: {effect.__name__.replace('_', ' ')}, {outcome}, {rows:,} x {columns}"
    return name, Scenario(world, rows, OUTCOMES[outcome], (1 - share, share))
