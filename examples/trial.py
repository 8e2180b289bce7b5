"""A simulated trial with censored follow-up, in which the aim is to prevent relapse within two years.

The drug cuts the hazard to a third for patients with a marker, and raises it by half for the others. Many leave
the study early. Writes its model and report to the folder `trial`.
"""

import numpy as np
import pandas as pd

import winnable as wn

HORIZON = 24  # months
ARMS = {"treatment": "arm", "control": "placebo"}


def simulate(rows, rng):
    """The patients, and each one's true change in the risk of relapse."""
    patients = pd.DataFrame(
        {
            "age": rng.integers(35, 80, rows),
            "stage": rng.choice(["I", "II", "III"], rows),
            "marker": rng.choice(["negative", "positive"], rows),
            "arm": rng.choice(["placebo", "drug"], rows),
        }
    )
    untreated = patients["stage"].map({"I": 0.015, "II": 0.025, "III": 0.04}).to_numpy()
    treated = untreated * np.where(patients["marker"] == "positive", 1 / 3, 1.5)
    relapse = rng.exponential(1 / np.where(patients["arm"] == "drug", treated, untreated))
    last_contact = rng.uniform(3, 60, rows)
    follow_up = {"months": np.minimum(relapse, last_contact), "relapsed": (relapse < last_contact).astype(int)}
    return patients.assign(**follow_up), np.exp(-untreated * HORIZON) - np.exp(-treated * HORIZON)


def main():
    rng = np.random.default_rng(0)
    patients, _ = simulate(2_000, rng)

    # A patient who left early is no success. `time` and `event` give the chance of staying free of relapse.
    analysis = wn.analyze(patients, time="months", event="relapsed", horizon=HORIZON, **ARMS)
    analysis.save("trial")
    print(analysis)

    # The same question as a harm: the risk of relapse, corrected for censoring, which is to be minimized.
    new, truth = simulate(4_000, rng)
    risk = 1 - wn.survival_outcome(new["months"], new["relapsed"], horizon=HORIZON, treatment=new["arm"])
    choice = np.where(analysis.model.predict(new) > 0, "drug", "placebo")
    policy = wn.policy_value(risk, choice, treatment=new["arm"], control="placebo")
    true_change = float(np.mean(truth * (choice == "drug")))
    print(
        f"\nIn a second trial, giving the drug to the {policy.share_treated:.0%} whom it should help changes the risk"
    )
    print(f"  against placebo for all by {policy.over_nobody.describe()}; the truth is {true_change:.4f}")
    print(f"  against the drug for all by {policy.over_everybody['drug'].describe()}")
    return analysis, policy, true_change


if __name__ == "__main__":
    main()
