"""Record what every estimator and command gives on small inputs, and compare two recordings bit for bit.

A change that should alter no result is checked by recording before it and after it, on one machine. Only the public
API is used, so PYTHONPATH may point at any checkout's `src`. Run from the repository's root:

    python -m checks.outputs record before.json [PART ...]
    python -m checks.outputs compare before.json after.json
"""

import argparse
import contextlib
import difflib
import hashlib
import io
import json
import sys
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import winnable as wn
from winnable.cli.main import main as command_line

FEATURES = ["age", "score", "plan", "joined"]
# The outcome and the other arguments of `fit`.
STUDIES: dict[str, tuple[str, dict[str, str]]] = {
    "binary": ("bought", {"treatment": "arm"}),
    "amount": ("spend", {"treatment": "arm", "sample_weight": "weight", "unit": "shop"}),
    "three arms": ("change", {"treatment": "offer"}),
    "propensity": ("bought", {"treatment": "chosen", "propensity": "propensity"}),
    "classes": ("choice", {"treatment": "offer"}),
}
USUAL_STUDIES = ("binary", "amount", "three arms", "propensity")
CRITERIA = ("kl", "euclidean", "chi2", "ddp", "significance", "variance")
DIALECTS = ("duckdb", "postgres", "sqlite")
MEMBERS = ("describe", "rules", "nodes", "coefficients", "candidates_", "feature_importances_", "shares_")
PREDICTIONS = ("predict", "predict_interval", "predict_outcomes", "predict_class_uplift", "predict_effect")
LINES_OF_DIFFERENCE = 8


