import runpy
from pathlib import Path

from winnable.workflows.models import MODELS

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_two_plain_models_chase_the_outcome_and_miss_a_weak_uplift():
    example = runpy.run_path(str(EXAMPLES / "campaign.py"))
    table, lead = example["main"]()
    assert {type(model).__name__ for model in example["METHODS"].values()} == set(MODELS.values())
    assert table.loc["auto", "lower"] > 0
    assert lead.lower > 0
    assert table.loc["auto", "from_habits"] < 0.5 < table.loc[example["PLAIN_TWO_MODELS"], "from_habits"]


def test_the_trial_finds_its_marker_and_lowers_the_harm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    analysis, policy, true_change = runpy.run_path(str(EXAMPLES / "trial.py"))["main"]()
    assert analysis.findings.drivers["drug"][0].feature == "marker"
    assert policy.over_nobody.lower < true_change < policy.over_nobody.upper < 0
    assert policy.over_everybody["drug"].upper < 0
    assert analysis.model.outcome_.span == 1
    assert (tmp_path / "trial" / "report.html").is_file()
