import pandas as pd
from commands import refusal, succeed

import winnable as wn

RATES = ("plan", "--base-rate", 0.05, "--effect", 0.01)


def test_plan_prints_the_rows_and_writes_its_curve(tmp_path):
    plan = wn.plan_experiment(base_rate=0.05, effect=0.01, n_treatments=2)
    assert f"{plan.rows_for_effect:,} rows" in succeed(*RATES, "--treatments", 2, "--out", tmp_path / "power.csv").out
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "power.csv"), plan.power_curve())
    succeed(*RATES, "--out", tmp_path / "power.png")
    assert (tmp_path / "power.png").read_bytes().startswith(b"\x89PNG")


def test_plan_refuses_what_it_cannot_do(tmp_path):
    assert "--sd" in refusal("plan", "--effect", 1)
    assert "'power.doc'" in refusal(*RATES, "--out", tmp_path / "power.doc")
    assert not list(tmp_path.iterdir())
