"""A made-up campaign whose true uplift is known, for trying winnable without data of one's own."""

import numpy as np
import pandas as pd
from scipy.special import expit

from winnable.parameters import RandomState, check_integer, resolve_seed

_CONTROL_SHARE = 0.4


def simulate_campaign(rows: int = 20_000, *, random_state: RandomState = 0, truth: bool = False) -> pd.DataFrame:
    """Simulate a randomized offer to a shop's customers.

    The offer wins back those who have stayed away, above all on the app. It puts off subscribers, and does nothing
    for big spenders, who buy anyway.

    Parameters
    ----------
    rows : int, default 20,000
        The number of customers.
    random_state : int, default 0
        Fixes the table.
    truth : bool, default False
        Add the column `true_uplift`, with each row's real effect.

    Returns
    -------
    pandas.DataFrame
        A row for each customer. The arm is `group`, the control is "No offer", and the outcome is `bought`.
    """
    rows = check_integer("rows", rows, 1, 100_000_000)
    rng = np.random.default_rng(resolve_seed(random_state))
    months_away = rng.integers(1, 13, rows)
    spend = np.round(rng.lognormal(5.0, 0.8, rows), 2)
    channel = rng.choice(["App", "Store", "Web"], rows, p=[0.3, 0.3, 0.4])
    subscriber = rng.random(rows) < 0.25
    untreated = expit(-1.4 + 0.7 * (np.log(spend) - 5) - 0.08 * (months_away - 6) + 0.8 * subscriber)
    won_back = expit(months_away - 6.0) * np.where(channel == "App", 0.26, 0.13) * (1 - untreated)
    uplift = np.where(subscriber, -0.2 * untreated, won_back)
    treated = rng.random(rows) >= _CONTROL_SHARE
    table = pd.DataFrame(
        {
            "customer_id": [f"C{number:07d}" for number in range(1, rows + 1)],
            "months_away": months_away,
            "yearly_spend": spend,
            "channel": channel,
            "subscriber": np.where(subscriber, "Yes", "No"),
            "age": np.where(rng.random(rows) < 0.08, np.nan, rng.integers(18, 80, rows)),
            "region": rng.choice(["North", "East", "South", "West"], rows),
            "group": np.where(treated, "Offer", "No offer"),
            "bought": (rng.random(rows) < untreated + treated * uplift).astype(int),
        }
    )
    return table.assign(true_uplift=uplift) if truth else table
