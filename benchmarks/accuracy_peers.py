"""Other libraries' models of uplift, each with one sensible setting and no tuning.

Each takes a numeric matrix, a 0/1 arm, an outcome and new rows, and returns the new rows' uplift.
"""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

LIGHTGBM = {
    "n_estimators": 200,
    "learning_rate": 0.04,
    "num_leaves": 15,
    "min_child_samples": 100,
    "subsample": 0.8,
    "subsample_freq": 1,
    "colsample_bytree": 0.8,
    "n_jobs": 1,
    "verbose": -1,
    "random_state": 0,
}


def as_matrices(train, test):
    """Categories one-hot coded, and blanks filled by the mean and flagged."""
    both = pd.get_dummies(pd.concat([train, test]), dtype=float)
    flags = both.loc[:, both.isna().any()].isna()
    matrix = np.hstack([both.fillna(both.iloc[: len(train)].mean()), flags]).astype(float)
    return matrix[: len(train)], matrix[len(train) :]


def is_binary(y):
    return set(np.unique(y)) <= {0, 1}


def lightgbm(y, **changes):
    return (LGBMClassifier if is_binary(y) else LGBMRegressor)(**LIGHTGBM | changes)


def mean_of(model, X):
    return model.predict_proba(X)[:, 1] if hasattr(model, "predict_proba") else model.predict(X)


def constant(_X, arm, y, new):
    return np.full(len(new), y[arm == 1].mean() - y[arm == 0].mean())


def two_models(make, X, arm, y, new):
    control, treated = (mean_of(make().fit(X[arm == code], y[arm == code]), new) for code in (0, 1))
    return treated - control


def linear_two_model(X, arm, y, new):
    linear = LogisticRegression if is_binary(y) else Ridge
    return two_models(lambda: make_pipeline(StandardScaler(), linear()), X, arm, y, new)


def lightgbm_t(X, arm, y, new):
    return two_models(lambda: lightgbm(y), X, arm, y, new)


def lightgbm_s(X, arm, y, new, **changes):
    model = lightgbm(y, **changes).fit(np.column_stack([X, arm]), y)
    control, treated = (mean_of(model, np.column_stack([new, np.full(len(new), code)])) for code in (0, 1))
    return treated - control


def lightgbm_s_small_leaves(X, arm, y, new):
    return lightgbm_s(X, arm, y, new, min_child_samples=20)


def causalml_x(X, arm, y, new):
    from causalml.inference.meta import BaseXRegressor

    model = BaseXRegressor(LGBMRegressor(**LIGHTGBM))
    model.fit(X=X, treatment=arm, y=y, p=np.full(len(X), arm.mean()))
    return model.predict(new, p=np.full(len(new), arm.mean()))[:, 0]


def utboost(X, arm, y, new, **changes):
    from utboost import UTBClassifier, UTBRegressor

    settings = {"iterations": 100, "max_depth": 3, "min_data_leaf": 100, "n_threads": 1} | changes
    model = (UTBClassifier if is_binary(y) else UTBRegressor)(**settings)
    model.fit(X=X, ti=arm, y=y)
    control, treated = np.asarray(model.predict(new)).T
    return treated - control


def bcf_draws(X, arm, y, new):
    """A Bayesian causal forest's posterior, as (rows, draws), with the yardstick's settings."""
    from stochtree import BCFModel

    model, share = BCFModel(), arm.mean()
    model.sample(
        X_train=X,
        Z_train=arm.astype(float),
        y_train=y.astype(float),
        propensity_train=np.full(len(X), share),
        X_test=new,
        Z_test=np.ones(len(new)),
        propensity_test=np.full(len(new), share),
        num_gfr=10,
        num_burnin=100,
        num_mcmc=300,
        general_params={"random_seed": 0, "num_threads": 1},
        prognostic_forest_params={"num_trees": 100},
        treatment_effect_forest_params={"num_trees": 50},
    )
    return np.reshape(model.tau_hat_test, (len(new), -1))


def econml_causal_forest(X, arm, y, new, n_jobs=1):
    from econml.dml import CausalForestDML
    from sklearn.dummy import DummyClassifier

    model = CausalForestDML(
        model_y=LGBMRegressor(**LIGHTGBM | {"n_jobs": n_jobs}),
        model_t=DummyClassifier(),
        discrete_treatment=True,
        min_samples_leaf=max(5, len(X) // 500),
        n_jobs=n_jobs,
        random_state=0,
    )
    return model.fit(y, arm, X=X).effect(new)
