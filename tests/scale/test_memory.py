import tracemalloc

import numpy as np
import pandas as pd
import pytest
from commands import succeed

import winnable as wn


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def experiment(rows, columns):
    rng = np.random.default_rng(0)
    X, arm = rng.standard_normal((rows, columns), dtype=np.float32), rng.integers(2, size=rows)
    return X, (rng.random(rows) < 0.2 + 0.2 * arm * (X[:, 0] > 0)).astype(int), arm


@pytest.mark.parametrize(
    "model",
    [
        wn.UpliftTree(),
        *(wn.UpliftForest(8, n_jobs=threads) for threads in (1, 8)),
        *(wn.UpliftBoosting(5, n_jobs=threads) for threads in (1, 8)),
    ],
    ids=repr,
)
def test_a_wide_table_needs_less_than_twice_its_own_size(model):
    X, y, arm = experiment(24_000, 220)
    model.set_params(random_state=0).fit(X[:1_000, :3], y[:1_000], treatment=arm[:1_000])
    assert peak_bytes(lambda: model.fit(X, y, treatment=arm)) < 2 * X.nbytes


def test_the_default_model_keeps_to_an_allowance_that_is_under_twice_a_wide_table():
    """It has a cost for each column however few the rows, so a small wide table cannot show the ratio itself."""

    def allowance(rows, columns):
        return 1_100 * rows + 400_000 * columns

    X, y, arm = experiment(15_000, 20)
    model = wn.AutoUplift(n_jobs=8, random_state=0).fit(X[:1_000, :3], y[:1_000], treatment=arm[:1_000])
    assert peak_bytes(lambda: model.fit(X, y, treatment=arm)) < allowance(*X.shape)
    assert allowance(150_000, 220) < 2 * 150_000 * 220 * X.itemsize


def test_scoring_ten_times_the_rows_takes_no_more_memory(tmp_path):
    X, y, arm = experiment(1_400_000, 2)
    table = pd.DataFrame(X, columns=["a", "b"])
    wn.UpliftTree().fit(table[:5_000], y[:5_000], treatment=arm[:5_000]).save(tmp_path / "model.winnable")

    def peak_for(rows):
        table[:rows].to_parquet(tmp_path / "in.parquet", use_dictionary=False)
        arguments = tmp_path / "model.winnable", tmp_path / "in.parquet", "--out", tmp_path / "out.parquet"
        return peak_bytes(lambda: succeed("score", *arguments))

    peak_for(100)
    assert peak_for(1_400_000) - peak_for(140_000) < 1_260_000  # a byte for each added row
