import json

import numpy as np
import pandas as pd
import pytest
from tables import ab_table, step_experiment

import winnable as wn
from winnable.uplift.tree.pruning import score_nodes, sign_rule, squared_error_rule


def uplift_of(counts):
    counts = np.atleast_2d(counts)
    return (counts[:, 0] / counts[:, 1] - counts[:, 2] / counts[:, 3]).reshape(-1, 1, 1)


def score_leaves(rule, trained, validated, share):
    return share @ score_nodes(rule, trained, validated)


def n_nodes(X, y, arm, seed, *, unit=None, **settings):
    model = wn.UpliftTree(assignment="random", random_state=seed, **settings)
    return len(model.fit(X, y, treatment=arm, unit=unit).nodes())


@pytest.mark.parametrize("name", ["opposite_signs", "same_sign"])
def test_worked_scores(shared, name):
    case = json.loads((shared / "worked" / "tree_pruning.json").read_text())["cases"][name]
    train, valid = np.array(case["train"]), np.array(case["valid"])
    share = (valid[:, 1] + valid[:, 3]) / valid[:, [1, 3]].sum()
    leaves, root, validated = uplift_of(train), uplift_of(train.sum(axis=0)), uplift_of(valid)
    found = {
        "sign_subtree": score_leaves(sign_rule, leaves, validated, share),
        "sign_leaf": score_leaves(sign_rule, root, uplift_of(valid.sum(axis=0)), np.ones(1)),
        "sign_leaf_standardised": score_leaves(sign_rule, root, validated, share),
        "sq_subtree": score_leaves(squared_error_rule, leaves, validated, share),
        "sq_leaf": score_leaves(squared_error_rule, root, validated, share),
    }
    assert found == pytest.approx({key: case[key] for key in found})


def test_the_sign_rule_follows_the_class_that_moved_most():
    trained, validated = np.array([0.1, -0.3, 0.2]).reshape(1, 3, 1), np.array([0.5, -0.1, -0.4]).reshape(1, 3, 1)
    assert score_leaves(sign_rule, trained, validated, np.ones(1)) == pytest.approx(0.1)


@pytest.mark.parametrize(("prune", "fewest_roots"), [("squared_error", 11), ("sign", 7)])
def test_a_deep_tree_on_a_constant_effect_is_pruned_to_the_root_on_most_seeds(prune, fewest_roots):
    """A sign is free to flip by chance wherever the sample's uplift is near 0, so that rule keeps more noise."""
    sizes = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X, arm = rng.normal(size=(3000, 5)), rng.integers(2, size=3000)
        y = rng.random(3000) < 0.3 + 0.1 * arm
        sizes.append(n_nodes(X, y, arm, seed, prune=prune, max_depth=12, min_samples_leaf=20))
    assert sizes.count(1) >= fewest_roots
    assert n_nodes(X, y, arm, 0, prune=None, max_depth=12, min_samples_leaf=20) > 20


@pytest.mark.parametrize("noise_columns", [0, 5])
def test_the_split_of_400_rows_survives(noise_columns):
    errors = []
    for seed in range(30):
        table = ab_table(seed=seed)
        for column, values in enumerate(np.random.default_rng(seed).normal(size=(noise_columns, 400))):
            table[f"noise{column}"] = values
        model = wn.UpliftTree(random_state=seed, assignment="random").fit(table, "y", treatment="arm")
        if model.feature_importances_[0] == 1:
            errors.append(np.abs(model.predict(table) - np.where(table.segment == "A", 0.2, -0.4)).max())
    assert len(errors) >= 27
    assert np.median(errors) < 0.05


def test_only_squared_error_keeps_a_split_between_effects_of_one_sign():
    X, y, arm, _ = step_experiment(10_000)
    y = y | (arm & (np.random.default_rng(1).random(len(y)) < 0.3))
    assert n_nodes(X, y, arm, 0) >= 3
    assert n_nodes(X, y, arm, 0, prune="sign") == 1
    assert n_nodes(ab_table(3), "y", "arm", 0, prune="sign") == 3


def test_repeated_rows_do_not_pass_for_evidence():
    sizes = []
    for seed in range(10):
        X, y, arm, _ = step_experiment(400, effect=0, seed=seed)
        unit = np.repeat(np.arange(400), 8)
        sizes.append(n_nodes(X.to_numpy()[unit], y[unit], arm[unit], seed, unit=unit))
    assert sizes.count(1) >= 8


def test_a_useless_split_stays_for_the_sake_of_those_under_it():
    rng = np.random.default_rng(0)
    X, arm = rng.integers(2, size=(4000, 2)), rng.integers(2, size=4000)
    y = rng.normal(size=4000) + arm * (X[:, 0] != X[:, 1])
    assert n_nodes(X, y, arm, 0) == 7


def test_default_trees_rank_the_information_files(shared):
    roles = json.loads((shared / "data" / "columns.json").read_text())["information_valid"]
    fitted, new = (pd.read_csv(shared / "data" / f"information_{name}.csv.gz") for name in ("valid", "train"))
    areas = []
    for seed in range(8):
        model = wn.UpliftTree(assignment="random", random_state=seed)
        model.fit(fitted[roles["features"]], fitted["PURCHASE"], treatment=fitted["TREATMENT"])
        areas.append(model.score(new[roles["features"]], new["PURCHASE"], treatment=new["TREATMENT"]))
    assert sorted(areas)[1] >= 0.008
