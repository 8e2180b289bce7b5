"""Small experiments whose answers are known."""

import numpy as np
import pandas as pd


def ab_table(repeats=1, *, b_control_successes=50, seed=0):
    """Segment A has an uplift of +0.2 and segment B of -0.4, exactly, in 400 shuffled rows a repeat."""
    cells = [("A", 1, 30), ("A", 0, 10), ("B", 1, 10), ("B", 0, b_control_successes)]
    rows = [(segment, arm, int(row < successes)) for segment, arm, successes in cells for row in range(100)]
    table = pd.DataFrame(rows * repeats, columns=["segment", "arm", "y"])
    return table.sample(frac=1, random_state=seed).reset_index(drop=True)


def step_experiment(rows, *, treated_share=0.5, columns=4, effect=0.3, seed=0):
    """Normal features, a binary outcome that depends on x1, and an uplift of `effect` where x0 > 0."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, columns)), columns=[f"x{index}" for index in range(columns)])
    arm = (rng.random(rows) < treated_share).astype(int)
    truth = effect * (X["x0"].to_numpy() > 0)
    y = (rng.random(rows) < 0.2 + 0.2 * (X["x1"].to_numpy() > 0) + arm * truth).astype(int)
    return X, y, arm, truth


def mixed_experiment(rows, *, seed=0):
    """Three named arms, and a number with blanks, text with blanks, a date and a boolean."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(18, 80, rows)),
            "plan": rng.choice(["basic", "plus", "gold", None], rows),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1_500, size=rows), unit="D"),
            "member": rng.random(rows) < 0.4,
            "arm": rng.choice(["none", "mail", "call"], rows),
        }
    )
    mail, call = (table["arm"] == "mail") & (table["age"] < 45), (table["arm"] == "call") & (table["plan"] == "gold")
    return table.assign(y=(rng.random(rows) < 0.15 + 0.1 * table["member"] + 0.45 * mail + 0.55 * call).astype(int))
