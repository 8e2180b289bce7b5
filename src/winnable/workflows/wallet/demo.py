"""The demo's simulated customers, whose true wallets are known, and what its model and its list really achieve."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Integers
from winnable.data.simulate import simulate_campaign
from winnable.parameters import RandomState, check_integer, child_seeds, resolve_seed
from winnable.uplift.auto.estimator import AutoUplift
from winnable.wallet.money.model import WalletModel

DIRECT = ["log_employees", "sector", "growth"]
SPEND = {"hardware": ["years_with_us", "account_manager"], "software": ["years_with_us"], "services": ["complaints"]}
_SECTORS = {"retail": 0.0, "finance": 0.7, "manufacturing": 0.2, "public": -0.3}
MARGIN, COST, BUDGET = 0.05, 100, 100_000


def simulate_customers(rows: int = 5_000, random_state: RandomState = 0) -> pd.DataFrame:
    """Firms with three kinds of spend, their `revenue`, and the `true_wallet` that real data never has."""
    rows, rng = check_integer("rows", rows, 1), np.random.default_rng(resolve_seed(random_state))
    table = pd.DataFrame(
        {
            "customer": [f"C{number:06d}" for number in range(1, rows + 1)],
            "log_employees": rng.normal(4.5, 0.8, rows).round(2),
            "sector": rng.choice(list(_SECTORS), rows, p=[0.35, 0.2, 0.3, 0.15]),
            "growth": rng.normal(0.03, 0.1, rows).round(3),
            "years_with_us": rng.integers(0, 16, rows),
            "account_manager": rng.choice(["no", "yes"], rows, p=[0.7, 0.3]),
            "complaints": rng.poisson(0.8, rows),
        }
    )
    expected = 7 + 0.8 * table["log_employees"] + table["sector"].map(_SECTORS) + 1.5 * table["growth"]
    wallet = np.exp(expected + rng.normal(0, 0.5, rows))
    log_shares = {
        "hardware": -3.9 + 0.09 * table["years_with_us"] + 0.7 * (table["account_manager"] == "yes"),
        "software": -4.1 + 0.11 * table["years_with_us"],
        "services": -3.2 - 0.5 * table["complaints"],
    }
    for name, log_share in log_shares.items():
        table[name] = (wallet * np.minimum(np.exp(log_share + rng.normal(0, 0.55, rows)), 1 / 3)).round(2)
    return table.assign(revenue=(wallet * (2 + rng.lognormal(2.5, 0.7, rows))).round(), true_wallet=wallet.round(2))


def demo_model(customers: pd.DataFrame) -> WalletModel:
    """Unfitted. It is told the average share, as a market survey would give it, and never sees a true wallet."""
    share = round(float(_spend(customers).sum() / customers["true_wallet"].sum()), 3)
    return WalletModel(DIRECT, SPEND, upper_bound="revenue", average_share=share)


@dataclass(frozen=True)
class DemoScore:
    """Each pair is the model's figure, then that of spend divided by the average share.

    `typical_error` is the median relative error of a wallet, and `headroom_found` the share of all true headroom
    that is in the tenth of customers whom the estimate ranks first.
    """

    typical_error: tuple[float, float]
    headroom_found: tuple[float, float]

    def __str__(self) -> str:
        error, found = self.typical_error, self.headroom_found
        return (
            f"On new customers a typical wallet is {error[0]:.0%} off, against {error[1]:.0%} for spend divided by the "
            f"average share. The model's top tenth holds {found[0]:.0%} of the true headroom, against {found[1]:.0%}."
        )


def score_demo(model: WalletModel, customers: pd.DataFrame) -> DemoScore:
    """`model` is a fitted `demo_model`, and `customers` are simulated ones that it has not seen."""
    truth, spend = customers["true_wallet"].to_numpy(), _spend(customers)
    estimates = model.predict(customers), spend * truth.sum() / spend.sum()
    model_error, usual_error = (float(np.median(np.abs(estimate / truth - 1))) for estimate in estimates)
    model_found, usual_found = (
        float((truth - spend)[np.argsort(spend - estimate)[: len(truth) // 10]].sum() / (truth - spend).sum())
        for estimate in estimates
    )
    return DemoScore((model_error, usual_error), (model_found, usual_found))


def _spend(customers: pd.DataFrame) -> Floats:
    return np.asarray(customers[list(SPEND)].sum(axis=1))


def simulate_prospects(seed: int) -> pd.DataFrame:
    """Customers who were not in the experiment, with their spend, their `true_wallet` and their `true_uplift`."""
    customers = simulate_customers(random_state=seed)
    habits = simulate_campaign(len(customers), random_state=child_seeds(seed, 1)[0], truth=True)
    return customers.join(habits.drop(columns=["customer_id", "group", "bought"]))


def true_profits(prospects: pd.DataFrame, model: AutoUplift, action: Integers) -> dict[str, tuple[int, float]]:
    """Each list's length and real profit. `action` holds the arm codes of winnable's."""
    spend = prospects[list(SPEND)].sum(axis=1).to_numpy()
    profit = (prospects["true_uplift"] * MARGIN * (prospects["true_wallet"] - spend) - COST).to_numpy()
    offers = BUDGET // COST

    def top(score: Floats) -> tuple[int, float]:
        return offers, float(profit[np.argsort(-score)[:offers]].sum())

    return {
        "uplift x headroom (this list)": (int(np.count_nonzero(action)), float(profit[action > 0].sum())),
        "the biggest spenders": top(spend),
        "the likeliest buyers": top(model.predict_outcomes(prospects).iloc[:, 1].to_numpy()),
        "a random choice": (offers, float(offers * profit.mean())),
        "nobody": (0, 0.0),
    }
