"""Files saved in format version 1 must open, whole, in every later release. Never write them again."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import winnable as wn

FOLDER = Path(__file__).parent / "format_1"
MODELS = sorted(FOLDER.glob("*.winnable"))


def test_every_kind_of_model_has_a_file():
    savable = {name for name in wn.__all__ if all(hasattr(getattr(wn, name), method) for method in ("fit", "save"))}
    assert {path.stem for path in MODELS} >= savable


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_saved_model_opens_and_scores_as_it_did(path, tmp_path):
    rows, expected = pd.read_parquet(FOLDER / "rows.parquet"), np.load(FOLDER / "predictions.npz")
    model = wn.load(path)
    assert np.asarray(model.predict(rows)) == pytest.approx(expected[path.stem], rel=1e-9, abs=1e-12)
    model.save(tmp_path / "again.winnable")
    assert np.array_equal(wn.load(tmp_path / "again.winnable").predict(rows), model.predict(rows))


def test_a_saved_forest_keeps_its_intervals():
    ends = wn.load(FOLDER / "UpliftForest.winnable").predict_interval(pd.read_parquet(FOLDER / "rows.parquet"))
    assert np.array(ends) == pytest.approx(np.load(FOLDER / "predictions.npz")["intervals"], rel=1e-9)
