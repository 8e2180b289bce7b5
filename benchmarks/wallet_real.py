"""Wallet error on two real files whose true wallets are known, beside spend divided by the average share.

The true wallets give the average share and score the result. They play no other part.
"""

import warnings

import numpy as np
from scipy.stats import spearmanr

from benchmarks.harness import print_table, real_table
from winnable import WalletModel, WinnableWarning

VIEWS = {
    "wallet_cj_private_label": [["s_total"], ["s_weeks27_39", "s_weeks40_53"], ["s_grocery", "s_fresh", "s_other"]],
    "wallet_cex_food": [["s_total"], ["s_FOODCQ", "s_EHOUSNGC"], ["s_FOODCQ", "s_HEALTHCQ", "s_EHOUSNGC"]],
}


def log_error(estimate, truth):
    return float(np.sqrt(np.mean(np.log(estimate / truth) ** 2)))


def measure(table, views):
    table = table[table["s_total"] > 0]
    truth, spend = table["w_true"].to_numpy(), table["s_total"].to_numpy()
    share = spend.sum() / truth.sum()
    direct, indirect = ([name for name in table if name.startswith(prefix)] for prefix in ("x_", "y_"))
    model = WalletModel(direct, dict.fromkeys(views, indirect), total_spend="s_total", average_share=share)
    visible = table.drop(columns="w_true")
    found = model.fit(visible).predict_table(visible)
    error, usual = log_error(found["wallet"], truth), log_error(spend / share, truth)
    return {
        "views": ", ".join(views),
        "log error": error,
        "spend / share": usual,
        "ratio": error / usual,
        "Spearman": float(spearmanr(found["wallet"], truth).statistic),
        "in 95% interval": float(np.mean((found["wallet_lower"] <= truth) & (truth <= found["wallet_upper"]))),
    }


def main():
    warnings.simplefilter("ignore", WinnableWarning)
    for name, choices in VIEWS.items():
        print_table(name, [measure(real_table(name), views) for views in choices])


if __name__ == "__main__":
    main()
