"""Profiles of the persuaded and the put off."""

import pytest
from matplotlib.figure import Figure
from tables import ab_table

import winnable as wn


def test_profiles_name_the_segments_and_measure_them(ab):
    profiles = wn.uplift_profiles(*ab, "y", held_out=True)
    assert profiles.to_frame().to_numpy().tolist() == [
        ["persuaded", "segment is 'A'", pytest.approx(1), pytest.approx(0.5)],
        ["put off", "segment is 'B'", pytest.approx(1), pytest.approx(0.5)],
    ]
    assert profiles.put_off.observed.value == pytest.approx(-0.4, abs=0.01)
    assert len(profiles.plot(Figure().subplots()).get_yticklabels()) == 2
    unchecked = wn.uplift_profiles(*ab, minimize=True)
    assert unchecked.persuaded.predicted == pytest.approx(-0.4)
    assert "not checked against outcomes" in repr(unchecked)


def test_nobody_is_put_off_where_the_model_says_so():
    table = ab_table(b_control_successes=0)
    assert wn.uplift_profiles(wn.UpliftTree(honest=False).fit(table, "y", treatment="arm"), table).put_off is None
