"""`winnable demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from winnable.cli import terminal
from winnable.cli.options import DEFAULT_SEED, OutFolder, Reading, Seed, as_options
from winnable.cli.target import describe_list
from winnable.cli.wallet import WALLETS, wallet_demo

if TYPE_CHECKING:
    import pandas as pd

_CAMPAIGN, _WALLET_FOLDER, _LIST = "campaign.csv", "wallet", "list.csv"
_ROWS = 12_000
_TYPICAL_VALUE = 2_500
_ROLES: dict[str, Any] = {"treatment": "group", "control": "No offer", "outcome": "bought"}


def demo(*, out: OutFolder = Path("winnable-demo"), seed: Seed = DEFAULT_SEED) -> None:
    """Run the whole story on simulated customers: experiment, uplift, wallets, budget, list and profit."""
    from winnable.workflows.results import MODEL, REPORT, SUMMARY, check_folder
    from winnable.workflows.wallet.demo import simulate_prospects

    wallet_files = [Path(_WALLET_FOLDER, name) for name in ("customers.csv", WALLETS, MODEL, REPORT, SUMMARY)]
    check_folder(out, "demo", [_CAMPAIGN, _LIST, *wallet_files])
    model = _experiment(out, seed)
    prospects = simulate_prospects(seed)
    terminal.say(f"\n2. Wallets. How much do {len(prospects):,} other customers spend with rivals?\n")
    wallet_demo(out / _WALLET_FOLDER, seed, prospects.drop(columns="true_uplift"))
    _list(model, prospects, out, seed)
    _suggest_steps(out)


def _experiment(out: Path, seed: int) -> Any:
    from winnable.data.simulate import simulate_campaign
    from winnable.report.analysis import analyze
    from winnable.workflows.results import SUMMARY, to_json, write_folder
    from winnable.workflows.wallet.demo import COST

    campaign = simulate_campaign(_ROWS, random_state=seed)
    terminal.say(
        f"1. The experiment. A simulated supplier tried an offer on a random part of {_ROWS:,} customers.\n"
        f"   An offer costs {COST}, and a purchase is typically worth {_TYPICAL_VALUE:,}.\n"
    )
    analysis = analyze(campaign, random_state=seed, ignore="customer_id", value=_TYPICAL_VALUE, cost=COST, **_ROLES)
    files = {_CAMPAIGN: campaign.to_csv(index=False, lineterminator="\n"), **analysis.files()}
    files[SUMMARY] = to_json(analysis.summary() | {"demo": True})
    terminal.deliver(repr(analysis), write_folder(out, files))
    return analysis.model


def _list(model: Any, prospects: "pd.DataFrame", out: Path, seed: int) -> None:
    from winnable.decisions.constraints import Limits
    from winnable.decisions.price_list import PriceList
    from winnable.workflows.target.job import Campaign, target_table
    from winnable.workflows.wallet.demo import BUDGET, COST, MARGIN, true_profits

    terminal.say(f"\n3. The list. The budget is {BUDGET:,}, and a purchase is worth {MARGIN:.0%} of the headroom.\n")
    campaign = Campaign(PriceList("headroom", {None: COST}, {}, MARGIN), Limits(BUDGET), seed=seed)
    with Reading().open(out / _WALLET_FOLDER / WALLETS) as table:
        chosen, written = target_table(model, table, campaign, out / _LIST)
    terminal.deliver(describe_list(chosen, BUDGET), [written.path])
    terminal.say("\n4. The profit. These customers are simulated, so we know what each list would really earn.\n")
    profits = true_profits(prospects, model, chosen.action)
    cells = [[name, f"{offers:,}", f"{profit:,.0f}"] for name, (offers, profit) in profits.items()]
    terminal.say(terminal.aligned([["choose by", "offers", "profit"], *cells]))


def _suggest_steps(out: Path) -> None:
    from winnable.workflows.results import MODEL
    from winnable.workflows.wallet.demo import BUDGET, COST, MARGIN

    money = as_options({"value_column": "headroom", "margin": MARGIN, "cost": COST, "budget": BUDGET})
    terminal.say("\nOpen the reports in a browser. Then try the same steps by hand:")
    terminal.suggest("fit", out / _CAMPAIGN, *as_options(_ROLES), "--out", out / "run")
    terminal.suggest("score", out / MODEL, out / _CAMPAIGN, "--explain", "--out", out / "scores.csv")
    terminal.suggest("target", out / MODEL, out / _WALLET_FOLDER / WALLETS, *money, "--out", out / _LIST)
