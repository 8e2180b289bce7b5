"""On two worker processes."""

import os
import signal
from contextlib import contextmanager

import dask
import dask.dataframe as dd
import numpy as np
import pytest
from partitions import in_partitions, sorted_by
from tables import step_experiment

import winnable as wn
from winnable import progress
from winnable.cluster.tasks import DaskParts
from winnable.uplift.forest import growing


@pytest.fixture(scope="module")
def table():
    X, y, arm, _ = step_experiment(4_000)
    return sorted_by(X.assign(y=y, arm=arm), "arm")


@pytest.fixture(autouse=True)
def _from_sums(monkeypatch):
    """Workers then hold rows of their own, and what they have worked out from them."""
    monkeypatch.setattr(growing, "MOST_COPIED_BYTES", 0)


def killing_a_worker(client, stage):
    """Kills the worker that holds the most, once `stage` has finished its first step."""
    killed = []

    def kill(_steps):
        if not killed:
            held = client.has_what()
            address = max(held, key=lambda worker: len(held[worker]))
            killed.append(client.run(os.getpid, workers=[address])[address])
            os.kill(killed[0], signal.SIGKILL)

    @contextmanager
    def listener(description, _total):
        yield kill if description == stage else lambda _steps: None

    return progress.reporting_to(listener), killed


@pytest.mark.parametrize(
    ("model", "stage"),
    [
        (wn.UpliftForest(12, max_depth=3, random_state=0), "Growing trees"),
        (wn.UpliftBoosting(15, early_stopping=False, random_state=0), "Boosting"),
    ],
    ids=["forest", "boosting"],
)
def test_losing_a_worker_changes_no_bit_of_the_model(client, table, model, stage):
    rows = in_partitions(table)
    with dask.config.set(scheduler="synchronous"):
        expected = model.fit(rows, "y", treatment="arm").predict(table)
    killing, killed = killing_a_worker(client, stage)
    with killing:
        model.fit(rows, "y", treatment="arm")
    assert killed
    np.testing.assert_array_equal(model.predict(rows).compute(), expected)


def test_a_partition_that_comes_back_different_is_an_error(client, table):
    def shuffled(index):
        return table.iloc[index::4].sample(frac=1)

    rows, model = dd.from_map(shuffled, range(4), meta=table.iloc[:0]), wn.UpliftForest(20, random_state=0)
    killing, _ = killing_a_worker(client, "Growing trees")
    with killing, pytest.raises(wn.ClusterError, match="came out different"):
        model.fit(rows, "y", treatment="arm")
    assert not hasattr(model, "model_")


def test_states_that_have_had_a_round_too_many_are_made_again(client):
    """As when Dask repeats a leader whose worker it has lost."""

    def append(states, item):
        states.change(list.append, item)
        return states.map(list).get()

    done = []
    run = DaskParts(client, client.map(str, range(3))).keep(lambda part, items: [part, *items], lambda: [done])
    assert run(append, "a") == [[part, "a"] for part in "012"]
    done.append("a")
    with pytest.raises(ZeroDivisionError):
        run(lambda states: (append(states, "spoiled"), states.map(lambda _: 1 / 0)))
    assert run(append, "b") == [[part, "a", "b"] for part in "012"]
