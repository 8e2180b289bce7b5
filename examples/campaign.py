"""Every method on one simulated campaign, judged on customers that none of them saw.

Who buys is easy to predict, from habits that have nothing to do with the offer. Whom the offer moves is a weak
signal in one other column. Two models, one for each arm, spend their effort on the first, and the difference of
their errors then hides the second.
"""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier

import winnable as wn

HABITS = ["visits", "basket", "tenure", "reviews"]
PLAIN_TWO_MODELS = "two models, plain boosting"
METHODS = {
    "auto": wn.AutoUplift(),
    "forest": wn.UpliftForest(),
    "tree": wn.UpliftTree(),
    "boosting": wn.UpliftBoosting(),
    "svm": wn.UpliftSVM(),
    "class transformation": wn.ClassTransformation(),
    "s-learner": wn.SLearner(),
    "x-learner": wn.XLearner(),
    "r-learner": wn.RLearner(),
    "dr-learner": wn.DRLearner(),
    "two models, default": wn.TwoModel(),
    PLAIN_TWO_MODELS: wn.TwoModel(HistGradientBoostingClassifier()),
}


def simulate(rows, rng):
    customers = pd.DataFrame(rng.normal(size=(rows, 5)), columns=[*HABITS, "months_away"])
    habit = 2 * customers["visits"] + customers["basket"] * customers["tenure"] + np.sin(2 * customers["reviews"])
    uplift = np.where(customers["months_away"] > 0, 0.08, -0.04)
    offer = rng.integers(0, 2, rows)
    bought = rng.random(rows) < 0.1 + 0.7 * expit(habit) + offer * uplift
    return customers.assign(offer=offer), bought


def share_from_habits(model, customers):
    """How much of the scores' variance comes from columns that drive only the outcome. The truth is none."""
    swapped = customers.assign(**{name: np.roll(customers[name], 1) for name in HABITS})
    scores = model.predict(customers)
    return np.var(scores - model.predict(swapped)) / 2 / np.var(scores) if np.ptp(scores) else 0.0


def main():
    rng = np.random.default_rng(0)
    (past, past_bought), (new, bought) = simulate(8_000, rng), simulate(30_000, rng)
    scores, rows = {}, {}
    for name, model in METHODS.items():
        model.set_params(assignment="random", random_state=0).fit(past, past_bought, treatment="offer")
        scores[name] = model.predict(new)
        auuc = wn.uplift_curve(bought, scores[name], treatment=new["offer"]).auuc
        rows[name] = [auuc.value, auuc.lower, auuc.upper, share_from_habits(model, new.head(3_000))]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["auuc", "lower", "upper", "from_habits"])
    print("Held-out area above random, its 95% interval, and the share of the scores that is due to habits:\n")
    ranked = table.sort_values("auuc", ascending=False)
    print(ranked.to_string(float_format="{:.4f}".format, formatters={"from_habits": "{:.0%}".format}))

    lead = wn.compare_scores(bought, scores["auto"], scores[PLAIN_TWO_MODELS], treatment=new["offer"]).difference
    print(f"\nOn the same customers, auto leads two plain models by {lead.describe()}.")
    return table, lead


if __name__ == "__main__":
    main()
