"""Wallets on real markets whose true wallets are known, beside spend divided by the average share.

The true wallets give the average share or the 50 known wallets, and score the result. Only the ceiling is fitted to
them. Give a method, such as gaussian, to score it in place of the default.
"""

import runpy
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_predict

import winnable
from benchmarks.harness import SHARED, print_table, real_table

VIEWS = {
    "wallet_cj_private_label": [["s_total"], ["s_weeks27_39", "s_weeks40_53"], ["s_grocery", "s_fresh", "s_other"]],
    "wallet_cex_food": [["s_total"], ["s_FOODCQ", "s_EHOUSNGC"], ["s_FOODCQ", "s_HEALTHCQ", "s_EHOUSNGC"]],
}


def log_error(estimate, truth):
    return float(np.sqrt(np.mean(np.log(estimate / truth) ** 2)))


def ceiling(market):
    """Supervised learning on every buyer's true wallet, cross-validated: the better of ridge and boosting."""
    buyers = market[market["s_total"] > 0]
    truth, spend = buyers["w_true"], buyers["s_total"]
    terms = pd.get_dummies(buyers.filter(regex="^[xy]_"), dtype=float).fillna(0).assign(spend=np.log(spend))
    learners = RidgeCV(np.logspace(-2, 3)), HistGradientBoostingRegressor(learning_rate=0.05, max_depth=3)
    found = [
        cross_val_predict(one, terms, np.log(truth), cv=KFold(5, shuffle=True, random_state=0)) for one in learners
    ]
    best = min(log_error(np.maximum(np.exp(logs), spend), truth) for logs in found)
    return best / log_error(spend * truth.sum() / spend.sum(), truth)


def score_markets(family):
    yardstick = runpy.run_path(str(SHARED / "yardstick" / "wallets.py"))
    markets = yardstick["markets"](family)
    table = pd.DataFrame({name: yardstick["score"](one) | {"ceiling": ceiling(one)} for name, one in markets.items()}).T
    table.loc["mean"] = table.mean()
    print_table(family, table.round(3).rename_axis("market").reset_index().to_dict("records"))


def measure(table, views):
    table = table[table["s_total"] > 0]
    truth, spend = table["w_true"].to_numpy(), table["s_total"].to_numpy()
    share = spend.sum() / truth.sum()
    direct, indirect = ([name for name in table if name.startswith(prefix)] for prefix in ("x_", "y_"))
    model = winnable.WalletModel(direct, dict.fromkeys(views, indirect), total_spend="s_total", average_share=share)
    visible = table.drop(columns="w_true")
    found = model.fit(visible).predict_table(visible)
    return {
        "views": ", ".join(views),
        "error": log_error(found["wallet"], truth) / log_error(spend / share, truth),
        "Spearman": float(found["wallet"].corr(table["w_true"], method="spearman")),
        "coverage": float(np.mean((found["wallet_lower"] <= truth) & (truth <= found["wallet_upper"]))),
    }


def main():
    warnings.simplefilter("ignore", winnable.WinnableWarning)
    if len(sys.argv) > 1:
        winnable.WalletModel = partial(winnable.WalletModel, method=sys.argv[1])
    for name, choices in VIEWS.items():
        print_table(name, [measure(real_table(name), views) for views in choices])
    for family in ("brands", "trade"):
        score_markets(family)


if __name__ == "__main__":
    main()
