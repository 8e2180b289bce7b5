"""How long one row takes to score in Python, and how long `winnable score` takes to start.

    python -m benchmarks.scoring [SRC]

SRC is the `src` folder of another version, whose route through a data frame is then the yardstick for one row.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import winnable as wn
from benchmarks.harness import print_table, real_table

ROWS, CALLS, ROUNDS = 8_000, 20, 7
UPLIFT_MODELS = ["AutoUplift", "UpliftForest", "UpliftBoosting", "UpliftTree", "UpliftSVM", "XLearner", "DRLearner"]
LIBRARIES = "import pandas, sklearn, numba, duckdb"


def campaign():
    """Hillstrom's experiment: eight features, of which three are text, and two treatments."""
    return real_table("hillstrom").drop(columns=["conversion", "spend"])[:ROWS]


def fitted_models(table):
    for name in UPLIFT_MODELS:
        yield getattr(wn, name)(control="No E-Mail", random_state=0).fit(table, "visit", treatment="segment")
    direct, indirect = ["mens", "womens", "zip_code"], ["recency", "channel"]
    yield wn.WalletModel(direct, {"history": indirect}, average_share=0.2).fit(table)
    yield wn.LatentTargetModel(direct, [wn.View("history", indirect)]).fit(table)
    yield wn.AttainableSpend(direct, "history").fit(table)


def microseconds(model, rows):
    """CPU time a call, in the best of several rounds."""
    rounds = []
    for _ in range(ROUNDS):
        start = time.process_time()
        for _ in range(CALLS):
            model.predict(rows)
        rounds.append(time.process_time() - start)
    return 1e6 * min(rounds) / CALLS


def time_one_row(routes):
    """The frame is made beforehand, so its time leaves out what making it costs."""
    table = campaign()
    row = {"frame": table[:1].copy(), "dicts": table[:1].to_dict("records")}
    return {type(one).__name__: [microseconds(one, row[route]) for route in routes] for one in fitted_models(table)}


def compare_one_row(other_source):
    own = other = time_one_row(["frame", "dicts"])
    if other_source:
        script = (
            "import json, warnings; from benchmarks.scoring import time_one_row; warnings.simplefilter('ignore'); "
            "print(json.dumps(time_one_row(['frame'])))"
        )
        environment = os.environ | {"PYTHONPATH": other_source}
        other = json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment))
    rows = [
        {"model": name, "a dict": dicts, "a frame": frame, "yardstick": other[name][0], "ratio": other[name][0] / dicts}
        for name, (frame, dicts) in own.items()
    ]
    print_table("One row, in microseconds", rows)


def run_python(*arguments):
    """Wall and CPU seconds. Compiled modules are kept, as they are in an installed package."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, env=environment)
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def compare_start():
    with tempfile.TemporaryDirectory() as scratch:
        folder, table = Path(scratch), campaign()
        table[:1000].to_csv(folder / "new.csv", index=False)
        roles = {"treatment": "segment", "control": "No E-Mail", "outcome": "visit"}
        wn.analyze(table, **roles).model.save(folder / "model.winnable")
        score = ["-m", "winnable", "score", folder / "model.winnable", folder / "new.csv", "--out", folder / "out.csv"]
        run_python(*score)
        times = np.median([[run_python("-c", LIBRARIES), run_python(*score)] for _ in range(ROUNDS)], axis=0)
    rows = [
        {"clock": clock, "imports, s": imports, "score, s": scoring, "ratio": scoring / imports}
        for clock, (imports, scoring) in zip(("wall", "CPU"), times.T.tolist(), strict=True)
    ]
    print_table(f"`score` on 1,000 rows with the default model, over `{LIBRARIES}`", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", wn.WinnableWarning)
    compare_one_row(sys.argv[1] if sys.argv[1:] else None)
    compare_start()
