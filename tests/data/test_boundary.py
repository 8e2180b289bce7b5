"""Tables and vectors become a checked experiment, or an error that names the cause."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from tables import ab_table, mixed_experiment

import winnable as wn
from winnable.data.design import Design
from winnable.data.experiment import check_experiment
from winnable.data.folds import assign_folds
from winnable.data.schema import Features

AB = ab_table()


def check(table=AB, **options):
    return check_experiment(table, "y", **{"treatment": "arm"} | options)


def encode(values):
    return Features.learn(pd.DataFrame({"x": values}), ["x"])


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, pd.DataFrame.convert_dtypes, lambda t: t.astype(object)])
def test_every_kind_of_table_gives_the_same_arrays(convert):
    table = mixed_experiment(200)
    expected, found = check(table, control="none"), check(convert(table), control="none")
    assert (found.features.schema, found.arms, found.outcome) == (
        expected.features.schema,
        expected.arms,
        expected.outcome,
    )
    for ours, theirs in zip(found.features.columns, expected.features.columns, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("convert", [list, np.array, pl.Series, pa.array, pd.Categorical, lambda v: np.c_[v]])
def test_every_kind_of_vector_gives_the_same_arrays(convert):
    found = check_experiment(AB[["segment"]], convert(AB["y"].tolist()), treatment=convert(AB["arm"].tolist()))
    assert np.array_equal(found.y, AB["y"]) and np.array_equal(found.arm, AB["arm"])


def test_a_float_array_is_not_copied():
    X = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
    columns = check_experiment(X, AB["y"], treatment=AB["arm"]).features.columns
    assert all(np.shares_memory(column, X) for column in columns)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([datetime.date(1970, 1, 3), None], [2, np.nan]),
        (pd.to_datetime(["1970-01-02 14:00+02:00", None]), [1.5, np.nan]),
        (np.array(["9999-12-31", "NaT"], dtype="datetime64[s]"), [2_932_896, np.nan]),
        (pd.to_timedelta(["36h", None]), [1.5, np.nan]),
        ([Decimal("1.5"), None], [1.5, np.nan]),
        ([True, None], [1, np.nan]),
        (pd.array([3, None], dtype="Int8"), [3, np.nan]),
        (["None", "NA", "", None, "NA"], [1, 0, -1, -1, 0]),
    ],
)
def test_columns_become_numbers_days_or_codes(values, expected):
    np.testing.assert_array_equal(encode(values).columns[0], expected)


def test_codes_that_lost_their_zeros_are_found_unless_two_would_fit():
    schema = encode(pd.Series(["007", "007", "01", "001", "10"])).schema
    assert schema.features[0].categories == ("007", "001", "01", "10")
    assert schema.encode(pd.DataFrame({"x": [7, 10, 1, np.nan]})).columns[0].tolist() == [0, 3, -2, -1]


def test_whole_number_categories_survive_becoming_floats():
    schema = encode(pd.Categorical([7, 7, 9])).schema
    assert schema.encode(pd.DataFrame({"x": [9.0, np.nan, 8.0]})).columns[0].tolist() == [1, -1, -2]


@pytest.mark.parametrize(
    ("values", "options", "kind", "positive"),
    [
        ([0, 1], {}, "binary", 1),
        ([False, True], {}, "binary", True),
        (["No", "Yes"], {}, "binary", "Yes"),
        ([1, 2], {"positive": 2}, "binary", 2),
        (["lost", "won"], {"positive": "Won"}, "binary", "won"),
        ([0, 80], {}, "numeric", None),
    ],
)
def test_outcomes_are_modelled_as_what_they_are(values, options, kind, positive):
    experiment = check(AB.assign(y=np.array(values)[AB["y"]]), **options)
    assert (experiment.outcome.kind, experiment.outcome.positive) == (kind, positive)
    assert np.array_equal(experiment.y, AB["y"] * (80 if kind == "numeric" else 1))


def test_counts_are_never_reduced_to_success_or_failure():
    assert set(check(AB.assign(y=np.arange(400) % 3)).y) == {0, 1, 2}


NAMED = AB.assign(arm=np.where(AB["arm"], "mail", "none"))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (NAMED, {}, r"Say which arm is the control with control=.*'mail' \(200 rows\), 'none' \(200 rows\)"),
        (NAMED, {"control": "nome"}, r"No row is in the control arm 'nome'.*'none' \(200 rows\)"),
        (AB.assign(arm=AB["arm"] + 1), {}, "Say which arm is the control"),
        (AB.assign(arm=0), {}, r"Nobody was treated.*0 \(400 rows\)"),
        (AB.assign(arm=np.arange(400) < 2), {}, r"too small.*False \(398 rows\), True \(2 rows\)"),
        (AB.assign(arm=np.arange(400)), {"control": 0}, "400 different values, over the limit of 50 arms"),
        (AB.assign(arm=["Control", "control ", "mail", "mail"] * 100), {"control": "Control"}, "'Control', 'control '"),
        (AB.assign(arm=AB["arm"].where(AB.index > 2)), {}, r"arm \('arm'\) is blank in 3 rows"),
        (AB.assign(y=AB["y"].where(AB.index > 3)), {}, r"outcome \('y'\) is blank in 4 rows"),
        (AB.assign(y=AB["y"] + 1), {}, "has the labels 1, 2.*positive="),
        (AB.assign(y=np.where(AB["y"], "won", "lost")), {}, "positive="),
        (AB, {"positive": "yes"}, "is never 'yes'"),
        (AB.assign(y=0), {}, "is 0 in every row"),
        (AB.assign(x=np.inf), {}, "'x' is infinite in 400 rows"),
        (AB.assign(x=[1.5, "n/a"] * 200), {}, "'x' holds values that are not all numbers.*'n/a'"),
        (AB.assign(w=[-1, 1] * 200), {"sample_weight": "w"}, "'w'.*negative in 200 rows"),
        (AB.assign(u=["a", None] * 200), {"unit": "u"}, "'u'.*blank in 200 rows"),
        (AB, {"treatment": "Arm"}, "no column 'Arm'.*Did you mean 'arm'"),
        (AB, {"treatment": "y"}, "two roles"),
        (AB, {"treatment": AB["arm"][::-1]}, "index of treatment differs"),
        (AB, {"treatment": AB["arm"].to_numpy()[1:]}, "X has 400 rows, treatment has 399 rows"),
        (AB.drop(columns="segment"), {}, "No column is left"),
        (AB.head(0), {}, "no rows"),
        (pd.concat([AB, AB["segment"]], axis=1), {}, "More than one column is called 'segment'"),
        *[
            (AB.assign(p=[0.5] * 397 + [value] * 3), {"propensity": "p"}, rf"\('p'\) is {shown} in 3 rows")
            for value, shown in [(0, "0"), (1, "1"), (50, "50"), (None, "blank")]
        ],
    ],
)
def test_bad_input_is_named(table, options, message):
    with pytest.raises(wn.InputError, match=message):
        check(table, **options)


def test_a_remedy_is_worded_for_its_reader():
    with pytest.raises(wn.InputError) as caught:
        check(NAMED)
    assert "--control" in caught.value.for_command_line and "--control" not in str(caught.value)


def test_propensities_for_several_arms_come_by_name_or_control_first():
    chances = pd.DataFrame(np.random.default_rng(0).dirichlet([8, 2, 4], 2_000), columns=["none", "call", "mail"])
    arm = chances.columns[(np.random.default_rng(1).random((2_000, 1)) > chances.cumsum(axis=1)).sum(axis=1)]
    table = pd.DataFrame({"x": 1, "y": np.arange(2_000) % 2, "arm": arm})
    named = {label: chances[label] for label in ("mail", "call")}
    for given in (chances.iloc[:, ::-1], chances.to_numpy(), chances.to_numpy()[:, 1:], named):
        assert check(table, control="none", propensity=given).propensity == pytest.approx(chances.to_numpy())
    with pytest.raises(wn.InputError, match="use the order 'none', 'call', 'mail'"):
        check(table, control="none", propensity=chances[["call", "mail", "none"]].to_numpy())
    with pytest.raises(wn.InputError, match="has 1 column, but there are 3 arms"):
        check(table, control="none", propensity=chances["mail"])


def test_folds_keep_units_whole_and_spread_the_arms():
    experiment = check(AB.assign(u=AB["arm"] * 1_000 + AB.index % 20), unit="u")
    table = pd.DataFrame({"fold": assign_folds(experiment, 5, 0), "unit": experiment.unit, "arm": experiment.arm})
    assert table.groupby("unit")["fold"].nunique().max() == 1
    assert set(table.groupby(["fold", "arm"])["unit"].nunique()) == {4}


def test_the_design_fills_and_flags_blanks_and_treats_a_new_category_as_typical():
    features = Features.learn(pd.DataFrame({"x": [1, 3, None, 2], "c": list("aaab")}), ["x", "c"])
    design = Design.learn(features, standardize=False)
    new = features.schema.encode(pd.DataFrame({"x": [None, 5], "c": ["b", "new"]}))
    assert design.names == ["x", "x is blank", "c=a", "c=b"]
    assert design.matrix(new).tolist() == [[2, 1, 0, 1], [5, 0, 0.75, 0.25]]