def customers(n_rows: int = 1_500) -> pd.DataFrame:
    """Every kind of column, outcome and role. Made here, so that a change to a simulator changes no recording."""
    rng = np.random.default_rng(0)
    age, score, plan = rng.integers(18, 80, n_rows), rng.normal(size=n_rows), rng.choice(list("abcde"), n_rows)
    shop = rng.integers(n_rows // 4, size=n_rows)
    arm, offer = rng.integers(2, size=n_rows)[shop], rng.integers(3, size=n_rows)
    effect, size = np.where(plan == "a", -0.2, 0.4 * (age < 45)), rng.normal(size=n_rows)
    log_wallet = 5 + size + 0.3 * rng.normal(size=n_rows)
    columns = {
        "age": age,
        "score": np.where(rng.random(n_rows) < 0.1, np.nan, score),
        "plan": np.where(rng.random(n_rows) < 0.05, None, plan),
        "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n_rows), unit="D"),
        "arm": arm,
        "offer": offer,
        "shop": shop,
        "weight": rng.uniform(0.5, 2, n_rows),
        "propensity": 0.5 + 0.1 * np.tanh(score),
        "bought": (rng.random(n_rows) < 0.3 + 0.05 * np.tanh(score) + arm * effect).astype(int),
        "spend": rng.lognormal(2 + 0.3 * score + 2 * arm * effect),
        "change": score + 2 * offer * effect + rng.standard_t(3, n_rows),
        "choice": np.where(rng.random(n_rows) < 0.3 + (offer > 0) * effect, "x", rng.choice(["y", "z"], n_rows)),
        "size": size,
        "hardware": np.exp(log_wallet - 2 + 0.01 * age + 0.3 * rng.normal(size=n_rows)),
        "software": np.exp(log_wallet - 3 + 0.2 * score + 0.3 * rng.normal(size=n_rows)),
        "chosen": (rng.random(n_rows) < 0.5 + 0.1 * np.tanh(score)).astype(int),
    }
    return pd.DataFrame(columns)


TABLE = customers()


def as_text(value: Any) -> str:
    """Exact: Python writes a float with the digits that read back as the same bits."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return "\n".join(map(repr, pd.DataFrame(value).reset_index().to_dict("records")))
    if isinstance(value, np.ndarray):
        return "\n".join([f"{value.dtype} {value.shape}", *map(repr, np.atleast_1d(value).tolist())])
    if isinstance(value, tuple):
        return "\n".join(map(as_text, value))
    if hasattr(value, "get_params"):
        return type(value).__name__
    return f"{value}\n{as_text(value.to_frame())}" if hasattr(value, "to_frame") else str(value)


class Recording(dict[str, str]):
    def add(self, name: str, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Record a call's result or its refusal, and its warnings. Returns the result, or None if it was refused."""
        result = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", wn.WinnableWarning)
            try:
                text = as_text(result := function(*arguments, **keywords))
            except wn.InputError as error:
                text = f"{type(error).__name__}: {error}"
        self[name] = "\n".join([text, *(str(one.message) for one in caught if one.category is wn.WinnableWarning)])
        return result

    def add_model(self, name: str, model: Any, studies: tuple[str, ...] = ("binary",)) -> None:
        rows = TABLE[FEATURES].head(60)
        for study in studies:
            title, (outcome, roles) = f"{name}, {study}", STUDIES[study]
            model.set_params(control=0, positive="x" if study == "classes" else None, random_state=0, n_jobs=1)
            if self.add(title, model.fit, TABLE[[*FEATURES, *roles.values()]], TABLE[outcome], **roles) is None:
                continue
            for member in (*MEMBERS, *PREDICTIONS):
                if (found := getattr(model, member, None)) is not None:
                    call = found if callable(found) else found.copy
                    self.add(f"{title}: {member}", call, *[rows] * (member in PREDICTIONS))
            if getattr(model, "estimator", None) is None:
                self.add(f"{title}: file", saved, model)
            for dialect in DIALECTS if study == "binary" else DIALECTS[:1]:
                self.add(f"{title}: {dialect}", wn.to_sql, model, dialect=dialect, table="customers")


def saved(model: Any) -> str:
    model.save("model.winnable")
    return file_text(Path("model.winnable"))


def file_text(path: Path) -> str:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return "\n".join(f"{name} {hashlib.sha256(archive.read(name)).hexdigest()}" for name in archive.namelist())
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.suffix == ".png" else path.read_text("utf-8")


def tree(recording: Recording) -> None:
    recording.add_model("tree", wn.UpliftTree(), tuple(STUDIES))
    for criterion in CRITERIA:
        recording.add_model(f"tree {criterion}", wn.UpliftTree(criterion, prune=None), ("binary", "amount", "classes"))
        multiway = wn.UpliftTree(criterion, multiway=True, gain_ratio=True, prune="sign", honest=False, smoothing=20)
        recording.add_model(f"multiway tree {criterion}", multiway, ("binary", "classes"))
    recording.add_model("tree with an unknown criterion", wn.UpliftTree("gini"))
    for criterion in ("auto", "ddp"):
        model, name = wn.UpliftTree(criterion, classical=True, random_state=0), f"classical tree {criterion}"
        if recording.add(name, model.fit, TABLE[FEATURES], TABLE["bought"]) is not None:
            recording.add(f"{name}: nodes", model.nodes)


def forest(recording: Recording) -> None:
    recording.add_model("forest", wn.UpliftForest(20, max_depth=3), tuple(STUDIES))
    for criterion in CRITERIA:
        model = wn.UpliftForest(3, criterion=criterion, honest=False, max_samples=0.8, gain_ratio=criterion == "kl")
        recording.add_model(f"forest {criterion}", model, ("classes",))


def boosting(recording: Recording) -> None:
    recording.add_model("boosting", wn.UpliftBoosting(20), USUAL_STUDIES)
    recording.add_model("plain boosting", wn.UpliftBoosting(10, early_stopping=False, max_features=2))


def auto(recording: Recording) -> None:
    recording.add_model("auto", wn.AutoUplift(), USUAL_STUDIES)


def svm(recording: Recording) -> None:
    recording.add_model("svm", wn.UpliftSVM(), USUAL_STUDIES)
    recording.add_model("hinge svm", wn.UpliftSVM(loss="hinge", center=False, standardize=False, C2=1.2))
    recording.add_model("rbf svm", wn.UpliftSVM(kernel="rbf", n_components=20))
    recording.add_model("reversed svm", wn.UpliftSVM(C2=0.5))
    path = wn.UpliftSVM(random_state=0).share_path
    recording.add("share path", path, TABLE[FEATURES], TABLE["bought"], treatment=TABLE["arm"])


def meta(recording: Recording) -> None:
    for kind in (wn.TwoModel, wn.ClassTransformation, wn.SLearner, wn.XLearner, wn.RLearner, wn.DRLearner):
        recording.add_model(kind.__name__, kind(), ("binary", "three arms"))
        recording.add_model(f"{kind.__name__} of Ridge", kind(Ridge()), ("amount", "propensity"))
        classifiers = (LogisticRegression(max_iter=500), GaussianNB(), DecisionTreeClassifier(), KNeighborsClassifier())
        for classifier in classifiers:
            recording.add_model(f"{kind.__name__} of {type(classifier).__name__}", kind(classifier), ("propensity",))


def explain(recording: Recording) -> None:
    table = TABLE[[*FEATURES, "arm", "bought"]]
    for model in (wn.UpliftForest(10), wn.UpliftSVM(), wn.TwoModel()):
        model.set_params(random_state=0).fit(table, "bought", treatment="arm")
        calls = {
            "contributions": partial(wn.uplift_contributions, model, table.head(30)),
            "importance": partial(wn.uplift_importance, model, table),
            **{f"along {feature}": partial(wn.uplift_along, model, table, feature, points=4) for feature in FEATURES},
            "policy": partial(wn.policy_tree, model, table, "bought", value=20, cost=1),
            "profiles": partial(wn.uplift_profiles, model, table, "bought", held_out=True),
            "profiles without outcomes": partial(wn.uplift_profiles, model, table, minimize=True),
            "profiles with a needless argument": partial(wn.uplift_profiles, model, table, held_out=True),
            "types": partial(wn.customer_type_shares, model, table, "bought", random_state=1),
        }
        for name, call in calls.items():
            recording.add(f"{type(model).__name__}: {name}", call)


def evaluation(recording: Recording) -> None:
    y, arms, score = TABLE["bought"], {"treatment": TABLE["arm"]}, (45 - TABLE["age"].to_numpy()) / 100
    recording.add("average_effect", wn.average_effect, y, unit=TABLE["shop"], **arms)
    recording.add("group_effects", wn.group_effects, y, TABLE["age"] < 45, **arms)
    recording.add("compare_scores", wn.compare_scores, y, score, TABLE["size"], **arms)
    recording.add("plan_experiment", wn.plan_experiment, base_rate=0.2, effect=0.02)
    recording.add("allocate", wn.allocate, score, value=20, cost=1, budget=300)
    for function in (wn.uplift_curve, wn.qini_curve, wn.auuc_score, wn.uplift_by_decile, wn.uplift_calibration):
        recording.add(function.__name__, function, y, score, **arms)


def wallet(recording: Recording) -> None:
    views = [wn.View("hardware", indirect=["age"]), wn.View("bought", indirect=["arm"], family="binary")]
    for model in (
        wn.WalletModel(direct=["size"], spend={"hardware": ["age"], "software": ["score"]}, average_share=0.3),
        wn.AttainableSpend(direct=["size"], spend="hardware"),
        wn.LatentTargetModel(direct=["size"], views=views),
    ):
        name = type(model).__name__
        if recording.add(name, model.fit, TABLE) is not None:
            recording.add(f"{name}: predict", model.predict, TABLE.head(60))
            recording.add(f"{name}: file", saved, model)
            recording.add(f"{name}: sql", wn.to_sql, model, dialect="duckdb", table="customers")


def commands(recording: Recording) -> None:
    folder = Path("commands")
    folder.mkdir()
    study = "in.csv --treatment arm --control 0 --outcome bought"
    with contextlib.chdir(folder):
        TABLE[[*FEATURES, "arm", "bought"]].to_csv("in.csv", index=False)
        TABLE[["size", "age", "hardware", "software"]].to_csv("spend.csv", index=False)
        for line in (
            f"fit {study} --model tree --value 20 --cost 1 --out run",
            "fit in.csv --treatment arm --outcome missing --out refused",
            "score run/model.winnable in.csv --explain --out scores.csv",
            f"evaluate {study.replace('in.csv', 'scores.csv')} --score uplift --out check",
            "target run/model.winnable in.csv --value 20 --cost 1 --budget 300 --out list.csv",
            "export run/model.winnable --sql postgres --table customers",
            "plan --base-rate 0.2 --effect 0.02",
            "wallet spend.csv --spend hardware,software --direct size --indirect age --average-share 0.3 --out wallets",
        ):
            with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
                status = command_line(line.split())
            recording[line] = f"status {status}\n{out.getvalue()}"
    recording.update({str(path): file_text(path) for path in sorted(folder.rglob("*.*"))})


PARTS = {
    part.__name__: part for part in (tree, forest, boosting, auto, svm, meta, explain, evaluation, wallet, commands)
}


def record(path: Path, parts: list[str]) -> int:
    recordings = {name: Recording() for name in parts or PARTS}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, recording in recordings.items():
            start = time.process_time()
            PARTS[name](recording)
            print(f"{name}: {len(recording)} outputs in {time.process_time() - start:.1f} CPU seconds")
    path.write_text(json.dumps(recordings), "utf-8")
    return 0


def compare(before_path: Path, after_path: Path) -> int:
    """Only the parts that both recordings hold are compared. Returns the exit status."""
    before, after = (json.loads(path.read_text("utf-8")) for path in (before_path, after_path))
    parts = [part for part in before if part in after]
    outputs = [(part, name) for part in parts for name in before[part] | after[part]]
    changed = [(part, name) for part, name in outputs if before[part].get(name) != after[part].get(name)]
    for part, name in changed:
        old, new = (recording[part].get(name, "(not recorded)").splitlines() for recording in (before, after))
        lines = list(difflib.unified_diff(old, new, n=0, lineterm=""))[2 : 2 + LINES_OF_DIFFERENCE]
        print(f"{part}: {name}", *(f"    {line[:200]}" for line in lines), sep="\n")
    print(f"{len(changed)} of {len(outputs)} outputs differ, in: {', '.join(parts) or 'no common part'}")
    return 1 if changed or not outputs else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    actions = parser.add_subparsers(dest="action", required=True)
    recorder, comparer = actions.add_parser("record"), actions.add_parser("compare")
    recorder.add_argument("path", type=Path)
    recorder.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    comparer.add_argument("paths", nargs=2, type=Path)
    arguments = parser.parse_args()
    if arguments.action == "compare":
        return compare(*arguments.paths)
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"There is no part {', '.join(sorted(unknown))}. The parts are {', '.join(PARTS)}.")
    return record(arguments.path, arguments.parts)


if __name__ == "__main__":
    sys.exit(main())
