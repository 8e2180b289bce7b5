"""Models, awkward tables and what Python predicts for them. Every SQL engine is held to the same cases."""

import warnings
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
from mixed_tables import NUMBER, TEXT, awkward_experiment
from wallet_tables import DIRECT, latent_table, spend_of, spend_table, views_of

import winnable as wn

_ARMS = {"control": "none", "random_state": 0}
_UPLIFT_MODELS = {
    "tree": lambda: wn.UpliftTree(prune=None, max_depth=None, min_samples_leaf=20, **_ARMS),
    "multiway": lambda: wn.UpliftTree(prune=None, multiway=True, max_depth=3, **_ARMS),
    "root": lambda: wn.UpliftTree(max_depth=0, **_ARMS),
    "forest": lambda: wn.UpliftForest(12, **_ARMS),
    "boosting": lambda: wn.UpliftBoosting(**_ARMS),
    "auto": lambda: wn.AutoUplift(**_ARMS),
    "auto_amount": lambda: wn.AutoUplift(**_ARMS),
    "svm": lambda: wn.UpliftSVM(**_ARMS),
}
_WALLET_MODELS = {
    "wallet": lambda direct: wn.WalletModel(direct, spend_of(2), average_share=0.2, shared_noise=0.3, splines=["x1"]),
    "known_wallet": lambda direct: wn.WalletModel(direct, spend_of(1), total_spend="total", known_wallet="known"),
    "gaussian_known": lambda direct: wn.WalletModel(direct, spend_of(1), known_wallet="known", method="gaussian"),
    "gaussian_index": lambda direct: wn.WalletModel(direct, spend_of(2), method="gaussian"),
    "purchases": lambda direct: wn.WalletModel(direct, spend_of(2), average_share=0.2, purchases="orders"),
    "log_wallet": lambda direct: wn.WalletModel([*direct, "staff"], spend_of(1), average_share=0.2, log=["staff"]),
    "index": lambda direct: wn.WalletModel(direct, spend_of(2)),
}
CASES = [*_UPLIFT_MODELS, *_WALLET_MODELS, "latent"]


@cache
def case(name):
    """A fitted model, an Arrow table of new rows with `row` to order them by, and the columns to expect."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wn.WinnableWarning)
        make = _uplift_case if name in _UPLIFT_MODELS else _wallet_case if name in _WALLET_MODELS else _latent_case
        model, table = make(name)
        return model, table, python_columns(model, table)


@cache
def hillstrom_case(shared):
    """The default model of Kevin Hillstrom's e-mail experiment."""
    frame = pd.read_csv(shared / "data" / "hillstrom.csv.gz").drop(columns=["conversion", "spend"])
    model = wn.AutoUplift(control="No E-Mail", random_state=0).fit(frame, "visit", treatment="segment")
    table = as_arrow(frame[:2000])
    return model, table, python_columns(model, table)


def retyped_cases(name):
    """The same rows in columns of other types: decimals, dates and zoned times, and then text."""
    model, table, _ = case(name)
    frame = table.to_pandas()
    moments = frame["moment"].dt.tz_localize("UTC")
    changes = {
        "code": pa.array(frame["code"].fillna(7).astype(int)),
        "Count": pa.array([Decimal(int(count)) / 2 for count in frame["Count"]], pa.decimal128(10, 2)),
        "day": table["day"].cast(pa.date32(), safe=False),
        "moment": pa.array(moments.dt.as_unit("us")),
        "select": table["select"].cast(pa.int64()),
    }
    as_text = {
        NUMBER: pa.array(["" if np.isnan(value) else f"{value:.3f}" for value in frame[NUMBER]]),
        "flag": pa.array([None if value is None else str(value) for value in frame["flag"]]),
        "day": pa.array(frame["day"].dt.strftime("%Y-%m-%d").fillna("").tolist()),
        "moment": pa.array([moment.isoformat() for moment in moments.dt.tz_convert("Asia/Kolkata")]),
        "code": pa.array([Decimal(int(code)) for code in frame["code"].fillna(7)], pa.decimal128(10, 2)),
    }
    for columns in (changes, as_text):
        changed = table
        for column, values in columns.items():
            changed = with_column(changed, column, values)
        yield model, changed, python_columns(model, with_column(changed, "code", changes["code"]))


