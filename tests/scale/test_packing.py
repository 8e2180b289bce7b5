import numpy as np
import pandas as pd
import pytest

import winnable as wn
from winnable.data import packing
from winnable.data.packing import Levels, Packed, PackedColumns
from winnable.data.schema import Feature, Features, Schema
from winnable.engine.binning import Binner
from winnable.io import TableSource, open_table
from winnable.workflows.fit import holdout, reading
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.study import read_study

ROLES = {"treatment": "arm", "outcome": "y"}

pytestmark = pytest.mark.filterwarnings("ignore::winnable.errors.WinnableWarning")


@pytest.fixture
def few_levels(monkeypatch):
    monkeypatch.setattr(packing, "MOST_LEVELS", 1_000)


@pytest.fixture
def everything_is_large(monkeypatch):
    monkeypatch.setattr(reading, "MOST_RAW_ROWS", 2_000)
    monkeypatch.setattr(holdout, "_LARGE_ROWS", 1_000)


def levels_of(values, batches=1):
    levels = Levels.none()
    for batch in np.array_split(values, batches):
        levels = levels.including(batch)
    return levels


def unpacked(values, levels):
    return PackedColumns((Packed.of_numbers(levels.encode(values), levels),))[0]


def campaign(rows=6_000):
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=rows), rng.integers(2, size=rows)
    return pd.DataFrame(
        {
            "customer_id": rng.permutation(rows),
            "x": np.where(rng.random(rows) < 0.05, np.nan, x),
            "visits": rng.poisson(3, rows),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=rows), unit="D"),
            "region": rng.choice(["North", "South", "East", None], rows),
            "member": rng.random(rows) < 0.3,
            "arm": arm,
            "y": np.where(rng.random(rows) < 0.01, np.nan, rng.random(rows) < 0.2 + 0.4 * arm * (x > 0)),
        }
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_few_values_are_kept_exactly_in_one_byte(dtype):
    values = np.array([0.1, -0.0, 0.0, np.nan, -3, 1e30, np.nextafter(dtype(0.1), dtype(1)), 0.1], dtype)
    levels = levels_of(values, 3)
    assert levels.encode(values).dtype == np.uint8
    np.testing.assert_array_equal(unpacked(values, levels), values, strict=True)


def test_a_column_of_blanks_stays_blank():
    values = np.full(5, np.nan)
    assert np.isnan(unpacked(values, levels_of(values))).all()


@pytest.mark.parametrize("shift", [0.0, 1.7e9])
def test_many_values_lose_little_whatever_their_order(few_levels, shift):
    values = shift + np.r_[np.random.default_rng(0).normal(size=20_000), np.zeros(5_000), 1e12]
    levels = levels_of(values, 7)
    assert 500 <= len(levels.lowest) <= 1_000
    np.testing.assert_array_equal(levels.lowest, levels_of(np.sort(values), 3).lowest)
    assert np.abs(unpacked(values, levels) - values).max() < 0.07


def test_raw_values_fall_in_the_bins_that_their_levels_had(few_levels):
    values = np.r_[np.random.default_rng(0).lognormal(3, 1, 20_000), np.full(5_000, 19.99)]
    levels, schema = levels_of(values), Schema((Feature("x", "number"),))
    packed = Features(schema, PackedColumns((Packed.of_numbers(levels.encode(values), levels),)), len(values))
    binner = Binner.learn(packed)
    assert binner.n_bins[0] > 150
    np.testing.assert_array_equal(binner.transform(packed), binner.transform(Features(schema, (values,), len(values))))


def test_a_packed_file_holds_the_same_experiment_as_its_table(tmp_path, everything_is_large, monkeypatch):
    table = campaign().assign(w=lambda rows: rows.index % 3)
    table.to_parquet(tmp_path / "all.parquet")
    monkeypatch.delattr(TableSource, "read")
    with open_table(tmp_path / "all.parquet") as file:
        packed = read_study(file, Roles(**ROLES, weight="w"))
    plain = read_study(table, Roles(**ROLES, weight="w"))
    assert (packed.id_columns, packed.blank_outcomes) == (["customer_id"], plain.blank_outcomes)
    assert packed.experiment.features.schema == plain.experiment.features.schema
    assert [column.codes.itemsize for column in packed.experiment.features.columns.packed] == [2, 1, 2, 1, 1]
    for ours, theirs in zip(packed.experiment.features.columns, plain.experiment.features.columns, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_no_figure_depends_on_how_a_large_table_is_stored(tmp_path, everything_is_large, few_levels):
    table = campaign()
    table.to_parquet(tmp_path / "all.parquet")
    (tmp_path / "parts").mkdir()
    for arm, rows in table.sort_values("x").groupby("arm"):
        rows.to_csv(tmp_path / "parts" / f"{arm}.csv", index=False)
    model = wn.UpliftForest(20)
    whole, parts = (wn.analyze(tmp_path / name, **ROLES, model=model) for name in ("all.parquet", "parts"))
    assert whole.summary()["arms"] == parts.summary()["arms"]
    assert whole.summary()["rows"] == len(table)
    assert whole.summary()["arms"]["1"]["auuc"] == pytest.approx(0.047, abs=0.012)
    uplift = whole.model.predict(table)
    assert uplift[table["x"] > 0.2].mean() - uplift[table["x"] < -0.2].mean() == pytest.approx(0.4, abs=0.07)


@pytest.mark.parametrize("model", ["auto", "tree", "boosting", "svm", "s-learner"])
def test_other_models_learn_from_packed_columns(tmp_path, everything_is_large, model):
    campaign(2_500).to_parquet(tmp_path / "all.parquet")
    assert wn.analyze(tmp_path / "all.parquet", **ROLES, model=model).summary()["arms"]["1"]["auuc_p_value"] < 0.01


def test_a_large_file_still_stops_on_repeated_customers_and_on_leaks(tmp_path, everything_is_large):
    table = campaign()
    pd.concat([table, table]).to_parquet(tmp_path / "twice.parquet")
    with pytest.raises(ValueError, match="'customer_id' repeats in a sample of"):
        wn.analyze(tmp_path / "twice.parquet", **ROLES, ignore=["customer_id"])
    table.assign(spend=table["y"] * (5 + table["visits"])).to_parquet(tmp_path / "leak.parquet")
    with pytest.raises(ValueError, match="'spend' all but restates"):
        wn.analyze(tmp_path / "leak.parquet", **ROLES)
