"""One table gives one answer by every route."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from awkward_values import SEEDS, drawn_case, fitted, label_case
from commands import refusal, succeed
from pyarrow import parquet
from sql_cases import assert_same
from tables import ab_table

import winnable as wn

pytestmark = pytest.mark.filterwarnings("ignore::winnable.WinnableWarning")
WHOLE_TREE = {"honest": False, "prune": None, "assignment": "random"}
MODELS = ["linear", "trees"]


def query_of(engine, model):
    return engine.run(wn.to_sql(model, "customers", engine.dialect))


def ab_model(a, b):
    """Scores 0.2 for `a` and -0.4 for `b`."""
    table = ab_table()
    table["segment"] = table["segment"].map({"A": a, "B": b})
    return wn.UpliftTree(**WHOLE_TREE).fit(table, "y", treatment="arm")


@pytest.mark.parametrize("name", MODELS)
def test_the_models_notice_every_column(name):
    model, table, expected = drawn_case(name, 1)
    for column in table.column_names[1:]:
        blanked = table.to_pandas().assign(**{column: None})
        assert np.abs(model.predict(blanked) - expected["uplift"]).max() > 1e-4, column


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", MODELS)
def test_every_table_in_python_scores_as_the_clean_one(name, seed):
    model, table, expected = drawn_case(name, seed)
    frame, rows = table.to_pandas(), table.to_pylist()
    routes = {
        "pandas": model.predict(frame),
        "Arrow in pandas": model.predict(table.to_pandas(types_mapper=pd.ArrowDtype)),
        "Arrow": model.predict(table),
        "polars": model.predict(pl.from_arrow(table)),
        "dicts": model.predict(rows),
        "a dict at a time": [model.predict([row])[0] for row in rows],
        "dicts from pandas": model.predict(frame.to_dict("records")),
        "Dask": model.predict(dd.from_pandas(frame, npartitions=3)).compute(scheduler="sync"),
    }
    for route, found in routes.items():
        np.testing.assert_allclose(found, expected["uplift"], atol=1e-12, err_msg=route)


@pytest.mark.parametrize("seed", SEEDS)
def test_score_and_target_read_files_as_the_clean_table(seed, tmp_path):
    model, table, expected = drawn_case(MODELS[seed % 2], seed)
    model.save(saved := tmp_path / "model.winnable")
    parquet.write_table(table, tmp_path / "in.parquet")
    table.to_pandas().to_csv(tmp_path / "in.csv", index=False)
    for source in ("in.csv", "in.parquet"):
        succeed("score", saved, tmp_path / source, "--out", out := tmp_path / f"scored.{source}.csv")
        np.testing.assert_allclose(pd.read_csv(out)["uplift"], expected["uplift"], atol=1e-12, err_msg=source)
    prices = ["--value", 10, "--cost", 0.01, "--trust-scores"]
    succeed("target", saved, tmp_path / "in.csv", *prices, "--out", out := tmp_path / "plan.csv")
    np.testing.assert_allclose(pd.read_csv(out)["net_gain"], np.maximum(10 * expected["uplift"] - 0.01, 0), atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", MODELS)
def test_sql_scores_as_the_clean_table(engine, name, seed):
    model, table, expected = drawn_case(name, seed)
    with engine.awkward(seed):
        engine.load("customers", table)
        assert_same(query_of(engine, model), table, expected)


@pytest.mark.parametrize("seed", range(4))
def test_sql_tells_nearly_alike_labels_apart_as_python_does(engine, seed):
    query, table, expected = label_case(engine.dialect, "customers", seed)
    with engine.awkward(seed, pads=False):
        engine.load("customers", table)
        assert_same(engine.run(query), table, expected)


def test_labels_that_differ_only_in_case_stay_apart_in_any_collation_or_padding(engine):
    model, table = ab_model("a", "A"), pa.table({"segment": ["a", "A", "a ", " A"]})
    assert model.predict(table) == pytest.approx([0.2, -0.4] * 2)
    for seed in range(4):
        with engine.awkward(seed):
            engine.load("customers", table)
            assert query_of(engine, model)["uplift"].tolist() == pytest.approx([0.2, -0.4] * 2)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("spend", "lots"),
        ("spend", "1,5"),
        ("spend", "45%"),
        ("spend", "inf"),
        ("spend", np.inf),
        ("share", "1,234"),
        ("joined", "03/04/2025"),
        ("joined", "now"),
        ("joined", 20.5),
    ],
)
def test_what_python_refuses_stops_a_query_too(engine, column, value):
    model, table, _ = drawn_case("linear", 1)
    table = table[:1].drop_columns(column).append_column(column, pa.array([value]))
    for rows in (table, table.to_pylist()):
        with pytest.raises(wn.InputError, match=f"Column '{column}'"):
            model.predict(rows)
    engine.load("customers", table)
    with pytest.raises(engine.error, match=f"Column '{column}'"):
        query_of(engine, model)


@pytest.fixture
def percent_file(tmp_path):
    ab_table().replace({"segment": {"A": "45%", "B": "5%"}}).to_csv(tmp_path / "trial.csv", index=False)
    return tmp_path / "trial.csv"


def test_a_percentage_that_lost_its_sign_is_never_4500_percent(engine, percent_file):
    model = wn.UpliftTree(**WHOLE_TREE).fit(wn.read_table(percent_file), "y", treatment="arm")
    table = pa.table({"segment": ["45%", "0.05", "300%"]})
    engine.load("customers", table)
    for found in (model.predict(table), model.predict(table.to_pylist()), query_of(engine, model)["uplift"]):
        assert list(found) == pytest.approx([0.2, -0.4, 0.2])
    engine.load("customers", table := pa.table({"segment": [45]}))
    with pytest.raises(wn.InputError, match=r"'segment' has 45 in 1 row. The model was fitted on percentages"):
        model.predict(table)
    with pytest.raises(engine.error, match=r"fitted on percentages.*'segment' has 45"):
        query_of(engine, model)


def test_score_names_the_column_whose_percent_signs_differ_from_fitting(percent_file, tmp_path):
    succeed("fit", percent_file, "--treatment", "arm", "--outcome", "y", "--model", "tree", "--out", tmp_path / "fit")
    ab_model(45, 5).save(tmp_path / "points.winnable")
    for name, text in {"bare": "45", "signed": "300%"}.items():
        (tmp_path / f"{name}.csv").write_text(f"id,segment\n1,{text}\n")
    in_percent, out = tmp_path / "fit" / "model.winnable", ["--out", tmp_path / "out.csv"]
    assert "'segment' has 45" in refusal("score", in_percent, tmp_path / "bare.csv", *out)
    assert "'segment' holds percent" in refusal("score", tmp_path / "points.winnable", tmp_path / "signed.csv", *out)
    succeed("score", in_percent, tmp_path / "signed.csv", *out)


def test_decimals_dates_and_booleans_keep_their_kinds_through_dask():
    _, table, _ = drawn_case("trees", 4)
    frame = table.select(["spend", "active", "joined", "tier"]).to_pandas()
    assert [type(frame[name].dropna().iloc[0]).__name__ for name in frame] == ["Decimal", "bool", "date", "str"]
    frame = frame.assign(y=np.arange(60) % 3, arm=np.arange(60) % 2)
    model = wn.UpliftForest(2, assignment="random", random_state=0)
    expected = model.fit(frame, "y", treatment="arm").schema_
    assert model.fit(dd.from_pandas(frame, npartitions=2), "y", treatment="arm").schema_ == expected


def test_a_record_batch_is_matched_by_name():
    model, table, expected = drawn_case("linear", 1)
    (swapped,) = table.select(table.column_names[:0:-1]).to_batches()
    np.testing.assert_allclose(model.predict(swapped), expected["uplift"], atol=1e-12)


def test_a_category_that_is_truly_new_is_reported():
    row = drawn_case("trees", 1)[1].to_pylist()[0]
    with pytest.warns(wn.WinnableWarning, match="1 row with a new category in 'zip'"):
        fitted("trees").predict([row | {"zip": 2134.5}])
