"""Profit in plain words."""

from winnable.evaluation.estimate import Estimate
from winnable.report.answer import Answer, nobody
from winnable.report.numbers import percent
from winnable.report.scale import Scale, arm_name
from winnable.workflows.fit.findings import Description
from winnable.workflows.fit.money import Money, Payoff

MONEY = Scale("profit", is_rate=False, minimize=False)


def share_that_pays(question: str, payoff: Payoff) -> Answer:
    curve, share = payoff.curve, payoff.share
    everybody = f"Treating everyone earns {MONEY.stated(payoff.everybody)} per head, after costs."
    if not payoff.can_rank:
        detail = f"{everybody} No better choice of rows has been shown."
        if share is None:
            return Answer(question, "Cannot tell", detail)
        return Answer(question, "Everyone", detail, "yes") if share else Answer(question, "Nobody", detail, "no")
    if not share:
        detail = f"Not even the best-scored were seen to repay their cost. {everybody}"
        return nobody(question, detail, curve.cutoff.upper)
    verdict = "Everyone" if share == 1 else f"The best {percent(share)}"
    lowest, highest = curve.cutoff.lower, curve.cutoff.upper
    detail = f"After costs, profit peaks at {percent(share)}: expect {MONEY.stated(curve.profit)} per head."
    if lowest < highest:
        detail += f" Any share from {percent(lowest)} to {percent(highest)} may be as good."
    if curve.profit.lower <= 0:
        return Answer(question, f"Perhaps {verdict.lower()}", f"{detail} It is not shown to beat treating nobody.")
    if share < highest == 1 and curve.over_everybody.lower <= 0:
        verdict = f"{percent(lowest)} to 100%"
    return Answer(question, verdict, detail, "yes")


def choices(money: Money, data: Description) -> list[tuple[str, Estimate]]:
    """Each way to choose whom to treat, and its profit per head over treating nobody."""
    best, several = money.best, len(money.alone) > 1
    rows = [("By predicted profit", best.curve.profit)]
    if best.buyers is not None and 0 < best.curve.share < 1:
        rows.append((f"The {percent(best.curve.share)} {likeliest(data)}", best.buyers))
    for label, payoff in money.alone.items():
        rows.append(("Everybody" + f": {arm_name(data, label)}" * several, payoff.everybody))
    return rows


def earnings(money: Money, data: Description) -> list[str]:
    lines = [f"  {name}: {MONEY.stated(profit)}" for name, profit in choices(money, data)]
    return ["Profit per head on held-out rows, against treating nobody", *lines]


def likeliest(data: Description) -> str:
    if data.outcome.minimize:
        return "most at risk"
    return "with the best prospects" if data.survival is not None else "likeliest buyers"
