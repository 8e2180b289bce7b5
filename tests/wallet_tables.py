"""Tables drawn from the latent target model, with the true target in `w`."""

import numpy as np
import pandas as pd
from scipy.special import expit

from winnable import View

DIRECT = ["x1", "x2", "x3"]
ALPHA = np.array([0.8, -0.5, 0.3])


def latent_table(rows, families=("gaussian",), *, loadings=None, noise=0.5, target_sd=0.5, missing=0.0, seed=0):
    """View k is `s<k>`, with the indirect predictor `y<k>`. The last view is blank on a share `missing` of rows."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=DIRECT)
    table["w"] = table[DIRECT].to_numpy() @ ALPHA + target_sd * rng.normal(size=rows)
    for k, (family, loading) in enumerate(zip(families, loadings or [1.0] * len(families), strict=True), start=1):
        table[f"y{k}"] = rng.normal(size=rows)
        eta = loading * table["w"] + 0.6 * table[f"y{k}"]
        drawn = eta + noise * rng.normal(size=rows) if family == "gaussian" else rng.random(rows) < expit(eta)
        table[f"s{k}"] = drawn.astype(float)
    table.loc[rng.random(rows) < missing, f"s{len(families)}"] = np.nan
    return table


def views_of(families):
    return [View(f"s{k}", [f"y{k}"], family) for k, family in enumerate(families, start=1)]


def spend_table(rows, views=1, *, seed=0, **settings):
    """The same in money: `wallet_true`, a view's `s<k>`, their sum `total`, and `revenue`."""
    table = latent_table(rows, ["gaussian"] * views, seed=seed, **settings)
    names = [f"s{k}" for k in range(1, views + 1)]
    table[names] = np.exp(4 + table[names]) / views
    table["total"] = table[names].sum(axis=1)
    table["wallet_true"] = np.exp(8 + table.pop("w"))
    table["revenue"] = table["wallet_true"] * np.random.default_rng(seed + 1).uniform(2, 30, rows)
    return table


def spend_of(views):
    return {f"s{k}": [f"y{k}"] for k in range(1, views + 1)}


def true_share(table, spend="total"):
    return table[spend].sum() / table["wallet_true"].sum()


def log_error(estimate, truth):
    return float(np.sqrt(np.mean(np.log(estimate / truth) ** 2)))
