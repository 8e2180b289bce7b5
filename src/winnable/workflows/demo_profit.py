"""What the demo's list really earns beside the usual ones. Only a simulation can know that."""

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Integers
from winnable.data.simulate import simulate_campaign
from winnable.parameters import child_seeds
from winnable.uplift.auto.estimator import AutoUplift
from winnable.workflows.wallet.demo import SPEND, simulate_customers

MARGIN, COST, BUDGET = 0.05, 100, 100_000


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
