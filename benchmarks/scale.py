"""The real commands on simulated files of Criteo's shape: 12 features, 85% treated, a rare binary outcome.

python -m benchmarks.scale [forest] [auto] [score] [interrupt] [compile] [wide]

With no name, every part runs. The files take 1.5 GB of the temporary folder.
"""

import json
import os
import signal
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from benchmarks.harness import THREADS, extra_bytes, print_table

SMALL, LARGE, FEATURES, BATCH = 1_400_000, 14_000_000, 12, 200_000
WIDE_SHAPE = (150_000, 220)
INTERRUPT_AFTER_SECONDS = 40
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


@cache
def campaign(folder, rows):
    path, rng = folder / f"{rows}.parquet", np.random.default_rng(0)
    names = [*(f"f{index}" for index in range(FEATURES)), "treatment", "visit"]
    schema = pa.schema([(name, pa.float64() if name.startswith("f") else pa.int64()) for name in names])
    with pq.ParquetWriter(path, schema, use_dictionary=names[-2:]) as writer:
        for _ in range(rows // BATCH):
            x, treated = rng.normal(size=(FEATURES, BATCH)), rng.random(BATCH) < 0.85
            uplift = 0.02 * (x[3] > 0.3) + 0.005 * (1 + np.tanh(x[4]))
            visit = rng.random(BATCH) < expit(-3.2 + 0.7 * x[0] - 0.4 * x[1] * x[2]) + treated * uplift
            writer.write_table(pa.table([*x, treated.astype(int), visit.astype(int)], schema=schema))
    return path


def start(*arguments, **environment):
    command = [sys.executable, "-m", "winnable", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment)


def measure(*arguments, **environment):
    began, process = time.perf_counter(), start(*arguments, **environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"winnable {arguments[0]} ended with status {process.returncode}.")
    return {
        "seconds": time.perf_counter() - began,
        "CPU seconds": usage.ru_utime + usage.ru_stime,
        "peak, GiB": usage.ru_maxrss * MAXRSS_BYTES / 2**30,
    }


def fit_command(folder, rows, model):
    roles = "--treatment", "treatment", "--outcome", "visit"
    return (
        "fit",
        campaign(folder, rows),
        *roles,
        "--model",
        model,
        "--jobs",
        THREADS,
        "--out",
        results(folder, rows, model),
    )


def results(folder, rows, model):
    return folder / f"{model}-{rows}"


@cache
def fit(folder, rows, model):
    compile_kernels(folder)
    figures, out = measure(*fit_command(folder, rows, model)), results(folder, rows, model)
    used = json.loads((out / "summary.json").read_text())["rows"]
    return {"rows used": used, **figures, "report, kB": (out / "report.html").stat().st_size // 1000}


@cache
def compile_kernels(folder):
    measure(*fit_command(folder, BATCH, "forest"))


def with_ratio(rows, column):
    return [row | {f"{column}, times the first": row[column] / rows[0][column]} for row in rows]


def forest(folder):
    rows = [fit(folder, size, "forest") for size in (SMALL, LARGE)]
    print_table("winnable fit --model forest, report included", with_ratio(rows, "seconds"))


def auto(folder):
    measure("demo", "--out", folder / "demo")
    print_table("winnable fit with the default model", [fit(folder, LARGE, "auto")])


def score(folder):
    fit(folder, SMALL, "forest")
    model, out = results(folder, SMALL, "forest") / "model.winnable", folder / "scores.parquet"
    rows = [{"rows": size, **measure("score", model, campaign(folder, size), "--out", out)} for size in (SMALL, LARGE)]
    out.unlink()
    print_table("winnable score", with_ratio(rows, "peak, GiB"))


def interrupt(folder):
    compile_kernels(folder)
    process = start(*fit_command(folder, LARGE, "forest"))
    time.sleep(INTERRUPT_AFTER_SECONDS)
    process.send_signal(signal.SIGINT)
    sent = time.perf_counter()
    row = {"rows": LARGE, "sent after, s": INTERRUPT_AFTER_SECONDS, "status": process.wait()}
    print_table("Ctrl-C during a fit", [row | {"seconds to stop": time.perf_counter() - sent}])


def first_run(folder):
    command, empty_cache = ("demo", "--out", folder / "demo"), str(folder / "kernels")
    rows = [{"run": run, **measure(*command, NUMBA_CACHE_DIR=empty_cache)} for run in ("first", "second")]
    print_table("winnable demo, with and without compiling", rows)


def wide(_folder):
    import winnable as wn

    rng, rows = np.random.default_rng(0), []
    X, arm = rng.standard_normal(WIDE_SHAPE, dtype=np.float32), rng.integers(2, size=WIDE_SHAPE[0])
    y = (rng.random(len(X)) < 0.2 + 0.1 * arm * (X[:, 0] > 0)).astype(int)
    for model in (wn.UpliftTree(), wn.UpliftForest(), wn.UpliftBoosting(), wn.AutoUplift()):
        model.set_params(random_state=0).fit(X[:1_000, :3], y[:1_000], treatment=arm[:1_000])
        row = {"model": type(model).__name__}
        for threads in (1, 8):
            if "n_jobs" in model.get_params():
                model.set_params(n_jobs=threads)
            row[f"n_jobs={threads}"] = extra_bytes(lambda model=model: model.fit(X, y, treatment=arm)) / X.nbytes
        rows.append(row)
    print_table("Extra memory over the input's size, on {:,} x {} float32".format(*WIDE_SHAPE), rows)


# A child's peak memory starts from its parent's, so the one part that works in this process comes last.
PARTS = {"forest": forest, "auto": auto, "score": score, "interrupt": interrupt, "compile": first_run, "wide": wide}


def main():
    if unknown := set(sys.argv[1:]) - set(PARTS):
        raise SystemExit(f"No part is called {', '.join(sorted(unknown))}. The parts are {', '.join(PARTS)}.")
    with TemporaryDirectory() as folder:
        for name, part in PARTS.items():
            if name in (sys.argv[1:] or PARTS):
                part(Path(folder))


if __name__ == "__main__":
    main()
