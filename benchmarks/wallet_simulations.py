"""The three simulations of Merugu, Rosset and Perlich, each beside supervised learning on the true targets.

Half of the attributes are direct and half indirect. They and their coefficients are standard normal. Errors are on
new rows, averaged over seeds. Give a file name, such as simulations.png, to have the three curves drawn too.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

from benchmarks.harness import print_table
from winnable import LatentTargetModel, View, WinnableWarning
from winnable.plotting import add_legend, colour, prepare_axes

SIGMA = 0.5
NEW_ROWS = 4_000


def draw(rows, attributes, family, seed):
    rng = np.random.default_rng(seed)
    direct, indirect = ([f"{letter}{index}" for index in range(attributes // 2)] for letter in "xy")
    alpha, beta = rng.normal(size=(2, attributes // 2))
    table = pd.DataFrame(rng.normal(size=(rows + NEW_ROWS, attributes)), columns=direct + indirect)

    def respond(eta):
        return (
            eta + SIGMA * rng.normal(size=len(eta))
            if family == "gaussian"
            else 1.0 * (rng.random(len(eta)) < expit(eta))
        )

    target = respond(table[direct].to_numpy() @ alpha)
    table["s"] = respond(target + table[indirect].to_numpy() @ beta)
    return table, target, direct, indirect


def errors(rows, attributes, family, seed):
    """RMSE, or the share misclassified. The original equations have no intercepts, nor have these."""
    table, target, direct, indirect = draw(rows, attributes, family, seed)
    gaussian, new = family == "gaussian", table[rows:]
    supervised = (LinearRegression if gaussian else LogisticRegression)(fit_intercept=False)
    supervised.fit(table[direct][:rows], target[:rows])
    latent, defaults = (
        LatentTargetModel(direct, [View("s", indirect, family)], family, fit_intercept=intercept).fit(table[:rows])
        for intercept in (False, True)
    )
    estimates = {
        "supervised, from X": supervised.predict(new[direct]),
        "latent, from X": latent.predict_mode(new[direct]),
        "latent with intercepts, from X": defaults.predict_mode(new[direct]),
        "latent, from X, Y and S": latent.predict_mode(new),
    }
    squares = {name: np.mean((estimate - target[rows:]) ** 2) for name, estimate in estimates.items()}
    return {name: np.sqrt(value) if gaussian else value for name, value in squares.items()}


def mean_errors(rows, attributes, family, seeds):
    return pd.DataFrame([errors(rows, attributes, family, seed) for seed in range(seeds)]).mean().to_dict()


def draw_curves(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 4), layout="constrained")
    for ax, (title, rows) in zip(figure.subplots(1, 3), results.items(), strict=True):
        table = pd.DataFrame(rows).set_index(next(iter(rows[0])))
        prepare_axes(ax, xlabel=table.index.name, title=title).set_xscale("log")
        for index, name in enumerate(table):
            ax.plot(table[name], marker="osD^"[index], color=colour(index), label=name)
    add_legend(figure.axes[0])
    figure.savefig(path)


def main():
    warnings.simplefilter("ignore", WinnableWarning)
    results = {
        "Gaussian error, 6 attributes": [
            {"rows": rows, **mean_errors(rows, 6, "gaussian", 20)} for rows in (20, 50, 100, 500, 2_000)
        ],
        "Gaussian error, 200 rows": [
            {"attributes": count, **mean_errors(200, count, "gaussian", 10)} for count in (2, 6, 20, 50, 100)
        ],
        "Logistic error, 20 attributes": [
            {"rows": rows, **mean_errors(rows, 20, "binary", 5)} for rows in (300, 1_000, 3_000, 10_000, 30_000)
        ],
    }
    for title, rows in results.items():
        print_table(title, rows)
    if len(sys.argv) > 1:
        draw_curves(results, sys.argv[1])


if __name__ == "__main__":
    main()
