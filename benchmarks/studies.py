"""The adjusted effect on studies that are not one coin toss, on clean experiments, and on LaLonde's survey controls.

python -m benchmarks.studies [studies|clean|lalonde] [DRAWS] [NAME ...]

No uplift model is fitted, since the effect does not depend on one.
"""

import runpy
import sys
import warnings

import numpy as np
import pandas as pd

import winnable as wn
from benchmarks.harness import SHARED, print_table
from winnable.workflows.fit.evidence import measure_effects
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.study import check_design, fit_study_nuisances, read_study

FIRST_SEED = 5_000


def effect_in(table, **roles):
    """The headline of `analyze`, or None where it stops."""
    try:
        study = check_design(read_study(table, Roles("t", **roles)), 0, 1)
        return measure_effects(study, fit_study_nuisances(study, 0, 1), 0, 1)[0].estimate
    except wn.InputError:
        return None


def studies(draws, names):
    rows = []
    for name, study in runpy.run_path(str(SHARED / "yardstick" / "studies.py"))["STUDIES"].items():
        calls = {"unaware": study.unaware} | (
            {} if study.informed in (None, study.unaware) else {"informed": study.informed}
        )
        for call, roles in calls.items() if not names or name in names else ():
            tables = (study.draw(np.random.default_rng(FIRST_SEED + draw)) for draw in range(draws))
            given = [effect for table in tables if (effect := effect_in(table, **roles)) is not None]
            errors = [(one.value - study.effect) / one.standard_error for one in given]
            rows.append(
                {
                    "study": name,
                    "call": call,
                    "stopped": draws - len(given),
                    "covered": f"{sum(one.lower <= study.effect <= one.upper for one in given)} of {len(given)}",
                    "bias, in standard errors": float(np.mean(errors)) if given else "",
                    "spread, in standard errors": float(np.std(errors)) if given else "",
                    "median width": float(np.median([one.upper - one.lower for one in given])) if given else "",
                    "widest allowed": study.widest,
                }
            )
            print(rows[-1], file=sys.stderr, flush=True)
    print_table(f"Studies, {draws} draws each", rows)


def clean_experiment(rng, rows, columns, share, outcome):
    X = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    signal, arm = X.to_numpy() @ (0.7 ** np.arange(columns)), (rng.random(rows) < share) * 1
    y = {
        "linear": 2 * signal + 0.5 * arm + rng.normal(size=rows),
        "noise": 0.5 * arm + rng.normal(size=rows),
        "yes or no": (rng.random(rows) < 1 / (1 + np.exp(1 - signal))) * 1,
        "skewed": np.exp(0.5 * signal + rng.normal(size=rows)) + 0.5 * arm,
    }[outcome]
    return X.assign(store=rng.integers(rows // 8, size=rows), t=arm, y=y), 0.5 * (outcome != "yes or no")


def clean(draws):
    import statsmodels.api as sm

    table = []
    for design in [
        (100, 3, 0.5, "linear"),
        (100, 5, 0.5, "noise"),
        (400, 10, 0.25, "linear"),
        (400, 5, 0.5, "yes or no"),
        (1_000, 5, 0.2, "skewed"),
    ]:
        effects, widths = [], []
        for draw in range(draws):
            rows, truth = clean_experiment(np.random.default_rng(FIRST_SEED + draw), *design)
            if (effect := effect_in(rows, outcome="y")) is not None:
                X = rows.drop(columns=["t", "y"]).pipe(lambda X: X - X.mean())
                terms = np.column_stack([np.ones(len(X)), rows["t"], X, X.mul(rows["t"], axis=0)])
                lower, upper = sm.OLS(rows["y"].to_numpy(), terms).fit(cov_type="HC2", use_t=True).conf_int()[1]
                effects.append(effect.lower <= truth <= effect.upper)
                widths.append((effect.upper - effect.lower, upper - lower))
        ours, theirs = np.mean(widths, axis=0)
        table.append(
            dict(zip(("rows", "columns", "treated", "outcome"), design, strict=True))
            | {"stopped": draws - len(effects), "covered": np.mean(effects), "width over statsmodels'": ours / theirs}
        )
        print(table[-1], file=sys.stderr, flush=True)
    print_table(f"Clean experiments, {draws} draws each", table)


def lalonde():
    from causaldata import cps_mixtape, nsw_mixtape

    trainees = nsw_mixtape.load_pandas().data.query("treat == 1")
    table = pd.concat([trainees, cps_mixtape.load_pandas().data]).drop(columns="data_id").rename(columns={"treat": "t"})
    effect = effect_in(table, outcome="re78", assignment="observational", population="treated")
    row = {"effect": effect.value, "lower": effect.lower, "upper": effect.upper, "the experiment's answer": 1_794}
    print_table("LaLonde's trainees against the survey's controls", [row])


if __name__ == "__main__":
    warnings.simplefilter("ignore", wn.WinnableWarning)
    part, draws = sys.argv[1:2], int(sys.argv[2]) if len(sys.argv) > 2 else 200
    if part in ([], ["studies"]):
        studies(draws, sys.argv[3:])
    if part in ([], ["clean"]):
        clean(draws)
    if part in ([], ["lalonde"]):
        lalonde()
