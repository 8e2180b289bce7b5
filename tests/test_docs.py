"""The manual and the README agree with the product. A page's examples run in order, in an empty folder."""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from commands import succeed

from winnable import api, limits
from winnable.cli.main import COMMANDS
from winnable.workflows.wallet.demo import simulate_prospects

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def commands(page):
    """The arguments of each `winnable` command in the page's shell examples."""
    lines = "".join(examples(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("winnable ")]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python")])
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in examples(page, "python"):
        exec(compile(block, page, "exec"), names)
    plt.close("all")


def test_the_command_line_quick_start_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo, *steps = commands("start-command-line.md")
    # The demo has tests of its own, and checks/install.py runs this page as it stands. Here only the demo's two
    # tables are written, and the fit takes a quicker model.
    assert demo == ["demo", "--out", "demo"]
    Path("demo/wallet").mkdir(parents=True)
    api.simulate_campaign(6_000).to_csv("demo/campaign.csv", index=False)
    simulate_prospects(seed=0).head(500).filter(regex="^(?!true_)").to_csv("demo/wallet/customers.csv", index=False)
    for arguments in steps:
        succeed(*arguments, *["--model", "tree"] * (arguments[0] == "fit"))
    assert Path("run/report.html").is_file()
    assert "uplift" in api.read_table("scores.xlsx")
    assert set(pd.read_csv("list.csv")["action"]) == {"Offer", "No offer"}


def test_a_log_becomes_a_call_list_in_three_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(examples("start-wallets.md", "python")[0], {})
    assert [succeed(*arguments) and arguments[0] for arguments in commands("start-wallets.md")] == [
        "rollup",
        "wallet",
        "target",
    ]
    listed = pd.read_csv("list.csv")
    offered = listed[listed["action"] == "Offer"]
    assert len(offered) == 300
    assert (offered["km_to_shop"] < 5.5).all()
    assert offered["headroom"].mean() > 1.5 * listed["headroom"].mean()


@pytest.fixture(scope="module")
def options():
    """Those of each command, as its help lists them."""
    return {name: set(OPTION.findall(succeed(name, "--help").out)) for name in (one.__name__ for one in COMMANDS)}


def test_shell_examples_use_only_their_commands_options(options):
    for page in PAGES:
        for name, *words in commands(page):
            assert {word for word in words if OPTION.fullmatch(word)} <= options[name], page


def test_options_named_in_the_text_exist(options):
    known = set().union(*options.values(), ["--version"])
    assert {
        (page, one)
        for page, text in PAGES.items()
        for one in re.findall(f"`({OPTION.pattern})", text)
        if one not in known
    } == set()


def test_the_limits_page_has_every_limit_and_its_value():
    rows = re.findall(r"\| ([\d,]+) \| `(\w+)` \|", PAGES["limits.md"])
    stated = {name: value for name, value in vars(limits).items() if name.isupper()}
    assert {name: int(value.replace(",", "")) for value, name in rows} == stated


def test_the_api_page_has_every_public_name_once():
    assert sorted(re.findall(r"^::: winnable\.api\.(\w+)$", PAGES["api.md"], re.MULTILINE)) == sorted(api.__all__)
