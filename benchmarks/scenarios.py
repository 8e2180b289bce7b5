"""Simulated experiments whose true uplift is known.

`DESIGN` were used in designing the default model, and `CHECK` only to check it. `CONFOUNDED` are not randomized.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

TEST_ROWS = 10_000


def binary(rng, mean):
    return (rng.random(len(mean)) < mean).astype(int)


def normal(deviation):
    return lambda rng, mean: mean + deviation * rng.normal(size=len(mean))


def student(rng, mean):
    return mean + rng.standard_t(3, len(mean))


def counts(rng, mean):
    return rng.poisson(mean * rng.gamma(2, 0.5, len(mean)))


def baskets(rng, mean):
    """Most buy nothing. A basket averages 100, and has a long tail."""
    return binary(rng, mean / 100) * 100 * rng.lognormal(-0.5, 1.0, len(mean))


def proportional(rng, mean):
    return mean * rng.lognormal(-0.245, 0.7, len(mean))


@dataclass(frozen=True)
class Scenario:
    """`world` gives the features, then each arm's expected outcome, and last the propensity if `shares` is None."""

    world: Callable
    rows: int
    outcome: Callable
    shares: tuple[float, ...] | None = (0.5, 0.5)

    def draw(self, seed):
        """Training and test rows, with `arm`, `y` and the true uplift in `truth`, `truth2` and so on."""
        rng, n = np.random.default_rng(seed), self.rows + TEST_ROWS
        frame, *means = self.world(rng, n)
        arm = binary(rng, means.pop()) if self.shares is None else rng.choice(len(means), n, p=self.shares)
        truths = {f"truth{k if k > 1 else ''}": means[k] - means[0] for k in range(1, len(means))}
        frame = frame.assign(arm=arm, y=self.outcome(rng, np.choose(arm, means)), **truths)
        return frame.iloc[: self.rows], frame.iloc[self.rows :]


def normals(rng, n, columns, correlation=0.0):
    """As (columns, rows), and as a frame. Neighbouring columns have the given correlation."""
    x = rng.normal(size=(columns, n))
    for column in range(1, columns):
        x[column] = correlation * x[column - 1] + np.sqrt(1 - correlation**2) * x[column]
    return x, as_frame(x)


def uniforms(rng, n, columns):
    x = rng.random((columns, n))
    return x, as_frame(x)


def as_frame(x):
    return pd.DataFrame(x.T.copy(), columns=[f"x{index}" for index in range(len(x))])


def customers(rng, n):
    """Skewed, whole-numbered and categorical columns, as in a retailer's file."""
    x, frame = normals(rng, n, 9, 0.3)
    frame["x0"], frame["x1"], frame["x2"] = np.exp(1 + x[0]), rng.poisson(np.exp(0.5 * x[1])), 1.0 * (x[2] > 0.5)
    region = rng.choice(12, n, p=np.arange(12, 0, -1) / 78)
    frame["region"] = pd.Categorical([f"region{code}" for code in region])
    return x, frame, region


def small_dense(rng, n):
    x, frame = normals(rng, n, 15, 0.4)
    control = np.cos(np.arange(15)) @ x / 2
    return frame, control, control + 0.3 + np.sin(0.9 * np.arange(15) + 1) @ x / 6


def heavy_revenue(rng, n):
    x, frame, region = customers(rng, n)
    logit = -2.2 + 0.6 * x[0] + 0.3 * np.minimum(frame["x1"].to_numpy(), 3) + 0.2 * np.cos(region)
    return frame, 100 * expit(logit), 100 * expit(logit + 0.15 + 0.4 * (x[2] > 0.5) - 0.2 * x[4])


def small_control(rng, n):
    x, frame = normals(rng, n, 14, 0.2)
    control = expit(-1.2 + 0.7 * x[0] - 0.4 * x[1] ** 2 + 0.4 * x[2] * x[3])
    return frame, control, control + (1 - control) * 0.18 * expit(2 * x[4] - x[5])


