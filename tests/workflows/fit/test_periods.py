import numpy as np
import pandas as pd
import pytest
from campaigns import AB, LinearUplift, saved, summary_in
from commands import succeed

import winnable as wn
from winnable.data.experiment import check_experiment
from winnable.errors import without_warnings
from winnable.evaluation.contrast import Contrast
from winnable.workflows.fit.periods import compare_periods, split_periods
from winnable.workflows.fit.repeats import Scored
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.study import Study


def waves(latest_slope, latest_effect=0.5, rows=2_000, seed=0):
    """Five monthly waves, in the first four of which the effect is 0.5 + x."""
    rng = np.random.default_rng(seed)
    month, x, arm = rng.integers(1, 6, rows), rng.normal(size=rows), rng.integers(0, 2, rows)
    effect = np.where(month == 5, latest_effect + latest_slope * x, 0.5 + x)
    sent = pd.to_datetime([f"2025-0{number}-01" for number in month])
    return pd.DataFrame({"sent": sent, "x": x, "arm": arm, "y": arm * effect + rng.normal(size=rows)})


def analyze(table, **options):
    return wn.analyze(table, treatment="arm", outcome="y", date="sent", model=LinearUplift(), **options)


def test_a_model_that_still_works_is_said_to():
    table = waves(1)
    analysis = analyze(table, value=1, cost=0.5)
    latest = analysis.summary()["latest_period"]
    assert (latest["since"], latest["rows"]) == ("2025-05-01", (table["sent"] == "2025-05-01").sum())
    assert latest["profit_per_head"]["lower"] < 0.4 < latest["profit_per_head"]["upper"]
    assert analysis.summary()["features"] == ["x"]
    assert "Does it still hold? Yes." in repr(analysis)


@pytest.mark.parametrize(("latest", "words"), [((-0.5, 0.5), "has got worse"), ((1, -0.5), "has changed")])
def test_a_change_in_the_latest_period_leads_the_report(latest, words):
    with pytest.warns(wn.WinnableWarning, match="from 2025-05-01 on differ"):
        analysis = analyze(waves(*latest))
    assert words in analysis.report.partition('id="effects"')[0]


def test_false_alarms_are_rare():
    rng, alarms = np.random.default_rng(0), []
    for _ in range(200):
        x, arm = rng.normal(size=500), rng.integers(0, 2, 500)
        experiment = check_experiment(None, arm * x + rng.normal(size=500), treatment=arm, for_fitting=False)
        study = Study(experiment, Roles("arm", "y", date="t"), "", {"t": rng.random(500)}, {}, None, [], {}, 0)
        with without_warnings():
            alarms.append(compare_periods(study, split_periods(study, 0), [Scored(Contrast.of(experiment), x)]))
    assert np.mean([one.has_changed for one in alarms]) <= 0.075


def test_evaluate_compares_periods_too(tmp_path):
    succeed("evaluate", saved(waves(-0.5), tmp_path), *AB, "--score", "x", "--date", "sent", "--out", tmp_path)
    assert summary_in(tmp_path)["latest_period"]["auuc"]["1"]["latest"]["upper"] < 0


def test_dates_that_cannot_be_used_are_refused():
    table = waves(1, rows=600)
    is_late = table["sent"] > "2025-04-15"
    faults = {"the same 'sent'": 3, "is text": "soon", "has blanks": table["sent"].mask(is_late)}
    for words, sent in faults.items():
        with pytest.raises(wn.InputError, match=words):
            analyze(table.assign(sent=sent))
    with pytest.raises(wn.InputError, match="fewer than 10 rows with 'sent' from 2025-05-01"):
        analyze(table.assign(arm=table["arm"] | is_late))
    with pytest.raises(wn.AssignmentError, match="sent"):
        analyze(table.assign(arm=table["arm"] | (is_late & (np.arange(600) % 4 > 0))))
