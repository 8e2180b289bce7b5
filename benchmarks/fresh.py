"""The default model on drawn scenarios that played no part in its design: its error, and its intervals beside bcf's.

python -m benchmarks.fresh [peers] [ours] [--first N] [--count N] [--draws N] [--bcf-rows N] [--cache FILE]

`peers` needs LightGBM and stochtree, and `ours` needs winnable. With a cache, each may have its own environment.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import gmean

from benchmarks.drawn import drawn
from benchmarks.harness import print_table, rmse

TEST_ROWS = 3_000


def split(scenario, seed):
    train, test = scenario.draw(seed)
    X, new = (table.drop(columns=["arm", "y", "truth"]) for table in (train, test[:TEST_ROWS]))
    return X, train["arm"].to_numpy(), train["y"].to_numpy(), new, test["truth"].to_numpy()[:TEST_ROWS]


def figures(truth, uplift, lower, upper):
    covered = float(np.mean((lower <= truth) & (truth <= upper)))
    return {"error": rmse(uplift, truth), "coverage": covered, "width": float(np.mean(upper - lower))}


def measure_peers(scenario, seed, found, most_rows_for_bcf):
    """Adds those that `found` lacks."""
    from benchmarks import accuracy_peers as peers

    X, arm, y, new, truth = split(scenario, seed)
    X, new = peers.as_matrices(X, new)
    simple = (peers.constant, peers.linear_two_model, peers.lightgbm_s, peers.lightgbm_t)
    missing = [peer for peer in simple if peer.__name__ not in found]
    found |= {peer.__name__: {"error": rmse(peer(X, arm, y, new), truth)} for peer in missing}
    if scenario.rows <= most_rows_for_bcf and "bcf" not in found:
        draws = peers.bcf_draws(X, arm, y, new)
        found["bcf"] = figures(truth, draws.mean(axis=1), *np.quantile(draws, [0.025, 0.975], axis=1))


def measure_ours(scenario, seed):
    import winnable as wn

    X, arm, y, new, truth = split(scenario, seed)
    model = wn.AutoUplift(assignment="random", random_state=0, n_jobs=1).fit(X, y, treatment=arm)
    return {"ours": figures(truth, model.predict(new), *model.predict_interval(new))}


def averaged(draws):
    return {model: {key: np.mean([one[model][key] for one in draws]) for key in own} for model, own in draws[0].items()}


def over_best_peer(found):
    return found["ours"]["error"] / min(own["error"] for peer, own in found.items() if peer != "ours")


def report(known):
    """As on the yardstick, each model's figures are averaged over a scenario's draws before they are compared."""
    rows = []
    for name, draws in known.items():
        found = averaged(draws)
        ours, bcf = found["ours"], found.get("bcf", dict.fromkeys(("error", "coverage", "width"), np.nan))
        errors = {peer: own["error"] for peer, own in found.items() if peer != "ours"}
        best = min(errors, key=errors.get)
        rows.append(
            {
                "scenario": name,
                "best peer": best,
                "ratio": over_best_peer(found),
                "over linear": ours["error"] / errors["linear_two_model"],
                "coverage": ours["coverage"],
                "width over error": ours["width"] / ours["error"],
                "bcf's coverage": bcf["coverage"],
                "bcf's width over error": bcf["width"] / bcf["error"],
            }
        )
    print_table(f"Fresh scenarios: geometric mean {gmean([row['ratio'] for row in rows]):.3f}", rows)
    summaries = {"mean": np.nanmean, "median": np.nanmedian, "least": np.nanmin, "most": np.nanmax}
    columns = {column: [row[column] for row in rows] for column in list(rows[0])[2:]}
    totals = [{"": name} | {key: float(of(own)) for key, own in columns.items()} for name, of in summaries.items()]
    print_table("Over the scenarios", totals)
    single = [found for draws in known.values() for found in draws]
    beaten = sum(over_best_peer(found) > 1.08 for found in single)
    short = sum(found["ours"]["coverage"] < 0.85 for found in single)
    print(f"\nOf {len(single)} single draws, {beaten} have a ratio above 1.08, and {short} a coverage below 85%.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["peers", "ours"])
    parser.add_argument("--first", type=int, default=3_000)
    parser.add_argument("--count", type=int, default=24)
    parser.add_argument("--draws", type=int, default=4)
    parser.add_argument("--bcf-rows", type=int, default=3_000, help="bcf takes minutes on more rows")
    parser.add_argument("--cache", type=Path, help="keeps the peers' figures from run to run")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    known = json.loads(options.cache.read_text()) if options.cache and options.cache.exists() else {}
    scenarios = dict(map(drawn, range(options.first, options.first + options.count)))
    for name, scenario in scenarios.items():
        draws = known.setdefault(name, [])
        draws += [{} for _ in range(len(draws), options.draws)]
        for seed, found in enumerate(draws if "peers" in options.parts else ()):
            measure_peers(scenario, seed, found, options.bcf_rows)
            if options.cache:
                options.cache.write_text(json.dumps(known))
    if "ours" in options.parts:
        report(
            {
                name: [known[name][seed] | measure_ours(scenario, seed) for seed in range(options.draws)]
                for name, scenario in scenarios.items()
            }
        )


if __name__ == "__main__":
    main()
