import hashlib

import numpy as np
import pytest
from campaigns import AB, saved, summary_in
from commands import refusal, succeed
from tables import ab_table


@pytest.fixture
def data(tmp_path):
    """At a value of 100 and a cost of 2, each row of A earns 18, and each row of B loses 42."""
    table = ab_table().iloc[np.tile(np.arange(400), 3)]
    in_a = table.pop("segment") == "A"
    return saved(table.assign(good=500 + 7 * in_a, backwards=1 - in_a, everyone=1), tmp_path)


def test_scores_on_any_scale_and_lists_are_compared_in_money(data, tmp_path):
    columns = ("--score", "backwards", "--score", "good", "--action", "everyone")
    result = succeed("evaluate", data, *AB, *columns, "--value", 100, "--cost", 2, "--currency", "£", "--out", tmp_path)
    summary = summary_in(tmp_path)
    profits = {name: one["per_head"]["value"] for name, one in summary["candidates"].items()}
    assert profits == pytest.approx({"good": 9, "backwards": 0, "everyone": -12})
    assert (summary["best_score"], summary["profit"]["share_to_treat"]) == ("good", 0.5)
    over_everyone = summary["differences"][1]
    assert (over_everyone["second"], over_everyone["difference"]) == ("everyone", pytest.approx(21))
    assert 0 < over_everyone["lower"] < 21 < over_everyone["upper"]
    assert "good earns most. It beats backwards by +£9.0" in result.out
    assert summary["input"]["sha256"] == hashlib.sha256(data.read_bytes()).hexdigest()


def test_limits_bind_every_candidate(data, tmp_path):
    options = ("--score", "good", "--action", "everyone", "--value", 100, "--cost", 2, "--budget", 240)
    assert "10% were kept" in succeed("evaluate", data, *AB, *options, "--out", tmp_path).err
    profits = [one["per_head"]["value"] for one in summary_in(tmp_path)["candidates"].values()]
    assert profits == pytest.approx([1.8, -1.2])


def test_a_list_alone_is_measured_without_prices(data, tmp_path):
    succeed("evaluate", data, *AB, "--action", "backwards", "--out", tmp_path)
    assert summary_in(tmp_path)["candidates"]["backwards"]["per_head"]["value"] == pytest.approx(-0.2)
    assert "but the arms are" in refusal("evaluate", data, *AB, "--action", "good", "--out", tmp_path)
    assert "--score or --action" in refusal("evaluate", data, *AB, "--out", tmp_path)
