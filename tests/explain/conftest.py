import numpy as np
import pytest
from tables import ab_table

import winnable as wn


@pytest.fixture(scope="session")
def ab():
    table = ab_table(10).assign(noise=np.random.default_rng(0).normal(size=4000))
    return wn.UpliftTree(honest=False, random_state=0).fit(table, "y", treatment="arm"), table
