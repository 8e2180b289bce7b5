"""The error of AutoUplift's uplift against the known truth, over that of the best peer on the same rows.

python -m benchmarks.accuracy [yardstick] [design] [check] [confounded] [ihdp] [--cache FILE] [--econml]
"""

import argparse
import atexit
import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import gmean

import winnable as wn
from benchmarks import accuracy_peers as peers
from benchmarks import scenarios
from benchmarks.harness import SHARED, print_table, real_experiment, rmse, yardstick_scenarios

SEEDS = (0, 1)
RANDOMIZED_PEERS = (
    peers.constant,
    peers.linear_two_model,
    peers.lightgbm_s,
    peers.lightgbm_t,
    peers.causalml_x,
    peers.utboost,
)
S_LEARNERS = (peers.lightgbm_s, peers.lightgbm_s_small_leaves)


def features_of(table):
    return table.drop(columns=["arm", "y", *table.filter(like="truth")])


def error(uplift, test):
    return rmse(uplift.reshape(len(test), -1), test.filter(like="truth").to_numpy())


def forest_error(train, test):
    model = wn.UpliftForest(control=0, assignment="random", random_state=0, n_jobs=1)
    return error(model.fit(features_of(train), train["y"], treatment=train["arm"]).predict(features_of(test)), test)


def our_figures(train, test, assignment):
    """The error, and the coverage and mean width of the 95% intervals."""
    model = wn.AutoUplift(control=0, assignment=assignment, random_state=0, n_jobs=1)
    model.fit(features_of(train), train["y"], treatment=train["arm"])
    lower, upper = (end.reshape(len(test), -1) for end in model.predict_interval(features_of(test)))
    truth = test.filter(like="truth").to_numpy()
    covered = np.mean((lower <= truth) & (truth <= upper))
    return error(model.predict(features_of(test)), test), covered, np.mean(upper - lower)


def peer_error(peer, train, test):
    """A peer is fitted for each treatment against the control."""
    X, new = peers.as_matrices(features_of(train), features_of(test))
    arm, y = train["arm"].to_numpy(), train["y"].to_numpy()
    pairs = [np.isin(arm, (0, code)) for code in range(1, arm.max() + 1)]
    return error(np.column_stack([peer(X[rows], np.sign(arm[rows]), y[rows], new) for rows in pairs]), test)


def ihdp_draws():
    """Each replication is scored on the fifth of its rows that was left out of fitting."""
    table, roles = real_experiment("ihdp")
    for replication, rows in table.groupby("rep"):
        rows = rows[roles["features"]].assign(arm=rows["treatment"], y=rows["y_factual"], truth=rows.mu1 - rows.mu0)
        left_out = np.arange(len(rows)) % 5 == 0
        yield f"ihdp {replication}", [(rows[~left_out], rows[left_out])]


def simulated_draws(named):
    return ((name, [scenario.draw(seed) for seed in SEEDS]) for name, scenario in named.items())


def compare(title, draws, rivals, known, assignment="random"):
    """`known` holds peers' errors by scenario and name. Those that it lacks are measured and added."""
    rows = []
    for name, splits in draws:
        errors = known.setdefault(name, {})
        for rival, measure in rivals.items():
            if rival not in errors:
                errors[rival] = np.mean([measure(*split) for split in splits])
        ours, coverage, width = np.mean([our_figures(*split, assignment) for split in splits], axis=0)
        best = min(errors, key=errors.get)
        rows.append(
            {"scenario": name, "ours": ours, "best peer": best, "its error": errors[best], "ratio": ours / errors[best]}
            | {"coverage": coverage, "width over error": width / ours}
        )
    print_table(f"{title}: geometric mean {gmean([row['ratio'] for row in rows]):.3f}", rows)


def measures(models):
    return {peer.__name__: partial(peer_error, peer) for peer in models}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["yardstick", "design", "check", "confounded", "ihdp"])
    parser.add_argument("--cache", type=Path, help="keeps the peers' errors from run to run")
    parser.add_argument("--econml", action="store_true", help="adds EconML's causal forest, which is slow")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    known = json.loads(options.cache.read_text()) if options.cache and options.cache.exists() else {}
    rivals = measures(RANDOMIZED_PEERS + (peers.econml_causal_forest,) * options.econml)
    rivals["UpliftForest"] = forest_error
    if options.cache:
        atexit.register(lambda: options.cache.write_text(json.dumps(known)))
    for name in options.sets:
        if name == "yardstick":
            draws = simulated_draws(yardstick_scenarios())
            compare(name, draws, {}, json.loads((SHARED / "yardstick" / "peers.json").read_text()))
        elif name in ("design", "check"):
            compare(name, simulated_draws(getattr(scenarios, name.upper())), rivals, known)
        else:
            draws = {"ihdp": ihdp_draws(), "confounded": simulated_draws(scenarios.CONFOUNDED)}[name]
            compare(name, draws, measures(S_LEARNERS), known, "observational")


if __name__ == "__main__":
    main()
