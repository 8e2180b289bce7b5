"""Files saved in format version 1 must open, whole, in every later release. Never write them again.

Release 0.1.0 wrote everything in `format_1`, from simulated data. A file named after a class alone goes with
`rows.parquet`, and the others with `customers.parquet`. `fit-*` and `wallet-*` were saved by those commands.
`offered.json` holds what that release gave for each method, attribute and command that applies to each file.
"""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import winnable as wn
from winnable.cli.main import main

FOLDER = Path(__file__).parent / "format_1"
MODELS = sorted(FOLDER.glob("*.winnable"))
OFFERED = json.loads((FOLDER / "offered.json").read_text())
RELEASED_NAMES = """
    Alternative Anova Arms Assumption AttainableFit AttainableSpend AutoUplift Basis Bend Binner Booster
    ClassTransformation ConstantMean DRLearner Design EstimatorInputs Feature ForeignMean ForestErrors Formula
    LatentFit LatentTargetModel LeastSquares Level LinearModel MoneyColumns NodeFigures NystroemMap Outcome
    Parameters RLearner Roles SLearner SVMBasis SVMContrast Schema SpendCounts Split Step Term Totals TrackRecord
    TreeModel Trees TwoModel UpliftBoosting UpliftForest UpliftSVM UpliftTree View ViewAnova WalletFit WalletModel
    XLearner
"""
COMMANDS = {"score": [], "target": ["--value", "10", "--cost", "1"]}
ON_ROWS = (
    "predict",
    "predict_interval",
    "predict_table",
    "predict_outcomes",
    "predict_class_uplift",
    "predict_proba",
    "predict_effect",
    "predict_mode",
    "decision_function",
)
# These must still work, but their wording is free to change.
WORDED = ("summary", "describe", "to_sql")
ATTRIBUTES = ("treatments_", "control_", "positive_", "classes_", "feature_names_in_", "direct_coef_", "coef_")


def offered(model, name, rows):
    """The method's result or the attribute's value: a table by column, and anything else as one flat list."""
    if name in WORDED:
        assert str(wn.to_sql(model, "customers") if name == "to_sql" else getattr(model, name)())
        return {}
    if name == "uplift_contributions":
        value = wn.uplift_contributions(model, rows).values
    elif name in ATTRIBUTES:
        value = getattr(model, name)
    else:
        value = getattr(model, name)(*[rows] * (name in ON_ROWS))
    return as_lists(value)


def as_lists(value):
    if isinstance(value, pd.DataFrame):
        return {str(name): _flat(column) for name, column in value.items()}
    return {"values": _flat(value)}


def _flat(values):
    items = np.asarray(values, dtype=object).ravel().tolist()
    return [None if pd.isna(item) else item.item() if isinstance(item, np.generic) else item for item in items]


def rows_of(path):
    return FOLDER / ("customers.parquet" if "-" in path.stem else "rows.parquet")


def assert_same(found, expected, name):
    """A later release may add columns, but not change or drop one."""
    for column, values in expected.items():
        close = [pytest.approx(value, rel=1e-9, abs=1e-12) if isinstance(value, float) else value for value in values]
        assert found[column] == close, (name, column)


def test_the_files_hold_every_type_that_the_release_could_store():
    manifests = [zipfile.Path(path, "model.json").read_text() for path in MODELS]
    found = {name for text in manifests for name in re.findall(r'"(?:record|estimator)": "(\w+)"', text)}
    assert sorted(found) == RELEASED_NAMES.split() and len(found) == 54


def test_every_kind_of_model_has_a_file():
    savable = {name for name in wn.__all__ if all(hasattr(getattr(wn, name), method) for method in ("fit", "save"))}
    assert {path.stem for path in MODELS} >= savable


@pytest.mark.parametrize("path", [path for path in MODELS if "-" not in path.stem], ids=lambda path: path.stem)
def test_a_saved_model_opens_and_scores_as_it_did(path):
    rows, expected = pd.read_parquet(rows_of(path)), np.load(FOLDER / "predictions.npz")
    assert np.asarray(wn.load(path).predict(rows)) == pytest.approx(expected[path.stem], rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_saved_model_offers_all_that_it_did_and_can_be_saved_again(path, tmp_path):
    rows, model = pd.read_parquet(rows_of(path)), wn.load(path)
    model.save(tmp_path / "again.winnable")
    again = wn.load(tmp_path / "again.winnable")
    for name, expected in OFFERED[path.stem].items():
        if name not in COMMANDS:
            assert_same(offered(model, name, rows), expected, name)
        if name.startswith("predict"):
            assert_same(offered(again, name, rows), expected, name)


@pytest.mark.parametrize(("stem", "command"), [(stem, c) for stem in OFFERED for c in COMMANDS if c in OFFERED[stem]])
def test_a_model_that_a_command_saved_gives_the_same_file(stem, command, tmp_path):
    path, out = FOLDER / f"{stem}.winnable", tmp_path / "out.parquet"
    assert main([command, str(path), str(rows_of(path)), *COMMANDS[command], "--out", str(out)]) == 0
    assert_same(as_lists(pd.read_parquet(out)), OFFERED[stem][command], command)


def test_a_saved_forest_keeps_its_intervals():
    ends = wn.load(FOLDER / "UpliftForest.winnable").predict_interval(pd.read_parquet(FOLDER / "rows.parquet"))
    assert np.array(ends) == pytest.approx(np.load(FOLDER / "predictions.npz")["intervals"], rel=1e-9)
