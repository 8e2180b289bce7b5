"""Two worker processes against one machine: error, the client's memory, and bytes and rounds."""

import math
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scipy.special import expit
from winnable.cluster.growing import ROUND_BYTES
from winnable.cluster.parts import counting_traffic

import winnable as wn
from benchmarks.harness import extra_bytes, print_table, rmse, timed

FEATURES = [f"x{index}" for index in range(12)]
PARTITIONS = 2
SIZES = (200_000, 1_000_000)
BILLION, WORKERS = 10**9, 100
MODELS = {"forest": wn.UpliftForest, "boosting": wn.UpliftBoosting, "default": wn.AutoUplift}


def simulate(seed, rows):
    """85% treated, with a smooth effect, a step and an interaction, and two views of spend."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, len(FEATURES))).astype(np.float32), columns=FEATURES)
    x = table.to_numpy(dtype=float).T
    untreated = -1 + 0.7 * x[0] + 0.4 * x[1] * x[2]
    treated = untreated + 0.3 * np.tanh(x[3]) + 0.4 * (x[4] > 0.5) + 0.3 * (x[0] > 0) * x[5]
    arm = (rng.random(rows) < 0.85).astype(int)
    wallet = 5 + 0.5 * x[0] + 0.3 * x[1] + 0.4 * rng.normal(size=rows)
    return table.assign(
        arm=arm,
        y=(rng.random(rows) < expit(np.where(arm, treated, untreated))).astype(int),
        truth=expit(treated) - expit(untreated),
        goods=np.exp(wallet - 2 + 0.3 * x[2] + 0.5 * rng.normal(size=rows)),
        services=np.exp(wallet - 3 + 0.2 * x[3] + 0.6 * rng.normal(size=rows)),
    )


def on_workers(rows):
    """Each partition is made on a worker, so the client never holds a row."""
    return dd.from_map(simulate, range(PARTITIONS), args=[rows // PARTITIONS], meta=simulate(0, 0))


def fit(name, table):
    if name == "wallet":
        return wn.WalletModel(FEATURES[:2], {"goods": ["x2"], "services": ["x3"]}, average_share=0.2).fit(table)
    return MODELS[name](random_state=0).fit(table[[*FEATURES, "arm", "y"]], "y", treatment="arm")


def measure(name, rows):
    """Tracing memory slows the scheduler, which shares this process, so the fit is timed on its own."""
    with counting_traffic() as traffic:
        seconds, model = timed(lambda: fit(name, on_workers(rows)))
    return model, seconds, extra_bytes(lambda: fit(name, on_workers(rows))), traffic


def compare(name, model, rows):
    table = on_workers(rows).compute()
    seconds, alone = timed(lambda: fit(name, table))
    if name == "wallet":
        return f"coefficients differ by {np.abs(model.direct_coef_ - alone.direct_coef_).max():.0e}", seconds
    new = simulate(PARTITIONS, 50_000)
    errors = [rmse(each.predict(new), new["truth"]) for each in (model, alone)]
    return f"error {errors[0]:.4f} against {errors[1]:.4f}: {errors[0] / errors[1]:.2f}", seconds


def extrapolate(name, traffic, rows):
    """A forest's leaves grow as rows^0.4. The other models' sums do not grow with rows."""
    sent = traffic.bytes_added / PARTITIONS * ((BILLION / rows) ** 0.4 if name == "forest" else 1)
    rounds = traffic.rounds + (math.ceil(sent / ROUND_BYTES) if name == "forest" else 0)
    return {"model": name, "rounds": rounds, "MB from each worker": sent / 1e6, "GB in all": sent * WORKERS / 1e9}


def main(names=(*MODELS, "wallet"), sizes=SIZES):
    warnings.simplefilter("ignore", wn.WinnableWarning)
    results, calculated = [], []
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    for name in names:
        fit(name, on_workers(4_000))  # compiles, for the workers too
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        fit("wallet", on_workers(4_000))
        for name in names:
            for rows in sizes:
                model, seconds, peak, traffic = measure(name, rows)
                agreement, seconds_alone = compare(name, model, rows)
                results.append(
                    {
                        "model": name,
                        "rows": rows,
                        "against one machine": agreement,
                        "seconds": seconds,
                        "seconds alone": seconds_alone,
                        "client and scheduler MB": peak / 1e6,
                        "rounds": traffic.rounds,
                        "MB from each partition": traffic.bytes_added / PARTITIONS / 1e6,
                    }
                )
            calculated.append(extrapolate(name, traffic, sizes[-1]))
    print_table("Two worker processes, 12 features", results)
    print_table("A calculation, not a measurement: a billion rows in 100 partitions on 100 workers", calculated)


if __name__ == "__main__":
    main()
