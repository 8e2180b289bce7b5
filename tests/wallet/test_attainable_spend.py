import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import winnable
from winnable import AttainableSpend, InputError, WinnableWarning


def frontier_table(rows, shortfall="exponential"):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=rows), "distance": rng.normal(size=rows)})
    table["best"] = np.exp(5 + 0.7 * table["size"] + 0.3 * rng.normal(size=rows))
    drawn = rng.exponential(size=rows) if shortfall == "exponential" else np.abs(rng.normal(size=rows))
    return table.assign(spend=table["best"] / np.exp(drawn * np.exp(0.4 * table["distance"])))


def test_the_quantile_agrees_with_statsmodels():
    table = frontier_table(3_000)
    expected = smf.quantreg("np.log(spend) ~ size", table).fit(q=0.9)
    model = AttainableSpend(["size"], "spend").fit(table)
    np.testing.assert_allclose(model.predict(table[["size"]]), np.exp(expected.predict(table)), rtol=0.005)
    assert (model.predict(table) >= table["spend"]).all()


def test_customers_who_spend_nothing_count_in_the_quantile():
    table = frontier_table(3_000)
    table.loc[::2, "spend"] = 0
    with pytest.warns(WinnableWarning, match="zero in 1,500 rows"):
        model = AttainableSpend(["size"], "spend", quantile=0.8).fit(table)
    assert np.mean(table["spend"] <= model.predict(table[["size"]])) == pytest.approx(0.8, abs=0.005)
    with pytest.raises(InputError, match="quantile is zero"):
        model.set_params(quantile=0.4).fit(table)


@pytest.mark.parametrize("shortfall", ["exponential", "half_normal"])
def test_the_frontier_recovers_what_could_be_spent(shortfall, tmp_path):
    table = frontier_table(5_000, shortfall)
    model = AttainableSpend(["size"], "spend", ["distance"], method="frontier", shortfall=shortfall).fit(table)
    assert model.direct_coef_["size"] == pytest.approx(0.7, abs=0.02)
    for seen in (table, table[["size"]]):
        assert model.predict(seen).sum() == pytest.approx(table["best"].sum(), rel=0.04)
    assert (model.predict(table) >= table["spend"]).all()
    model.save(tmp_path / "model.winnable")
    np.testing.assert_array_equal(winnable.load(tmp_path / "model.winnable").predict(table), model.predict(table))


def test_a_frontier_without_a_lower_tail_says_so():
    table = frontier_table(1_000).assign(spend=lambda t: 1 / t["spend"])
    with pytest.warns(WinnableWarning, match="finds no shortfall"):
        AttainableSpend(["size"], "spend", method="frontier").fit(table)


def test_the_quantile_refuses_indirect_predictors():
    with pytest.raises(InputError, match="no use for indirect"):
        AttainableSpend(["size"], "spend", ["distance"]).fit(frontier_table(100))
