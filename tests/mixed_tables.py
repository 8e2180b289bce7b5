"""An experiment with every kind of column, and names and labels that break careless quoting."""

import numpy as np
import pandas as pd

LABELS = ["O'Brien", 'say "hi"', "back\\slash\\", "a%b_c", "${x}", "None", "Łódź", "a,b", " padded "]
TREATMENTS = ["it's `mail`", 'a "call"\\']
NUMBER, TEXT = 'sum "of" it', "who's\\ `there`"


def awkward_experiment(rows, *, treatments=1, seed=0):
    """The table has the features and `arm`, whose control is "none". Every feature moves the uplift."""
    rng = np.random.default_rng(seed)

    def blank(share=0.1):
        return rng.random(rows) < share

    table = pd.DataFrame(
        {
            NUMBER: pd.Series(rng.normal(size=rows)).mask(blank()),
            "single": rng.normal(size=rows).astype(np.float32),
            "Count": rng.integers(10, size=rows),
            "select": rng.random(rows) < 0.4,
            TEXT: pd.Series(rng.choice(LABELS, rows)).mask(blank()),
            "code": pd.Categorical(rng.choice([3, 10, 200], rows)),
            "flag": pd.Categorical(rng.random(rows) < 0.5),
            "day": pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(40, size=rows), "D")).mask(
                blank()
            ),
            "moment": pd.Timestamp("1969-12-01") + pd.to_timedelta(rng.integers(10**7, size=rows), "s"),
        }
    )
    signs = [
        ~(table[NUMBER] < 0.3),
        table["single"] > 0,
        table["Count"] > 3,
        table["select"],
        table[TEXT].isin(LABELS[::2]),
        table["code"] == 10,
        table["flag"].astype(bool),
        table["day"] > "2024-01-15",
        table["moment"] > "1970-01-20",
    ]
    table["arm"] = rng.choice(["none", *TREATMENTS[:treatments]], rows)
    uplift = 0.16 * (np.sum(signs, axis=0) - 4.5) * (table["arm"] != "none")
    return table, (rng.random(rows) < 0.4 + 0.1 * signs[1] + uplift).to_numpy().astype(int)
