"""Held-out AUUC of AutoUplift on real experiments, beside causalml's X-learner and EconML's causal forest.

Every model is fitted on one half of the rows, and scored on the other. Intervals of the differences are paired.
"""

import warnings

import numpy as np

import winnable as wn
from benchmarks import accuracy_peers as peers
from benchmarks.harness import print_table, real_experiment, real_table

PEERS = (peers.causalml_x, peers.econml_causal_forest)


def halves(name, treatment):
    """The control and one treatment, as training and test rows."""
    table, roles = real_experiment(name)
    table = table[table[roles["treatment"]].isin([roles["control"], treatment])]
    if name == "information_train":
        return table, real_table("information_valid"), roles
    first = np.random.default_rng(0).random(len(table)) < 0.5
    return table[first], table[~first], roles


def compare(name, treatment):
    train, test, roles = halves(name, treatment)
    features, outcome = roles["features"], roles["outcomes"][0]
    arm, test_arm = ((rows[roles["treatment"]] == treatment).to_numpy(int) for rows in (train, test))
    model = wn.AutoUplift(assignment="random", random_state=0, n_jobs=1)
    ours = model.fit(train[features], train[outcome], treatment=arm).predict(test[features])
    X, new = peers.as_matrices(train[features], test[features])
    for peer in PEERS:
        theirs = peer(X, arm, train[outcome].to_numpy(), new)
        found = wn.compare_scores(test[outcome], ours, theirs, treatment=test_arm)
        yield {
            "experiment": f"{name.removesuffix('_train')}: {treatment}",
            "peer": peer.__name__,
            "our AUUC": found.first.value,
            "its AUUC": found.second.value,
            "difference": found.difference.value,
            "95% interval": f"{found.lower:+.4f} to {found.upper:+.4f}",
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    jobs = (
        ("hillstrom", "Womens E-Mail"),
        ("hillstrom", "Mens E-Mail"),
        ("information_train", 1),
        ("gotv_social_pressure", "Neighbors"),
    )
    print_table("Held-out AUUC", [row for job in jobs for row in compare(*job)])