def no_effect(rng, n):
    x, frame, region = customers(rng, n)
    control = expit(-1 + 0.5 * x[0] + 0.4 * x[3] + 0.3 * np.sin(region))
    return frame, control, control


def interactions(rng, n):
    x, frame = uniforms(rng, n, 12)
    control = 2 * np.sin(np.pi * x[0] * x[1]) + 4 * (x[2] - 0.5) ** 2 + x[3]
    return frame, control, control + 1.2 * (x[0] > 0.6) * (x[4] < 0.45) - 4 * (x[5] - 0.5) * (x[6] - 0.5)


def many_arms(rng, n):
    x, frame = normals(rng, n, 8)
    logit = -1 + 0.6 * x[0] + 0.4 * np.abs(x[1])
    lifts = (0.3 + 0.3 * x[2], 0.5 + 0.4 * x[2], 0.2 + 0.3 * x[2] + 0.6 * (x[3] > 0.7), 0 * x[2])
    return frame, expit(logit), *(expit(logit + lift) for lift in lifts)


def multiplicative(rng, n):
    x, frame = normals(rng, n, 10, 0.3)
    control = np.exp(2 + 0.5 * x[0] + 0.3 * np.tanh(x[1] * x[2]) + 0.2 * x[3])
    return frame, control, control * (1.1 + 0.2 * (x[4] > -0.4))


def segments(rng, n):
    x, frame, region = customers(rng, n)
    frame.loc[blank := rng.random(n) < 0.3, "x5"] = np.nan
    control = expit(-1.5 + 0.5 * x[0] + 0.6 * blank + 0.5 * (region % 4 == 0) * x[3])
    loyal = frame["x1"].to_numpy() >= 2
    lift = np.where(loyal, -0.04, np.where(region % 3 == 1, 0.14, 0.03)) + 0.08 * (~blank & (x[5] > 0.3))
    return frame, control, np.clip(control + lift, 0, 1)


def bumps(rng, n):
    x, frame = uniforms(rng, n, 6)
    lift = (1 + expit(20 * (x[0] - 1 / 3))) * (1 + expit(20 * (x[1] - 1 / 3)))
    return frame, -lift / 2, lift / 2


def level_shift(rng, n):
    x, frame = normals(rng, n, 10)
    control = 0.3 * x[0] + 0.2 * x[1]
    return frame, control, control + 0.25


def small_logistic(rng, n):
    x, frame = normals(rng, n, 12, 0.3)
    logit = np.linspace(0.6, -0.4, 12) @ x
    return frame, expit(logit), expit(logit + 0.2 + 0.22 * np.cos(np.arange(12) * 0.7) @ x)


def rare(rng, n):
    x, frame, region = customers(rng, n)
    control = expit(-4.6 + 0.7 * x[0] + 0.5 * (region < 2) + 0.4 * x[3])
    return frame, control, control + 0.012 * (x[6] > 0.2)


def heteroscedastic(rng, n):
    x, frame = normals(rng, n, 10)
    # The same noise is in both arms' means, so it is no part of the uplift.
    control = x[0] + np.cos(2 * x[1]) + np.exp(0.7 * x[2]) * rng.normal(size=n)
    return frame, control, control + 0.4 * np.maximum(x[3], 0) - 0.3 * (x[0] < -0.6)


def wide(rng, n):
    x, frame = normals(rng, n, 120, 0.6)
    control = x[:40:4].sum(axis=0) / 3 + x[1] * x[50] / 2
    return frame, control, control + 0.2 + 0.35 * np.tanh(x[60]) + 0.3 * x[8] * (x[90] > 0)


def visits(rng, n):
    x, frame = normals(rng, n, 10, 0.2)
    log_mean = 0.3 + 0.5 * x[0] - 0.3 * np.abs(x[1])
    return frame, np.exp(log_mean), np.exp(log_mean) + 0.5 * np.exp(-((x[2] - 0.5) ** 2)) + 0.15 * x[3] ** 2


