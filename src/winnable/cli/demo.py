"""`winnable demo`."""

import shlex
from pathlib import Path
from typing import Any

from winnable.cli import terminal
from winnable.cli.options import DEFAULT_SEED, OutFolder, Seed
from winnable.cli.wallet import wallet_demo

_CAMPAIGN = "campaign.csv"
_WALLET_FOLDER = "wallet"
_ROWS = 12_000
_ROLES: dict[str, Any] = {"treatment": "group", "control": "No offer", "outcome": "bought"}


def demo(*, out: OutFolder = Path("winnable-demo"), seed: Seed = DEFAULT_SEED) -> None:
    """Simulate a campaign and some customers' spend, fit models, and write their reports."""
    from winnable.data.simulate import simulate_campaign
    from winnable.report.analysis import analyze
    from winnable.workflows.results import MODEL, check_folder, write_folder

    check_folder(out)
    check_folder(out / _WALLET_FOLDER)
    campaign = simulate_campaign(_ROWS, random_state=seed)
    terminal.say(f"Simulated a shop's offer to {_ROWS:,} customers. It wins some back, and puts others off.\n")
    analysis = analyze(campaign, random_state=seed, ignore="customer_id", **_ROLES)
    files = {_CAMPAIGN: campaign.to_csv(index=False, lineterminator="\n"), **analysis.files()}
    terminal.deliver(repr(analysis), write_folder(out, files))
    terminal.say("\nSimulated business customers too, to estimate how much of their spend is left to win.\n")
    wallet_demo(out / _WALLET_FOLDER, seed)
    options = [word for role, value in _ROLES.items() for word in (f"--{role}", value)]
    terminal.say("\nOpen the reports in a browser. Then try the same steps by hand:")
    for words in (
        ["fit", out / _CAMPAIGN, *options, "--out", out / "run"],
        ["score", out / MODEL, out / _CAMPAIGN, "--out", out / "scores.csv"],
    ):
        terminal.say(f"  winnable {shlex.join(map(str, words))}")
