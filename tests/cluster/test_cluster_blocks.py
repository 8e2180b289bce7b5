"""Studies that are dealt into several blocks. The partitions are held in this process, which changes no sum."""

import numpy as np
import pandas as pd
import pytest
from partitions import in_partitions, sorted_by

import winnable as wn
from winnable import backend
from winnable.backend import LocalBackend, LocalParts
from winnable.evaluation.repeats import pool
from winnable.io import open_table
from winnable.partitions import blocks
from winnable.workflows.fit.evaluate import evaluate_table
from winnable.workflows.fit.job import fit_table
from winnable.workflows.fit.roles import Roles

pytestmark = pytest.mark.filterwarnings("ignore::winnable.WinnableWarning")


class InThreePartitions(LocalBackend):
    def scatter(self, batches, n_rows):
        frame = super().scatter(batches, n_rows).first().get()
        return LocalParts([frame.iloc[rows] for rows in np.array_split(np.arange(n_rows), 3)])


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(backend, "_FEWEST_ROWS_A_PARTITION", 1_500)


def study(n_rows=4_800, seed=0):
    """The effect is 1 on average, and 2 where x is above 0. The arm depends on `site` and on `z`."""
    rng = np.random.default_rng(seed)
    x, z, site = rng.normal(size=n_rows), rng.normal(size=n_rows), rng.integers(3, size=n_rows)
    shop, pair, draw = np.arange(n_rows) // 3, np.arange(n_rows) // 2, rng.random(n_rows)
    arms = {
        "coin": draw < 0.5,
        "by_site": draw < np.array([0.25, 0.5, 0.75])[site],
        "by_z": draw < 1 / (1 + np.exp(-0.7 * z)),
        "by_shop": draw[shop] < 0.5,
        "in_pair": (np.arange(n_rows) + (draw[pair] < 0.5)) % 2 == 0,
    }
    untreated = x + z + site + rng.normal(size=n_rows) + rng.normal(size=n_rows)[shop]
    table = pd.DataFrame({"x": x, "z": z, "site": [f"s{one}" for one in site], "shop": shop, "pair": pair})
    return lambda arm: sorted_by(table.assign(arm=1 * arms[arm], y=untreated + arms[arm] * 2 * (x > 0)), "arm", "site")


def both(job, table, tmp_path):
    table.to_parquet(tmp_path / "study.parquet")
    with open_table(tmp_path / "study.parquet") as source:
        return job(source), job(source, InThreePartitions())


def assert_agree(spread, alone):
    assert spread.standard_error == pytest.approx(alone.standard_error, rel=0.15)
    assert spread.value == pytest.approx(alone.value, abs=alone.standard_error)


@pytest.mark.parametrize(
    ("arm", "design"),
    [
        ("by_shop", {"unit": "shop"}),
        ("by_site", {"strata": ["site"]}),
        ("in_pair", {"strata": ["pair"]}),
        ("by_z", {"adjust_for": ["z"], "population": "treated"}),
    ],
)
def test_blocks_give_one_machines_effects_areas_and_counts(arm, design, tmp_path):
    table = study()(arm)
    table["y"] = table["y"].where(table.index % 50 > 0)
    table["other"] = np.random.default_rng(1).normal(size=len(table))
    roles = Roles("arm", "y", scores=["x", "other"], assignment="random", **design)
    alone, spread = both(lambda source, *where: evaluate_table(source, roles, 0, 1, *where), table, tmp_path)
    assert "into 3 blocks" in spread.notes[-1]
    pd.testing.assert_frame_equal(spread.data.by_arm, alone.data.by_arm)
    for name in ("n_units", "n_strata", "blank_outcomes"):
        assert getattr(spread.data, name) == getattr(alone.data, name)
    assert spread.effects[0].unadjusted.value == pytest.approx(alone.effects[0].unadjusted.value)
    assert spread.effects[0].tipping_point == pytest.approx(alone.effects[0].tipping_point, rel=0.15)
    assert_agree(spread.effects[0].estimate, alone.effects[0].estimate)
    assert_agree(spread.rankings[0].curve.auuc, alone.rankings[0].curve.auuc)
    assert_agree(spread.rivalries[0].comparison.difference, alone.rivalries[0].comparison.difference)
    assert [ranking.beats_random for ranking in spread.rankings] == [True, False]
    assert spread.rankings[0].calibration.bins.details["treated_rows"].sum() == table["arm"].sum()


