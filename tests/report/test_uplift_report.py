import base64
import re
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from browser import DESK, PHONE, chromium, open_report  # noqa: F401
from campaigns import LinearUplift, censored_trial, step_table
from statsmodels.stats.proportion import confint_proportions_2indep

import winnable as wn
from winnable.evaluation.estimate import Estimate
from winnable.report.numbers import amount, cents, p_value
from winnable.report.page import figure
from winnable.report.scale import Scale

ODD = [
    "<script>alert(1)</script>",
    "$a$ and $\\b$",
    "=1+1",
    "O'Brien & Söhne 顧客",
    "W" * 120,
    "long words " * 14 + "end",
]


def analyze(table, **options):
    return wn.analyze(table, **{"treatment": "arm", "outcome": "y", "model": LinearUplift()} | options)


def written(analysis, folder):
    (folder / "report.html").write_text(analysis.report, encoding="utf-8")
    return folder / "report.html"


def drawn_text(source):
    return " ".join(ElementTree.fromstring(base64.b64decode(source.split(",")[1])).itertext())


@pytest.fixture(scope="module")
def with_signal():
    return analyze(step_table(3_000))


@pytest.mark.parametrize("width", [PHONE, DESK])
def test_the_report_opens_with_three_answers(with_signal, open_report, tmp_path, width):  # noqa: F811
    page = open_report(written(with_signal, tmp_path), width)
    assert page.locator(".lead").inner_text().startswith("People differ")
    questions = ["Did the campaign work?", "Does targeting beat random?", "What share is worth treating?"]
    assert page.locator(".answer h3").all_inner_texts() == questions
    assert (
        page.locator(".verdict").first.inner_text()
        == f"Yes: {100 * with_signal.to_frame()['effect'].item():+.1f} points"
    )
    assert page.locator("figure img:visible").count() == 3
    assert page.locator(".driver h4").first.inner_text() == "x0"
    assert not re.search(r"\b(nan|inf|None\b(?! for|\.))", page.inner_text("body"))


def test_with_prices_it_shows_profit_beside_the_rivals_and_readable_rules(open_report, tmp_path):  # noqa: F811
    page = open_report(written(analyze(step_table(3_000, effect=0.4), value=10, cost=2), tmp_path), PHONE)
    choices = page.locator("#money td:first-child").all_inner_texts()
    assert (choices[0][:8], choices[1][-16:], choices[2]) == ("The plan", "likeliest buyers", "Everybody")
    assert page.inner_text("main").startswith("The plan: treat")
    assert "After costs" in page.locator(".answer").last.inner_text()
    assert "x0" in page.locator("#rules td").first.inner_text()
    assert page.locator(".types tbody tr").count() == 4


def test_with_no_evidence_it_says_so_first_and_claims_no_driver(open_report, tmp_path):  # noqa: F811
    page = open_report(written(analyze(step_table(1_000, effect=0)), tmp_path))
    assert page.inner_text("main").startswith("There is no evidence that people differ")
    assert page.locator(".driver, .group, #rules").count() == 0
    assert not page.locator(".importance").is_visible()


def test_eight_treatments_with_odd_long_labels_stay_text_and_fit_a_phone_and_paper(open_report, tmp_path):  # noqa: F811
    rng, labels = np.random.default_rng(0), [*ODD, "b", "c", "none"]
    table = step_table(4_500, columns=2).assign(arm=rng.choice(labels, 4_500), kind=rng.choice(ODD, 4_500))
    moved = table["kind"].isin(ODD[::2]) & table["arm"].isin(ODD[:3])
    table = table.assign(y=table["y"] + 3 * moved).rename(columns={"y": ODD[4], "kind": ODD[0], "arm": ODD[1]})
    analysis = analyze(table, treatment=ODD[1], outcome=ODD[4], control="none", model="tree", vouch=ODD[0])
    page = open_report(written(analysis, tmp_path), PHONE)
    assert sorted(page.locator(".verdicts a").all_inner_texts()) == sorted(labels[:-1])
    assert page.locator(".driver h4").first.inner_text() == ODD[0]
    assert "<script>" in drawn_text(page.locator(".tree img").get_attribute("src"))
    page.set_viewport_size({"width": 680, "height": 900})
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 680


def test_survival_curves_differ_by_more_than_colour(open_report, tmp_path):  # noqa: F811
    table = censored_trial().replace({"arm": {0: "$a$", 1: ODD[4]}})
    analysis = analyze(table, outcome=None, time="t", event="died", horizon=1, control="$a$")
    source = open_report(written(analysis, tmp_path), PHONE).locator("#effects img").get_attribute("src")
    assert "$a$" in drawn_text(source)
    assert len(set(re.findall(rb"stroke-dasharray: [\d.,]+", base64.b64decode(source.split(",")[1])))) == 2


def test_a_saved_model_that_cannot_rank_is_not_recommended(with_signal):
    flat = wn.Analysis(replace(with_signal.findings, importance=0 * with_signal.findings.importance))
    assert "cannot target" in repr(flat)
    assert "cannot target" not in repr(with_signal)


def test_size_does_not_grow_with_rows(with_signal):
    assert len(analyze(step_table(60_000)).report) < 1.2 * len(with_signal.report) < 400_000


def test_a_figure_survives_control_characters_and_leaves_settings_alone():
    before = matplotlib.rcParams["font.size"], matplotlib.rcParams["svg.fonttype"]
    assert "ab" in drawn_text(figure(lambda ax: ax.set_title("a\x01b")))
    assert (matplotlib.rcParams["font.size"], matplotlib.rcParams["svg.fonttype"]) == before


def test_numbers_read_as_people_write_them():
    assert [amount(value) for value in (1794.3, -0.012345, 0, np.nan)] == ["1,794", "−0.0123", "0", "–"]
    assert [p_value(p) for p in (1e-9, 0.0432)] == ["p < 0.0001", "p = 0.043"]
    rate, money = Scale("", is_rate=True, minimize=False), Scale("", is_rate=False, minimize=False)
    assert rate.stated(Estimate(0.04523, 0.00323)) == "+4.5 points (95% interval +3.9 to +5.2)"
    assert money.stated(Estimate(1794.3, 671)) == "+1,794 (95% interval +479 to +3,109)"
    assert money.stated(Estimate(-0.002, 0.1)) == "−0.002 (95% interval −0.20 to +0.19)"
    assert replace(money, currency="£").number(Estimate(-2, 1)) == "−£2.00"
    assert (cents(-0.002), cents(1234.5)) == ("−0.0020", "1,234.50")


def test_a_report_to_forward_states_its_terms_in_the_readers_words():
    rng = np.random.default_rng(0)
    member, arm = rng.integers(0, 2, (2, 2_000))
    table = pd.DataFrame({"member": member, "arm": arm, "y": rng.random(2_000) < 0.6 - 0.4 * arm * member})
    options = {"value": 50, "cost": 1.5, "budget": 9_000, "title": "Spring <b>", "currency": "€", "minimize": True}
    analysis = analyze(table, model="tree", **options)
    for words in (
        "<h1>Spring &lt;b&gt;",
        "€1.50 for each",
        "budget of €9,000",
        "is a member",
        "patients",
        "the risk of",
    ):
        assert words in analysis.report
    counts = table.groupby("arm")["y"].agg(["sum", "count"]).to_numpy()[::-1].ravel()
    relative = analysis.summary()["arms"]["1"]["relative_effect"]
    ends = confint_proportions_2indep(*counts, compare="ratio")
    assert (relative["lower"] + 1, relative["upper"] + 1) == pytest.approx(ends, abs=0.02)