def with_column(table, name, values):
    return table.set_column(table.column_names.index(name), name, values)


def python_columns(model, table):
    if isinstance(model, wn.WalletModel):
        return model.predict_table(table)
    if isinstance(model, wn.LatentTargetModel):
        return pd.DataFrame({"target": model.predict(table)})
    names = [f"uplift_{label}" for label in model.treatments_] if len(model.treatments_) > 1 else ["uplift"]
    return pd.DataFrame(model.predict(table), columns=names)


def assert_same(found, table, expected):
    assert list(found.columns) == [*table.column_names, *expected.columns]
    found = found.sort_values("row")[expected.columns].astype(float)
    np.testing.assert_allclose(found.to_numpy(), expected.to_numpy(), rtol=1e-10, atol=1e-9)


def as_arrow(frame):
    """Half of a float column's blanks are NaN and half are NULL. Categoricals become their plain values."""
    columns = {"row": pa.array(range(len(frame)))}
    for name, column in frame.items():
        if column.dtype.kind == "f":
            columns[name] = pa.array(
                column.to_numpy(), mask=column.isna().to_numpy() & (np.arange(len(frame)) % 2 == 0)
            )
        elif column.dtype.kind == "M":
            columns[name] = pa.array(column.dt.as_unit("us"))
        else:
            columns[name] = pa.array(column.astype(object).where(column.notna(), None).tolist())
    return pa.table(columns)


def _uplift_case(name):
    table, y = awkward_experiment(2500, treatments=1 if name in ("tree", "auto_amount") else 2)
    table["shop"] = np.random.default_rng(0).zipf(1.2, len(table)).astype(str)
    y = 40.0 * y * np.exp(table["single"] / 2) if name == "auto_amount" else y
    model = _UPLIFT_MODELS[name]().fit(table, y, treatment="arm")
    new = table[:600].drop(columns="arm").astype({TEXT: object, "code": float, "flag": object})
    new.loc[::7, TEXT] = np.resize(["never seen", "", " \t\u00a0", "o'brien", "${env:HOME}", "true"], 86)
    new.loc[::11, "code"] = np.resize([np.nan, 4, 3.5], 55)
    new.loc[::13, "flag"] = None
    new.loc[::17, "shop"] = np.resize(["new", None], 36)
    new.loc[::19, "single"] = np.resize(np.float32([np.nan, 1e30, -1e30]), 32)
    for source in model.formula().sources[:1]:
        if hasattr(source, "binner"):
            _put_on_thresholds(new, model.schema_.names, source.binner)
    return model, as_arrow(new)


def _put_on_thresholds(new, names, binner):
    for name in (NUMBER, "single"):
        edges = binner.edges_of(names.index(name)).astype(new[name].dtype)
        new.loc[100 : 99 + len(edges), name] = edges
    new.loc[400:499, "day"] += pd.Timedelta(hours=12)


def _wallet_case(name):
    rng = np.random.default_rng(0)
    table = spend_table(900, views=2, missing=0.2)
    table["kind"] = pd.Series(rng.choice(["it's", "b", "c"], 900)).mask(rng.random(900) < 0.1)
    table["staff"] = np.exp(rng.normal(2, 1, 900))
    table["known"] = table["wallet_true"].mask(rng.random(900) < 0.7)
    table.loc[::9, "x2"] = np.nan
    table["orders"] = pd.Series(rng.poisson(3, 900)).mask(rng.random(900) < 0.1)
    table.loc[::11, ["s1", "s2", "total", "known"]] = 0
    model = _WALLET_MODELS[name]([*DIRECT, "kind"]).fit(table)
    new = table[:300].copy()
    new.loc[::5, "s1"] = np.resize([0, -4, np.nan, 1e6], 60)
    new.loc[::7, "total"] = np.resize([0, -4, np.nan, 1e6], 43)
    new.loc[::11, ["x1", "y1", "staff"]] = np.nan
    new.loc[::13, "kind"] = "new"
    return model, as_arrow(new)


def _latent_case(name):
    families = ["gaussian"] * 2
    table = latent_table(500, families, loadings=[1.0, -0.7], missing=0.3)
    return wn.LatentTargetModel(DIRECT, views_of(families)).fit(table), as_arrow(table)
