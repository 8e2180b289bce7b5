import warnings

import numpy as np
import pandas as pd
import pytest

from winnable.data.drift import DriftWatch, profile_features
from winnable.data.experiment import check_experiment


def people(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.normal(40, 10, rows),
            "spend": rng.lognormal(3, 1, rows) * (rng.random(rows) < 0.3),
            "member": (rng.random(rows) < 0.04).astype(int),
            "town": rng.choice([f"t{code}" for code in range(30)], rows),
            "unused": rng.normal(size=rows),
        }
    )


@pytest.fixture(scope="module")
def notes_on():
    experiment = check_experiment(people(2_000, 0), np.arange(2_000.0), treatment=np.arange(2_000) % 2)
    schema = experiment.features.schema
    watch = DriftWatch(profile_features(experiment, np.array([0.4, 0.3, 0.2, 0.1, 0.0])), schema)

    def notes(table):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            watch.warn_of_shifts(watch.count(schema.encode(table)))
        return " ".join(str(one.message) for one in caught)

    return notes


def test_fresh_samples_of_any_size_and_unused_columns_pass_quietly(notes_on):
    assert not any(notes_on(people(rows, seed)) for rows in (1, 5, 30, 200, 3_000) for seed in range(1, 11))
    assert not notes_on(people(1_000, 1).assign(unused=0, age=lambda rows: rows["age"] + 1))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"age": 0}, "'age' is at most 27"),
        ({"age": lambda rows: rows["age"] * 12}, "'age' is over"),
        ({"age": np.nan}, "'age' is blank in 100% of rows, against 0% then"),
        ({"spend": 0}, "'spend' is at most 0 in 100%"),
        ({"member": 0}, "'member' is at most 0 in 100% of rows, against 97%"),
        ({"town": "Atlantis"}, "'town' is a rare or new category"),
    ],
)
def test_a_broken_column_is_named_alone(notes_on, change, words):
    notes = notes_on(people(1_000, 1).assign(**change))
    assert words in notes
    assert notes.count(" of rows") == 1
