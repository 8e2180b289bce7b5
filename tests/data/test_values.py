"""The rule for a value, against answers worked by hand."""

import datetime
import enum
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from commands import succeed
from tables import ab_table
from wallet_tables import DIRECT, spend_of, spend_table

import winnable as wn
from winnable.data import values
from winnable.data.columns import sorted_labels
from winnable.data.frames import as_frame
from winnable.data.schema import Features
from winnable.data.values import MISSING_CODE, UNSEEN_CODE, LabelLookup, NumberRule, read_day

RELEASED = Path(__file__).parent.parent / "io" / "format_1"
MODEL_FILES = sorted(
    path for path in RELEASED.glob("*.winnable") if path.stem[0].isupper() and "classes" not in path.stem
)
Tier = enum.Enum("Tier", {"TOP": "Gold"}, type=str)


@pytest.mark.parametrize(
    ("labels", "found"),
    [
        (["Gold", "Tin"], {"gold ": 0, "GOLD": 0, "Ｇｏｌｄ": 0, "tin.": 1, Tier.TOP: 0, "Golden": UNSEEN_CODE}),
        (["Gold", "gold"], {"gold": 1, "gold  ": 1, "GOLD": 0, " ": MISSING_CODE, "NA": UNSEEN_CODE}),
        (["No", "Yes"], {True: 1, np.False_: 0, "TRUE": 1, "t": 1, "0.0": 0, 2: UNSEEN_CODE}),
        (["Yes", "No", "Unknown"], {True: 0, "0": 1, "n": UNSEEN_CODE}),
        (["F", "M"], {False: UNSEEN_CODE, "f": 0}),
        (["02134", "1.50"], {2134.0: 0, "2134.0": 0, Decimal("2134.00"): 0, 1.5: 1, 21340: UNSEEN_CODE}),
        (["007", "07"], {7: UNSEEN_CODE, "07": 1}),
        (["2025-03-01"], {datetime.date(2025, 3, 1): 0, pd.Timestamp("2025-03-01"): 0, pd.NaT: MISSING_CODE}),
        (["resume", "résumé"], {"RE\u0301SUME\u0301": 1, "RESUME": 0}),
    ],
)
def test_labels_are_found(labels, found):
    assert {value: LabelLookup(labels).find(value) for value in found} == found


def test_the_quick_tidying_is_the_one_that_sql_is_given():
    for character in map(chr, range(0x10000)):
        text = slow = f"{character}a{character} b{character}"
        if not character.isalnum():
            for rewrite in values.TIDYING:
                slow = rewrite(slow)
        assert values.tidy(text) == slow


def test_numbers_are_read():
    read = {" 1.5 ": 1.5, "1E3": 1000, "$1,234.50": 1234.5, "-$5": -5, "$-5": -5, "(12 €)": -12, "7.3%": 0.073}
    read |= {"1,234,567": 1234567, "Yes": 1, "FALSE": 0, datetime.timedelta(hours=36): 1.5, Decimal("0.07"): 0.07}
    read |= dict.fromkeys(["1,234", "1,5", "1.234,5", "1_000", "٣", "(12", "12 kg", "0x10", datetime.date.min])
    assert {value: NumberRule().read(value) for value in read} == read
    assert np.isnan([NumberRule().read(blank) for blank in ("", "N/A", "#REF!", None, pd.NA, Decimal("NaN"))]).all()
    assert NumberRule(takes_one_comma=True).read("1,234") == 1234


def test_dates_are_read():
    noon = ["1970-01-02 12:00", "1970-01-02T14:00:00+02:00", "1970-01-02 12:00:00 UTC", np.datetime64("1970-01-02T12")]
    assert [read_day(value) for value in noon] == [1.5] * 4
    assert [read_day(value) for value in ("1970/1/3", "02/01/1970", "today", 2)] == [2, None, None, None]


@pytest.mark.parametrize(
    "ordered",
    [["-10", "-5", "0", "2.5", "25", "100"], ["5 mg", "25 mg", "1,000 mg", "placebo"], [2, 10, "B", "a"]],
)
def test_labels_that_are_numbers_sort_as_numbers(ordered):
    assert sorted_labels(ordered[::-1]) == ordered


