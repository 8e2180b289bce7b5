"""Two one-thread Dask workers against two local threads: time, a worker's memory, bytes moved, and error.

python -m benchmarks.cluster [--rows N ...] [--models forest boosting default]
"""

import argparse
import threading
import warnings
from contextlib import contextmanager

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster, wait
from scipy.special import expit

import winnable as wn
from benchmarks.harness import THREADS, print_table, rmse, timed

FEATURES = [f"x{index}" for index in range(12)]
SIZES = (1_000_000, 4_000_000)
MODELS = {"forest": wn.UpliftForest, "boosting": wn.UpliftBoosting, "default": wn.AutoUplift}
# Rows are made this many at a time, so that making a partition takes little more memory than holding it.
_BATCH = 50_000


def simulate(seed, rows):
    """85% treated, with a smooth effect, a step and an interaction. Returns the table and the true uplift."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, len(FEATURES))).astype(np.float32), columns=FEATURES)
    x = table.to_numpy(dtype=float).T
    untreated = -1 + 0.7 * x[0] + 0.4 * x[1] * x[2]
    treated = untreated + 0.3 * np.tanh(x[3]) + 0.4 * (x[4] > 0.5) + 0.3 * (x[0] > 0) * x[5]
    arm = (rng.random(rows) < 0.85).astype(int)
    y = (rng.random(rows) < expit(np.where(arm, treated, untreated))).astype(int)
    return table.assign(arm=arm, y=y), expit(treated) - expit(untreated)


def partition(index, rows):
    sizes = np.diff([*range(0, rows, _BATCH), rows])
    return pd.concat([simulate([index, batch], size)[0] for batch, size in enumerate(sizes)], ignore_index=True)


def on_workers(rows, partitions):
    table = dd.from_map(partition, range(partitions), args=[rows // partitions], meta=simulate(0, 0)[0]).persist()
    wait(table)
    return table


def fit(name, table):
    return MODELS[name](random_state=0, n_jobs=THREADS).fit(table, "y", treatment="arm")


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


@contextmanager
def peak_memory(processes):
    """Yields each process's largest resident size so far, in bytes."""
    peaks, done = np.zeros(len(processes)), threading.Event()

    def watch():
        while not done.wait(0.05):
            np.maximum(peaks, [process.memory_info().rss for process in processes], out=peaks)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peaks
    finally:
        done.set()


def bytes_sent():
    """By the whole machine, since Dask does not count what workers send each other outside its tasks."""
    return psutil.net_io_counters().bytes_sent


def compare(client, name, rows, partitions):
    """Both fits start from rows in memory. A worker's memory counts its rows, above an idle worker's."""
    here = psutil.Process()
    workers = [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()]
    table = on_workers(rows, partitions)
    cpu, sent = cpu_seconds([here, *workers]), bytes_sent()
    with peak_memory(workers) as peaks:
        seconds, model = timed(lambda: fit(name, table))
    cpu, sent = cpu_seconds([here, *workers]) - cpu, bytes_sent() - sent
    table = table.compute()
    cpu_alone = cpu_seconds([here])
    seconds_alone, alone = timed(lambda: fit(name, table))
    cpu_alone = cpu_seconds([here]) - cpu_alone
    new, truth = simulate(1_000, 50_000)
    return peaks, {
        "model": name,
        "rows": rows,
        "seconds": seconds,
        "seconds alone": seconds_alone,
        "time ratio": seconds / seconds_alone,
        "CPU seconds": cpu,
        "CPU seconds alone": cpu_alone,
        "error ratio": rmse(model.predict(new), truth) / rmse(alone.predict(new), truth),
        "MB sent": sent / 1e6,
        "MB of rows a worker": table.memory_usage(index=False).sum() / len(workers) / 1e6,
    }


def main(names=("forest", "boosting"), sizes=SIZES, partitions=THREADS):
    warnings.simplefilter("ignore", wn.WinnableWarning)
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    small, results = partition(0, 4_000), []
    with LocalCluster(n_workers=THREADS, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        for name in names:
            # These compile the kernels, and load them on every worker.
            fit(name, small)
            client.run(fit, name, small)
            fit(name, dd.from_pandas(small, npartitions=partitions))
        idle = np.array(list(client.run(lambda: psutil.Process().memory_info().rss).values()))
        for rows in sizes:
            for name in names:
                peaks, result = compare(client, name, rows, partitions)
                memory = (peaks - idle).max() / 1e6
                results.append(result | {"peak MB": memory, "memory ratio": memory / result["MB of rows a worker"]})
    print_table(f"Two workers with {partitions} partitions, against two threads; 12 features", results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", nargs="+", type=int, default=SIZES)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=("forest", "boosting"))
    parser.add_argument("--partitions", type=int, default=THREADS)
    arguments = parser.parse_args()
    main(arguments.models, arguments.rows, arguments.partitions)