def test_pooled_intervals_cover():

    rng, covered = np.random.default_rng(0), 0
    arm = np.arange(60) % 2
    for _ in range(100):
        sizes = (30, 60)
        found = [wn.average_effect(arm[:size] + rng.normal(size=size), treatment=arm[:size]) for size in sizes]
        pooled = pool(found, [size / 90 for size in sizes])
        covered += pooled.lower < 1 < pooled.upper
    assert 90 <= covered <= 99


def test_fit_learns_from_every_block_of_a_censored_study_under_one_schema(tmp_path):
    table, rng = study()("coin"), np.random.default_rng(2)
    event, lost = rng.exponential(np.exp(table["arm"] * (table["x"] > 0))), rng.exponential(3, len(table))
    table = table[["x", "site", "arm"]].assign(time=np.minimum(event, lost), event=1 * (event < lost))
    table.loc[0, "site"] = "rare"
    roles, model = Roles("arm", time="time", event="event", horizon=1), wn.UpliftForest(20)
    alone, spread = both(lambda source, *where: fit_table(source, roles, model, 0, 1, *where), table, tmp_path)
    assert spread.model.schema_ == alone.model.schema_
    assert_agree(spread.effects[0].estimate, alone.effects[0].estimate)
    truth = (np.exp(-1 / np.e) - np.exp(-1)) * (table["x"] > 0)
    assert np.abs(spread.model.predict(table) - truth).mean() < 0.07
    assert spread.model.model_.trees.cover[0] == pytest.approx(len(table) / 4, rel=0.1)
    assert spread.rankings[0].beats_random


def test_an_imbalance_too_slight_for_one_block_is_found_in_all(tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "_FEWEST_ROWS_A_PARTITION", 1_000)
    table = study(12_000)("coin")[["x", "arm", "y"]]
    table["later"] = np.random.default_rng(0).normal(size=len(table)) + 0.13 * table["arm"]
    table.to_parquet(tmp_path / "study.parquet")
    with open_table(tmp_path / "study.parquet") as source, pytest.raises(wn.AssignmentError, match="'later'"):
        fit_table(source, Roles("arm", "y"), "forest", 0, 1, InThreePartitions())


@pytest.mark.parametrize(
    ("model", "arm", "design"),
    [
        (wn.UpliftForest(20), "by_site", {"strata": "site"}),
        (wn.UpliftForest(20), "by_z", {"adjust_for": "z", "population": "overlap"}),
        (wn.UpliftBoosting(20, learning_rate=0.3, early_stopping=False, assignment="observational"), "by_z", {}),
    ],
)
def test_estimators_on_dask_respect_the_design(model, arm, design):
    table = study()(arm).drop(columns=["shop", "pair"])
    model.set_params(random_state=0).fit(in_partitions(table), "y", treatment="arm", **design)
    uplift = model.predict(table).clip(-1, 3)
    assert [uplift[table["x"] < -0.2].mean(), uplift[table["x"] > 0.2].mean()] == pytest.approx([0, 2], abs=0.3)


def test_rows_with_counts_are_one_block_and_give_one_machines_model():
    table = study(3_200)("coin")[["x", "arm", "y"]].assign(people=lambda rows: 1 + rows.index % 2)
    alone, spread = (
        wn.UpliftForest(4, random_state=0).fit(rows, "y", treatment="arm", count="people")
        for rows in (table, in_partitions(table))
    )
    np.testing.assert_array_equal(spread.predict(table), alone.predict(table))


@pytest.mark.parametrize(
    ("design", "count", "kept_whole"),
    [
        ({"unit": "shop"}, 3, "shop"),
        ({"unit": "site"}, 1, "site"),
        ({"strata": "pair"}, 3, "pair"),
        ({"strata": "pair", "unit": "shop"}, 1, "shop"),
    ],
)
def test_dealing_loses_no_row_and_divides_no_unit_or_small_stratum(design, count, kept_whole):
    table = study()("by_shop")
    given = LocalParts([{"X": table.iloc[start::2], "treatment": "arm", **design} for start in (0, 1)])
    dealt = [block["X"] for block in blocks.deal(given)[0].get()]
    assert len(dealt) == count
    assert sorted(pd.concat(dealt)["x"]) == sorted(table["x"])
    assert sum(block[kept_whole].nunique() for block in dealt) == table[kept_whole].nunique()
