"""The plan and its profit, in plain words."""

from dataclasses import dataclass

from winnable.decisions.price_list import Amount
from winnable.decisions.profit import Payoff
from winnable.evaluation.estimate import Estimate
from winnable.report.numbers import p_value, percent, whole
from winnable.report.scale import Answer, Scale, arm_name
from winnable.workflows.fit.findings import Description, Findings
from winnable.workflows.fit.money import Money

# A plan that leaves out fewer than this is called everyone.
_NEARLY_ALL = 0.995


@dataclass(frozen=True)
class PlanStatement:
    """What the person who signs the budget reads first."""

    headline: str
    sentences: list[str]


def plan_statement(findings: Findings) -> PlanStatement | None:
    if (money := findings.money) is None:
        return None
    data, plan, scale, n_rows = findings.data, money.best, Scale.of_money(findings.data), money.list_rows
    by = f", chosen by {findings.contest.best_score}" if findings.contest and plan.share < _NEARLY_ALL else ""
    if not plan.share:
        return PlanStatement("The plan: treat nobody.", [_why_nobody(data), _against_everybody(plan, data, n_rows)])
    headline = f"The plan: treat {'everybody' if plan.share == 1 else share_text(plan.share)}{by}."
    given = [(label, share) for label, share in zip(data.arms.treatments, plan.shares, strict=True) if share]
    mix = ", ".join(f"{whole(share * n_rows)} with “{arm_name(data, label)}”" for label, share in given)
    mix = mix if len(given) > 1 else f"all with “{arm_name(data, given[0][0])}”"
    sentences = [
        f"On a list of {whole(n_rows)} {data.people} like these, that is {whole(plan.share * n_rows)}"
        f"{f' ({mix})' * (len(plan.shares) > 1)}, at a cost of {scale.total(plan.cost * n_rows)}.",
        f"The profit after costs is estimated at {scale.stated(plan.profit.scaled(n_rows))}.",
    ]
    if plan.profit.lower <= 0:
        sentences.append("That is the best bet on this evidence, but no profit has been shown: it may lose money.")
    return PlanStatement(headline, [*sentences, _against_everybody(plan, data, n_rows)])


def share_that_pays(question: str, plan: Payoff, data: Description, is_ranked: bool) -> Answer:
    scale, everybody = Scale.of_money(data), _against_everybody(plan, data)
    if len(data.arms.treatments) > 1:
        everybody = f"{everybody} This is with no other treatment on offer.".strip()
    if not plan.share:
        if plan.everybody.upper < 0 or plan.everybody.lower > 0:
            return Answer(question, "Nobody", f"{_why_nobody(data)} {everybody}", "no")
        return Answer(question, "Perhaps nobody", f"{_why_nobody(data)} {everybody}")
    verdict = share_verdict(plan.share, is_ranked)
    detail = f"After costs, expect {scale.stated(plan.profit)} per head."
    if plan.profit.lower <= 0:
        return Answer(question, f"Perhaps {verdict.lower()}", f"{detail} No profit has been shown. {everybody}".strip())
    return Answer(question, verdict, f"{detail} {everybody}".strip(), "yes")


def share_verdict(share: float, is_ranked: bool) -> str:
    return "Everyone" if share >= _NEARLY_ALL else f"{'The best' if is_ranked else 'About'} {share_text(share)}"


def share_text(share: float) -> str:
    """Never 0% for some, or 100% for not all."""
    return percent(share, 0 if 0.01 <= share <= 0.99 or share in (0, 1) else 1 if 0.001 <= share <= 0.999 else 3)


def choices(money: Money, data: Description) -> list[tuple[str, Estimate]]:
    """Each way to choose whom to treat, and its profit per head over treating nobody."""
    best, several = money.best, len(money.alone) > 1
    rows = [(f"The plan ({share_text(best.share)})", best.profit)] if best.share else []
    if best.buyers is not None and 0 < best.share < _NEARLY_ALL:
        rows.append((f"The {share_text(best.share)} {likeliest(data)}", best.buyers.gain_at(best.share)))
    for label, payoff in money.alone.items():
        rows.append(("Everybody" + f": {arm_name(data, label)}" * several, payoff.everybody))
    return rows


