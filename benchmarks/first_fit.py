"""The first `winnable fit` after installing, which compiles its kernels, beside that of another checkout.

python -m benchmarks.first_fit [OTHER_SRC]

OTHER_SRC is the `src` folder of the release to compare with. Each checkout is copied and byte-compiled, as an
installer would do, and then run twice with a cache of its own.
"""

import compileall
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import winnable as wn
from benchmarks.harness import print_table, timed

ROWS = 5_000
COMMAND = "import sys; from winnable.cli.main import main; sys.exit(main())"


def install(source, folder):
    shutil.copytree(source / "winnable", folder / "winnable", ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(folder, quiet=1)


def fit(folder, table, run):
    """Wall seconds and CPU seconds."""
    roles = ["--treatment", "group", "--control", "No offer", "--outcome", "bought"]
    command = [sys.executable, "-c", COMMAND, "fit", table, *roles, "--out", folder / run]
    settings = os.environ | {"PYTHONPATH": str(folder), "NUMBA_CACHE_DIR": str(folder / "kernels")}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds, _ = timed(lambda: subprocess.run(command, env=settings, check=True, capture_output=True))
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main():
    sources = {"this checkout": Path(wn.__file__).parent.parent}
    if sys.argv[1:]:
        sources["the other"] = Path(sys.argv[1])
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        wn.simulate_campaign(ROWS, random_state=0).to_csv(table := Path(scratch, "campaign.csv"), index=False)
        for name, source in sources.items():
            install(source, folder := Path(scratch, name))
            rows.append({"code": name})
            for run in ("first", "second"):
                rows[-1][f"{run} run, s"], rows[-1][f"{run} run, CPU s"] = fit(folder, table, run)
    for row in rows:
        row["first run, over the last row's"] = row["first run, s"] / rows[-1]["first run, s"]
    print_table(f"The first winnable fit, on {ROWS:,} rows", rows)


if __name__ == "__main__":
    main()