def test_numeric_arms_from_a_file_are_in_rising_order_everywhere(tmp_path):
    rng = np.random.default_rng(0)
    dose = rng.choice([0, 5, 25, 100], 400)
    table = pd.DataFrame({"x": rng.normal(size=400), "dose": dose, "y": dose + rng.normal(size=400)})
    table.to_csv(data := tmp_path / "trial.csv", index=False)
    roles = ["--treatment", "dose", "--control", 0, "--outcome", "y"]
    succeed("fit", data, *roles, "--model", "tree", "--out", tmp_path / "fit")
    model = wn.load(saved := tmp_path / "fit" / "model.winnable")
    assert list(model.treatments_) == ["5", "25", "100"]
    assert model.predict(table).mean(axis=0) == pytest.approx([5, 25, 100], abs=1)
    succeed("score", saved, data, "--out", tmp_path / "scored.csv")
    assert list(pd.read_csv(tmp_path / "scored.csv"))[3:] == ["uplift_5", "uplift_25", "uplift_100"]
    page = (tmp_path / "fit" / "report.html").read_text("utf-8")
    assert list(dict.fromkeys(re.findall(r"dose = (5|25|100)\b", page))) == ["5", "25", "100"]


def test_a_model_saved_before_keeps_its_order_of_arms():
    treatments = list(wn.load(RELEASED / "fit-numeric_arms.winnable").treatments_)
    assert treatments == sorted(treatments) != sorted_labels(treatments)


def test_arrow_types_that_pandas_only_holds_read_as_plain_ones():
    words = ["a", "b", None, "a"]
    table = pa.table(
        {
            "dictionary": pa.array(words).dictionary_encode(),
            "view": pa.array(words, pa.string_view()),
            "null": pa.nulls(4),
            "decimal": [Decimal("0.07"), None, Decimal("1.10"), Decimal(3)],
        }
    )
    found = Features.learn(as_frame(table.to_pandas(types_mapper=pd.ArrowDtype)), table.column_names)
    assert [feature.kind for feature in found.schema.features] == ["category", "category", "number", "number"]
    np.testing.assert_array_equal(found.columns, [[0, 1, -1, 0]] * 2 + [[np.nan] * 4, [0.07, np.nan, 1.1, 3]])


@pytest.mark.filterwarnings("ignore::winnable.WinnableWarning")
@pytest.mark.parametrize("path", MODEL_FILES, ids=lambda path: path.stem)
def test_every_model_scores_dicts_one_at_a_time_and_from_several_threads_as_it_does_a_frame(path):
    is_wallet = path.stem.startswith(("Wallet", "Latent", "Attainable"))
    table = pd.read_parquet(RELEASED / ("customers.parquet" if is_wallet else "rows.parquet"))[:24]
    model, rows = wn.load(path), table.to_dict("records")
    # Threads come first, while the model has yet to fill its caches.
    with ThreadPoolExecutor(4) as pool:
        alone = np.concatenate(list(pool.map(lambda row: model.predict([row]), rows)))
    np.testing.assert_allclose(alone, model.predict(table), rtol=1e-9, atol=1e-12)
    np.testing.assert_array_equal(model.predict(rows), model.predict(table))
    assert model.predict([]).shape == (0, *alone.shape[1:])


@pytest.mark.filterwarnings("ignore::winnable.WinnableWarning")
def test_the_default_wallet_scores_one_row_as_it_does_many():
    table = spend_table(400, views=2, missing=0.2)
    model = wn.WalletModel(DIRECT, spend_of(2), average_share=0.2).fit(table)
    table.loc[::5, "s1"] = 0
    alone = [model.predict([row])[0] for row in table[:40].to_dict("records")]
    np.testing.assert_allclose(alone, model.predict(table[:40]), rtol=1e-12)


def test_mistakes_in_dicts_are_named():
    model = wn.UpliftTree(honest=False, prune=None).fit(ab_table(), "y", treatment="arm")
    mistakes = {
        "no column 'segment'.*Did you mean 'Segment'": [{"Segment": "A"}],
        "Put it in a list": {"segment": "A"},
        "Each row must be a dict": [{"segment": "A"}, "B"],
        "holds lists or objects": [{"segment": ["A"]}],
    }
    for message, rows in mistakes.items():
        with pytest.raises(wn.InputError, match=message):
            model.predict(rows)
    with pytest.warns(wn.WinnableWarning, match="1 row with a blank in 'segment'"):
        assert model.predict([{"segment": "A", "extra": object()}, {}])[0] == pytest.approx(0.2)


def test_score_imports_nothing_that_only_other_jobs_need(tmp_path):
    rows, saved = RELEASED / "rows.parquet", RELEASED / "fit-plain.winnable"
    arguments = ["score", str(saved), str(rows), "--out", str(tmp_path / "out.csv")]
    script = f"import sys; from winnable.cli.main import main; assert not main({arguments}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"winnable.api", "sklearn.linear_model", "sqlglot", "jinja2", "matplotlib", "xlsxwriter"} & set(loaded)
