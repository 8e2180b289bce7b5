"""The time to fit the default model on tables of many kinds, beside that of another checkout.

python -m benchmarks.fit_cost OTHER_SRC
"""

import json
import os
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import winnable as wn
from benchmarks.drawn import drawn
from benchmarks.harness import THREADS, print_table, real_experiment, timed

# One of each size from 300 to 300,000 rows, with every kind of outcome among them.
DRAWN = (0, 5, 10, 1, 12, 9, 6, 25)


def experiments():
    for name, scenario in map(drawn, DRAWN):
        rows, _ = scenario.draw(0)
        yield name.partition(": ")[2], rows.drop(columns=["arm", "y", "truth"]), rows["y"], rows["arm"], 0
    table, roles = real_experiment("hillstrom")
    for outcome in ("visit", "spend"):
        yield (
            f"Hillstrom, {outcome}",
            table[roles["features"]],
            table[outcome],
            table[roles["treatment"]],
            roles["control"],
        )


def seconds_of_each():
    warnings.simplefilter("ignore")
    seconds = {}
    for name, X, y, arm, control in experiments():
        model = wn.AutoUplift(control=control, random_state=0, n_jobs=THREADS)
        model.fit(X[:2_000], y[:2_000], treatment=arm[:2_000])
        seconds[name], _ = timed(partial(model.fit, X, y, treatment=arm))
    return seconds


def measured_with(source):
    command, settings = [sys.executable, "-m", "benchmarks.fit_cost"], os.environ | {"PYTHONPATH": str(source)}
    return json.loads(subprocess.run(command, env=settings, check=True, capture_output=True).stdout)


if __name__ == "__main__":
    if sys.argv[1:]:
        ours, theirs = map(measured_with, (Path(wn.__file__).parent.parent, sys.argv[1]))
        rows = [
            {"table": name, "seconds": own, "the other's": theirs[name], "ratio": own / theirs[name]}
            for name, own in ours.items()
        ]
        print_table(f"AutoUplift.fit, on {THREADS} threads", rows)
    else:
        print(json.dumps(seconds_of_each()))
