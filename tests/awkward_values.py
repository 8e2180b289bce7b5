"""The same customers written in many ways, drawn at random. Every route to a score is held to these."""

import datetime
import random
import unicodedata
import warnings
from decimal import Decimal
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

import winnable as wn
from winnable.data.schema import Feature
from winnable.export.dialects import DIALECTS
from winnable.export.reading import Category
from winnable.export.sql import Query

TIERS = ["Gold", "Silver plus", "O'Brien", "Straße", "Łódź", "ΟΔΟΣ", "None", "Acme Inc.", "東京", "-5%_off\\"]
ZIPS = ["02134", "10001", "00501", "94110"]
COHORTS = ["2024-01-02", "2024-02-01", "2024-11-30"]


def customers(n_rows, seed):
    """Clean values. A tier of "new" is one that no model knows."""
    rng = np.random.default_rng(seed)

    def some_blank(values):
        return pd.Series(values).mask(rng.random(n_rows) < 0.15)

    return pd.DataFrame(
        {
            "tier": some_blank(rng.choice(TIERS + ["new"] * (seed > 0), n_rows)),
            "member": some_blank(rng.choice(["Yes", "No"], n_rows)),
            "zip": some_blank(rng.choice(ZIPS, n_rows)),
            "cohort": some_blank(rng.choice(COHORTS, n_rows)),
            "spend": some_blank(rng.integers(-100_000, 900_000, n_rows) / 100),
            "share": some_blank(rng.integers(1000, size=n_rows) / 1000),
            "active": some_blank(rng.integers(2, size=n_rows).astype(float)),
            "joined": some_blank(pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(400, size=n_rows), "D")),
        }
    )


@cache
def fitted(name):
    """A model whose scores move with every value."""
    table, rng = customers(1500, seed=0), np.random.default_rng(0)
    arm = rng.integers(2, size=len(table))
    ranks = table.rank(pct=True).fillna(1.3)
    y = rng.random(len(table)) < 0.4 + arm * (ranks.mean(axis=1) - 0.6) * 2
    model = {"linear": wn.UpliftSVM(), "trees": wn.UpliftForest(4, min_samples_leaf=10)}[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wn.WinnableWarning)
        return model.set_params(assignment="random", random_state=0).fit(table, y, treatment=arm)


def misspelt(text, draw):
    changes = [
        str.upper,
        str.lower,
        lambda text: f" {text}\t ",
        lambda text: text.replace(" ", "\u00a0 ") + "\u200b",
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: "".join(chr(ord(one) + 0xFEE0) if one.isascii() and one.isalnum() else one for one in text),
        lambda text: text.removesuffix("."),
        lambda text: "'" * text.startswith("-") + text,
    ]
    for change in draw.sample(changes, draw.randrange(3)):
        text = change(text)
    return text


def rewritten(clean, seed):
    """An Arrow table that means what `clean` does. As `seed` counts up, each column goes through all its types."""
    draw = random.Random(seed)
    text, label_blanks = pa.string(), [None, "", "  ", "N/A", "null"]
    blanks = [*label_blanks, "-", "#DIV/0!"]

    def money(value):
        dollars = f"${abs(value):,.2f}"
        return draw.choice([f" {value} ", f"{value:,.2f}", dollars if value >= 0 else f"({dollars})", f"{value:.6e}"])

    def abroad(day):
        return day.tz_localize("UTC").astimezone(ZoneInfo("Asia/Kolkata"))

    def spelled(yes, no):
        return lambda value: misspelt(draw.choice(yes if value in ("Yes", 1) else no), draw)

    forms = {
        "tier": [(text, lambda tier: misspelt(tier, draw), label_blanks)],
        "member": [
            (pa.bool_(), lambda word: word == "Yes", [None]),
            (text, spelled(["Yes", "true", "Y", "1", "t"], ["No", "false", "n", "0.0", "f"]), label_blanks),
            (pa.int64(), lambda word: int(word == "Yes"), [None]),
            (pa.float64(), lambda word: float(word == "Yes"), [None, np.nan]),
        ],
        "zip": [
            (pa.float64(), float, [None, np.nan]),
            (pa.int64(), int, [None]),
            (pa.decimal128(10, 2), Decimal, [None]),
            (text, lambda code: draw.choice([code, f"{int(code)}", f"{float(code)} "]), label_blanks),
        ],
        "cohort": [
            (pa.date32(), datetime.date.fromisoformat, [None]),
            (pa.timestamp("us"), datetime.datetime.fromisoformat, [None]),
            (text, lambda day: draw.choice([day, f"{day}T00:00:00"]), label_blanks),
        ],
        "spend": [
            (text, money, blanks),
            (pa.decimal128(10, 2), lambda value: Decimal(f"{value:.2f}"), [None]),
            (pa.float64(), float, [None, np.nan]),
        ],
        "share": [(text, lambda share: f"{100 * share:.1f}{draw.choice(['%', ' %'])}", blanks), (text, repr, blanks)],
        "active": [
            (text, lambda value: draw.choice(["Yes", " TRUE", "y", "1"] if value else ["no", "False", "0"]), blanks),
            (pa.bool_(), bool, [None]),
            (pa.int64(), int, [None]),
        ],
        "joined": [
            (pa.date32(), pd.Timestamp.date, [None]),
            (pa.timestamp("us", "UTC"), abroad, [None]),
            (text, lambda day: draw.choice([f"{day:%F}", f" {day:%FT%R}", abroad(day).isoformat()]), blanks),
            (pa.timestamp("us"), pd.Timestamp, [None]),
        ],
    }
    columns = {"row": pa.array(range(len(clean)))}
    for name, own in forms.items():
        kind, write, own_blanks = own[seed % len(own)]
        cells = [draw.choice(own_blanks) if pd.isna(value) else write(value) for value in clean[name].tolist()]
        columns[name] = pa.array(cells, kind)
    return pa.table(columns)


SEEDS = range(1, 5)


def drawn_case(name, seed):
    """A model, an awkward table, and the model's scores for the clean one."""
    model, clean = fitted(name), customers(60, seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wn.WinnableWarning)
        return model, rewritten(clean, seed), pd.DataFrame({"uplift": model.predict(clean)})


def label_case(dialect, table_name, seed):
    """A query for the codes of labels that are nearly alike, a table of such labels, and their codes in Python."""
    draw = random.Random(seed)
    pieces = [*"aAsß.0017é İ,-", "e\u0301", "ſ", "７", "\u00a0", "\ufeff", ".0", "yes", "No", "NA", "_wn1", "😀"]

    def label():
        return "".join(draw.choices(pieces, k=draw.choice([1, 1, 2, 2, 3, 4])))

    labels = [text for text in dict.fromkeys(label() for _ in range(80)) if text.strip()]
    texts = [*labels, *(misspelt(draw.choice(labels), draw) for _ in range(150)), *(label() for _ in range(150)), None]
    feature = Feature("text", "category", tuple(labels), has_missing=seed % 2 == 0)
    positions, n_coded = feature.encode(pd.Series(texts)), len(labels) // 2
    query = Query(DIALECTS[dialect], table_name)
    codes = {name: Category(query, feature, n_coded, knows_rare=name == "rare").name for name in ("rare", "new")}
    expected = {"rare": np.minimum(positions, n_coded), "new": np.where(positions < n_coded, positions, -2)}
    return query.finish(codes), pa.table({"row": range(len(texts)), "text": texts}), pd.DataFrame(expected)