def earnings(findings: Findings) -> list[str]:
    """For the terminal."""
    data, lines = findings.data, []
    if findings.money is not None and (plan := plan_statement(findings)) is not None:
        scale = Scale.of_money(data)
        lines += ["", plan.headline, *(f"  {sentence}" for sentence in plan.sentences if sentence)]
        lines += ["", "Profit per head, against treating nobody"]
        lines += [f"  {name}: {scale.stated(profit)}" for name, profit in choices(findings.money, data)]
    if (contest := findings.contest) is not None and (len(contest.payoffs) > 1 or findings.money is None):
        scale = contest_scale(data)
        lines += ["", contest_verdict(findings)]
        for name, payoff in contest.payoffs.items():
            lines.append(f"  {name}: treats {share_text(payoff.share)}, for {scale.stated(payoff.profit)} per head")
    return lines


def contest_scale(data: Description) -> Scale:
    return Scale.of(data) if data.roles.prices is None else Scale.of_money(data)


def contest_verdict(findings: Findings) -> str:
    contest, scale = findings.contest, contest_scale(findings.data)
    assert contest is not None
    if not contest.gaps:
        return f"What {contest.best} brings, against treating nobody."
    gap, verb = contest.gaps[0], "does best" if findings.data.roles.prices is None else "earns most"
    if not gap.difference.variance:
        return f"{gap.first} and {gap.second} lead to the same plan, so neither does better."
    lead = f"{scale.stated(gap.difference)} per head, {p_value(gap.p_value)}"
    if gap.is_shown:
        return f"{gap.first} {verb}. It beats {gap.second} by {lead}."
    return f"{gap.first} {verb} on these rows, but its lead over {gap.second} may be chance: {lead}."


def terms(data: Description) -> list[tuple[str, str]]:
    """The prices and limits that every figure in money rests on."""
    if (prices := data.roles.prices) is None:
        return []
    scale, limits, prices = Scale.of_money(data), data.roles.limits, prices.for_arms(data.arms)

    def text(amount: Amount) -> str:
        return f"each row's “{amount}”" if isinstance(amount, str) else scale.price(amount)

    def by_arm(amounts: dict) -> str:
        if len(set(amounts.values())) == 1:
            return text(next(iter(amounts.values())))
        return ", ".join(f"{text(amount)} for “{arm_name(data, label)}”" for label, amount in amounts.items())

    unit = "harm avoided" if data.outcome.minimize else "success"
    unit = unit if data.outcome.is_rate else f"unit of “{data.outcome.name}”" + " avoided" * data.outcome.minimize
    kept = f", of which {prices.margin * 100:g}% is kept" * (prices.margin != 1)
    rows = [
        ("Value", f"{text(prices.value)} for each {unit}{kept}"),
        ("Cost", f"{by_arm(dict(prices.cost))} for each one treated"),
    ]
    if prices.conversion_cost:
        rows.append(("Cost on conversion", by_arm(dict(prices.conversion_cost))))
    bounds = [] if limits.budget is None else [f"a budget of {scale.price(limits.budget)}"]
    bounds += [] if limits.max_contacts is None else [f"at most {whole(limits.max_contacts)} treated"]
    caps = limits.for_treatments(data.arms.treatments).caps
    bounds += [f"at most {whole(cap)} with “{arm_name(data, label)}”" for label, cap in caps.items()]
    on_list = f", on a list of {whole(data.roles.list_rows or data.n_rows)} {data.people}"
    rows.append(("Limits", "; ".join(bounds) + on_list if bounds else "no budget, and no cap on contacts"))
    return [(name, f"{said[0].upper()}{said[1:]}.") for name, said in rows]


def likeliest(data: Description) -> str:
    if data.outcome.minimize:
        return "most at risk"
    return "with the best prospects" if data.survival is not None or data.is_trial else "likeliest buyers"


def _why_nobody(data: Description) -> str:
    return f"{'Within the limits, nobody' if data.roles.limits else 'Nobody'} is expected to repay the cost."


def _against_everybody(plan: Payoff, data: Description, n_rows: int | None = None) -> str:
    """Per head, or for a list of `n_rows`. It is called a fair alternative only where it is expected to pay."""
    scale, everybody = Scale.of_money(data), plan.everybody
    if plan.shares.max() >= _NEARLY_ALL:
        return ""
    subject = "Treating everybody"
    if len(plan.shares) > 1:
        subject = "Giving everybody the best single treatment"
    earns = scale.stated(everybody.scaled(n_rows)) if n_rows else f"{scale.stated(everybody)} per head"
    if everybody.value < 0:
        return f"{subject} is expected to lose money: {earns}."
    if data.roles.limits:
        return f"{subject}, whatever the limits, would earn {earns}."
    if plan.over_everybody.lower > 0:
        return f"{subject} would earn less: {earns}."
    return f"{subject} would earn {earns}, which may be as good."