def stores(rng, n):
    x, frame = normals(rng, n, 6)
    store = rng.integers(60, size=n)
    frame["store"] = pd.Categorical([f"store{code}" for code in store])
    control = rng.normal(size=60)[store] / 2 + x[0]
    return frame, control, control + 0.3 * rng.normal(size=60)[store] + 0.3 * np.sin(2 * x[1])


def three_offers(rng, n):
    x, frame, region = customers(rng, n)
    logit = -2.4 + 0.6 * x[0] + 0.4 * x[3]
    lifts = (0.4 * (x[4] > 0) * (region < 5), 0.5 - 0.3 * x[0])
    return frame, 100 * expit(logit), *(100 * expit(logit + lift) for lift in lifts)


def small_holdout(rng, n):
    x, frame = normals(rng, n, 16, 0.5)
    control = np.linspace(-0.5, 0.7, 16) @ x
    return frame, control, 1.15 * control + 0.3 + 0.25 * x[3] - 0.2 * x[9]


def steered(rng, n):
    x, frame = uniforms(rng, n, 8)
    control = 5 * np.sin(np.pi * x[0] * x[1]) + 10 * (x[2] - 0.5) ** 2 + 3 * x[3]
    lift = 4 * np.sin(2 * np.pi * x[0]) * x[4] + 3 * (x[1] > 0.5)
    return frame, control, control + lift, np.clip(np.sin(np.pi * x[0] * x[1]), 0.1, 0.9)


def sicker_treated(rng, n):
    x, frame = normals(rng, n, 10, 0.3)
    control = 2 * x[0] + x[1] ** 2 + np.abs(x[2]) + x[3] * x[4]
    lift = 1 + 2 * np.maximum(x[0], 0) - 1.5 * x[1] * (x[5] > 0)
    return frame, control, control + lift, expit(0.9 * x[0] + 0.5 * np.abs(x[1]) - 0.8)


def self_selected(rng, n):
    x, frame = normals(rng, n, 8)
    logit = -0.5 + x[0] + 0.8 * np.sin(2 * x[1])
    return frame, expit(logit), expit(logit + 1.5 * np.abs(x[2]) - 1.5 * (x[0] > 0.5)), expit(x[0] - 0.7 * (x[1] > 0))


DESIGN = {
    "small_dense": Scenario(small_dense, 1_000, normal(1.0)),
    "heavy_revenue": Scenario(heavy_revenue, 25_000, baskets),
    "small_control": Scenario(small_control, 20_000, binary, (0.08, 0.92)),
    "no_effect": Scenario(no_effect, 6_000, binary),
    "interactions": Scenario(interactions, 6_000, normal(1.0)),
    "many_arms": Scenario(many_arms, 12_000, binary, (0.2,) * 5),
    "multiplicative": Scenario(multiplicative, 8_000, proportional),
    "segments": Scenario(segments, 15_000, binary),
    "bumps": Scenario(bumps, 2_000, normal(1.0)),
    "level_shift": Scenario(level_shift, 3_000, normal(1.0)),
}
CHECK = {
    "small_logistic": Scenario(small_logistic, 1_500, binary),
    "rare": Scenario(rare, 50_000, binary, (0.3, 0.7)),
    "heteroscedastic": Scenario(heteroscedastic, 8_000, normal(0.3)),
    "wide": Scenario(wide, 5_000, normal(1.0)),
    "visits": Scenario(visits, 12_000, counts),
    "stores": Scenario(stores, 10_000, student),
    "three_offers": Scenario(three_offers, 30_000, baskets, (0.34, 0.33, 0.33)),
    "small_holdout": Scenario(small_holdout, 4_000, normal(1.0), (0.1, 0.9)),
}
CONFOUNDED = {
    "steered": Scenario(steered, 3_000, normal(1.0), None),
    "sicker_treated": Scenario(sicker_treated, 4_000, normal(1.0), None),
    "self_selected": Scenario(self_selected, 5_000, binary, None),
}
