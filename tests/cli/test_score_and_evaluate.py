import numpy as np
import pandas as pd
import pytest
from campaigns import AB, confounded_table, saved, summary_in
from commands import refusal, succeed
from tables import ab_table

import winnable as wn
from winnable.workflows.wallet.demo import demo_model, simulate_customers


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.winnable"
    wn.UpliftTree(honest=False, prune=None).fit(ab_table(), "y", treatment="arm").save(path)
    return path


def test_rows_keep_their_order_and_their_spelling(model, tmp_path):
    (tmp_path / "new.csv").write_text("id,Segment,note\n00123,B,=1+1\n00007,A,1.50\n")
    result = succeed("score", model, tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    scored = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert scored.pop("uplift").astype(float).tolist() == pytest.approx([-0.4, 0.2])
    assert scored.to_dict("list") == {"id": ["00123", "00007"], "Segment": ["B", "A"], "note": ["'=1+1", "1.50"]}
    assert "1 cell" in result.err
    succeed("score", model, tmp_path / "new.csv", "--out", tmp_path / "out.csv", "--verbatim")
    assert pd.read_csv(tmp_path / "out.csv")["note"][0] == "=1+1"


def test_new_values_are_counted_once_over_all_batches(model, tmp_path):
    pd.DataFrame({"segment": ["A", "C", None] * 100_000}).to_parquet(tmp_path / "new.parquet", row_group_size=50_000)
    notes = succeed("score", model, tmp_path / "new.parquet", "--out", tmp_path / "out.parquet").err
    assert notes.count("never seen") == 1
    assert "100,000 rows with a new category in 'segment'; 100,000 rows with a blank" in notes
    assert pd.read_parquet(tmp_path / "out.parquet")["uplift"].notna().sum() == 300_000


def test_a_wallet_model_scores_too(tmp_path):
    customers = simulate_customers(300)
    fitted = demo_model(customers).fit(customers)
    fitted.save(tmp_path / "wallet.winnable")
    succeed("score", tmp_path / "wallet.winnable", saved(customers, tmp_path), "--out", tmp_path / "out.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["wallet"], fitted.predict(customers), rtol=1e-5)


def test_score_refuses_what_it_cannot_do(model, tmp_path):
    data, out = saved(ab_table(), tmp_path), tmp_path / "out.csv"
    assert "not a winnable model" in refusal("score", data, data, "--out", out)
    assert "'.parquet'" in refusal("score", model, data, "--out", tmp_path / "out.json")
    assert "'segment'" in refusal("score", model, saved(ab_table()[["y"]], tmp_path), "--out", out)
    assert "already has" in refusal("score", model, saved(ab_table().assign(uplift=1), tmp_path), "--out", out)
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.setattr("winnable.report.charts.figure", lambda *_: "")

    def run(table, *options):
        succeed("evaluate", saved(table, tmp_path), *AB, *options, "--out", tmp_path / "run")
        assert sorted(path.name for path in (tmp_path / "run").iterdir()) == ["report.html", "summary.json"]
        return summary_in(tmp_path / "run")["arms"]

    return run


def scored_ab():
    table = ab_table()
    return table.assign(good=(table["segment"] == "A") * 1, bad=(table["segment"] == "B") * 1, flat=0.5)


def test_only_the_named_score_is_evaluated(evaluate):
    arm = evaluate(scored_ab().assign(id=range(400), seen="03/04/2025"), "--score", "good")["1"]
    assert (arm["effect"], arm["auuc"], list(arm["scores"])) == (pytest.approx(-0.1), pytest.approx(0.075), ["good"])


def test_scores_are_compared_in_pairs(evaluate):
    arm = evaluate(scored_ab(), "--score", "good", "--score", "bad,flat")["1"]
    assert [score["auuc"] for score in arm["scores"].values()] == pytest.approx([0.075, -0.075, 0])
    assert [pair["difference"] for pair in arm["comparisons"]] == pytest.approx([0.15, 0.075, -0.075])


def test_for_a_harm_the_lowest_scores_come_first(evaluate):
    arm = evaluate(scored_ab(), "--score", "good", "--minimize")["1"]
    assert (arm["effect"], arm["auuc"], arm["share_to_treat"]) == pytest.approx((-0.1, 0.075, 0.5))


def test_a_score_named_for_a_treatment_is_judged_for_it_alone(evaluate):
    table = scored_ab().rename(columns={"good": "uplift_1"})
    arms = evaluate(pd.concat([table, table.query("arm == 1").assign(arm=2)]), "--control", "0", "--score", "uplift_1")
    assert (arms["1"]["auuc"], arms["2"]["auuc"]) == (pytest.approx(0.075), None)


def test_observational_scores_need_something_to_correct_with(evaluate, tmp_path):
    table, options = confounded_table(), ("--score", "need", "--assignment", "observational")
    assert "--features" in refusal("evaluate", saved(table, tmp_path), *AB, *options, "--out", tmp_path / "run")
    assert evaluate(table, *options, "--features", "need")["1"]["effect"] == pytest.approx(1, abs=0.15)
