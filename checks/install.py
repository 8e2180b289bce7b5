"""Install winnable as a stranger would, in a clean environment outside the checkout, and use it there.

    python -m checks.install wheel       a wheel built here: the demo, and real jobs if ../shared has the data
    python -m checks.install git         the same, from `pip install git+file://...` of the last commit
    python -m checks.install oldest      every module and both quick starts, on the oldest declared dependencies
    python -m checks.install newest      the same on the newest

The install is then made read-only, and used with no compiler on PATH and, where possible, by a user other than root.
This needs uv, on PATH or beside this interpreter, and a POSIX system.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data"
EXTRAS = ("dask", "databases", "datasets", "skops")
NOBODY = 65534
HILLSTROM = "fit hillstrom.csv.gz --treatment segment --control 'No E-Mail' --outcome visit --ignore conversion,spend"
WALLET = "wallet wallet_cex_food.csv.gz --direct x_log_FINCBTAX,x_FAM_SIZE,x_REGION --spend s_total --average-share 0.2"
IMPORT_EVERY_MODULE = """
import importlib, pkgutil, winnable
for module in pkgutil.walk_packages(winnable.__path__, "winnable."):
    if module.name != "winnable.__main__":
        importlib.import_module(module.name)
"""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise SystemExit(f"Failed: {fault}")


def uv(*arguments: object) -> None:
    program = shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent)
    require(program, "uv is missing. Add it with `pip install uv`")
    # Files that were linked to uv's cache would take it along when they are made read-only.
    subprocess.run([program, "--quiet", *map(str, arguments)], check=True, env=os.environ | {"UV_LINK_MODE": "copy"})


def build_wheel(folder: Path) -> Path:
    """Built from the source distribution, so that both must be whole."""
    uv("build", "--out-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    package = ROOT / "src" / "winnable"
    needed = [package / "py.typed", *package.rglob("*.py"), *package.glob("report/templates/**/*.*")]
    expected = {path.relative_to(package.parent).as_posix() for path in needed}
    require(wheel.name.endswith("-py3-none-any.whl"), f"{wheel.name} is not pure Python")
    require(held == expected, f"the wheel lacks {sorted(expected - held)} and has {sorted(held - expected)} to spare")
    return wheel


def install(mode: str, python: str, folder: Path) -> Path:
    """The new environment. Dependencies must come as wheels, since a user may have no compiler."""
    environment = folder / "environment"
    uv("venv", "--no-project", "--python", python, *["--seed"] * (mode == "git"), environment)
    if mode == "git":
        pip = [environment / "bin" / "pip", "install", "--quiet", "--no-compile", "--only-binary", ":all:"]
        subprocess.run([*pip, f"git+{ROOT.as_uri()}"], check=True)
        return environment
    wanted: list[object] = [build_wheel(folder / "dist")]
    if mode != "wheel":
        resolution = "lowest-direct" if mode == "oldest" else "highest"
        wanted += ["--resolution", resolution, "-r", ROOT / "pyproject.toml", *(f"--extra={name}" for name in EXTRAS)]
    uv("pip", "install", "--python", environment, "--only-binary", ":all:", *wanted)
    return environment


class Stranger:
    """Works in an empty home, with nothing on PATH but a read-only environment."""

    def __init__(self, environment: Path, home: Path) -> None:
        subprocess.run(["chmod", "-R", "a+rX,a-w", environment], check=True)
        home.mkdir()
        home.chmod(0o777)
        self.home, self._bin = home, environment / "bin"
        self._account = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        try:
            self.python("")
        except PermissionError:
            print("Only root may run this Python, and root can write to a read-only install. Try another --python.")
            self._account = {}

    def shell(self, script: str) -> None:
        print(f"$ {script.strip()}", flush=True)
        self._run("/bin/sh", "-ec", script)

    def python(self, program: str) -> None:
        self._run(self._bin / "python", "-c", program)

    def _run(self, *command: str | Path) -> None:
        variables = {
            "HOME": str(self.home),
            "PATH": str(self._bin),
            "MPLBACKEND": "Agg",
            "OMP_NUM_THREADS": "1",
            "PYTHONPYCACHEPREFIX": str(self.home / "bytecode"),
        }
        status = subprocess.run(command, cwd=self.home, env=variables, **self._account).returncode
        require(status == 0, f"exit status {status}")

    def summary(self, folder: str) -> dict:
        for name in ("model.winnable", "report.html"):
            require((self.home / folder / name).is_file(), f"{folder}/{name} was not written")
        return json.loads((self.home / folder / "summary.json").read_text("utf-8"))


def run_jobs(stranger: Stranger) -> None:
    stranger.shell("winnable demo --out demo")
    require(stranger.summary("demo")["arms"]["Offer"]["beats_random"], "the demo's targeting does not beat random")
    if not DATA.is_dir():
        require(not os.environ.get("CI"), "../shared, with the real data, is not here, and CI skips nothing")
        print("Skipped the Hillstrom job and the wallet job: ../shared, with the real data, is not here.")
        return
    for job, out in ((HILLSTROM, "hillstrom"), (WALLET, "wallets")):
        Path(shutil.copy(DATA / job.split()[1], stranger.home)).chmod(0o644)
        stranger.shell(f"winnable {job} --out {out}")
    effects = {
        arm: round(found["unadjusted_effect"], 4) for arm, found in stranger.summary("hillstrom")["arms"].items()
    }
    require(effects == {"Mens E-Mail": 0.0766, "Womens E-Mail": 0.0452}, f"Hillstrom's effects are {effects}")
    require(stranger.summary("wallets")["rows"] == 8_674, "the wallet job lost rows")


def run_quick_starts(stranger: Stranger) -> None:
    stranger.python(IMPORT_EVERY_MODULE)
    for script in examples("start-command-line.md", "sh"):
        stranger.shell(script)
    stranger.python("\n".join(examples("start-python.md", "python")))


def examples(page: str, language: str) -> list[str]:
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text("utf-8"), re.S | re.M)
    require(found, f"{page} has no {language} examples")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["wheel", "git", "oldest", "newest"])
    parser.add_argument("--python", default=sys.executable, help="the interpreter to install for; by default this one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="winnable-install-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        stranger = Stranger(install(options.mode, options.python, folder), folder / "home")
        (run_jobs if options.mode in ("wheel", "git") else run_quick_starts)(stranger)
    print(f"The {options.mode} install works.")


if __name__ == "__main__":
    main()
