import numpy as np
import pandas as pd
import pytest
from tables import ab_table

from winnable.evaluation.design.identifiers import Repeat, find_identifiers

N = 400
RNG = np.random.default_rng(0)
SCATTERED = RNG.choice(90_000, N, replace=False)


def text(values):
    return pd.Categorical([f"c{value:05}" for value in values])


def found(name, values):
    return find_identifiers(pd.DataFrame({name: values, "arm": np.random.default_rng(1).integers(2, size=N)}), "arm")


@pytest.mark.parametrize("name", ["customer_id", "CustomerID", "pidnum", "Unnamed: 0", "userid", "ID", "Account No."])
def test_an_id_is_known_by_name(name):
    assert found(name, SCATTERED).names == (name,)
    assert not found(name, SCATTERED).repeats


@pytest.mark.parametrize(
    "values",
    [text(SCATTERED), np.arange(N), RNG.permutation(N) + 1000.0, SCATTERED + 40_000_000, np.sort(SCATTERED)],
    ids=["text", "counter", "shuffled counter", "fixed width", "sampled counter"],
)
def test_an_id_is_known_by_shape(values):
    assert found("k", values).names == ("k",)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("k", RNG.normal(size=N)),
        ("k", SCATTERED + 20_000),
        ("k", np.unique(RNG.lognormal(11, 0.6, 2 * N).astype(int))[-N:]),
        ("income", SCATTERED + 100_000),
        ("paid", SCATTERED),
        ("days_since_email", SCATTERED),
        ("email", RNG.integers(2, size=N)),
        ("region_id", RNG.integers(8, size=N)),
        ("town", text(RNG.integers(120, size=N))),
        ("k", RNG.integers(18, 90, size=N)),
        ("k", pd.date_range("2024-01-01", periods=N)),
        ("k", 1_700_000_000 + SCATTERED),
        ("k", np.full(N, np.nan)),
    ],
)
def test_a_description_is_no_id(name, values):
    result = found(name, values)
    assert not result.names
    assert not result.repeats


@pytest.mark.parametrize("name", ["customer_id", "who"])
@pytest.mark.parametrize("ids", [text(SCATTERED), np.arange(N), SCATTERED + 1_000_000, SCATTERED])
def test_repeated_rows_are_noticed(name, ids):
    table = pd.concat([ab_table().assign(**{name: ids}, income=RNG.lognormal(10, 1, N))] * 4)
    result = find_identifiers(table.sample(frac=1, random_state=0), "arm", skip=["y"])
    assert result.repeats == (Repeat(name, N, 4 * N, arm_constant=True),)
    assert "income" not in result.names


def test_a_panel_whose_arm_changes():
    assert found("who", text(np.arange(N) // 4)).repeats == (Repeat("who", 100, N, arm_constant=False),)


def test_real_tables(shared):
    def look(name, treatment):
        return find_identifiers(pd.read_csv(shared / "data" / f"{name}.csv.gz"), treatment)

    assert look("actg175", "arms").names == ("pidnum",)
    assert look("information_train", "TREATMENT").names == ("UNIQUE_ID",)
    assert look("colon_death", "rx").names == ("id",)
    assert [repeat.name for repeat in look("bruhn_financial_education", "treatment").repeats] == ["school"]
    for name, treatment in [("hillstrom", "segment"), ("veteran", "trt")]:
        assert not look(name, treatment).names
        assert not look(name, treatment).repeats
