"""A command replaces its own earlier results, and nothing else that the user did not name."""

from itertools import permutations

import numpy as np
import openpyxl
import pandas as pd
import pytest
from campaigns import AB, TREE
from commands import refusal, succeed
from tables import ab_table

import winnable as wn


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """Each command that writes a folder, after one run into a folder with the command's name."""
    home, rng = tmp_path_factory.mktemp("jobs"), np.random.default_rng(0)
    ab_table().assign(score=lambda rows: 1.0 * (rows["segment"] == "A")).to_csv(home / "ab.csv", index=False)
    size, visits = rng.normal(size=(2, 300))
    spend = np.exp(3 + size + 0.3 * visits + rng.normal(0, 0.3, 300))
    pd.DataFrame({"size": size, "visits": visits, "spend": spend}).to_csv(home / "spend.csv", index=False)
    roles = "--spend", "spend", "--direct", "size", "--indirect", "visits", "--average-share", 0.4
    commands = {
        "fit": (home / "ab.csv", *AB, *TREE, "--ignore", "score"),
        "evaluate": (home / "ab.csv", *AB, "--score", "score"),
        "wallet": (home / "spend.csv", *roles),
    }
    for name, arguments in commands.items():
        succeed(name, *arguments, "--out", home / name)
    return home, commands


@pytest.mark.parametrize(("first", "second"), list(permutations(["fit", "evaluate", "wallet"], 2)))
def test_one_command_never_replaces_anothers_results(jobs, first, second):
    home, commands = jobs
    before = contents(home / first)
    assert f"holds the results of {first}" in refusal(second, *commands[second], "--out", home / first)
    assert contents(home / first) == before


@pytest.mark.parametrize("name", ["fit", "evaluate", "wallet"])
def test_a_command_replaces_its_own_results(jobs, name):
    home, commands = jobs
    (home / name / "report.html").write_text("earlier")
    succeed(name, *commands[name], "--out", home / name)
    assert (home / name / "report.html").read_text("utf-8") != "earlier"


def test_the_library_keeps_the_same_rule(jobs):
    analysis = wn.analyze(ab_table(), treatment="arm", outcome="y", model="tree")
    with pytest.raises(wn.InputError, match="holds the results of wallet"):
        analysis.save(jobs[0] / "wallet")


@pytest.mark.parametrize(
    ("command", "name"),
    [("fit", "report.html"), ("evaluate", "summary.json"), ("wallet", "wallets.csv"), ("demo", "campaign.csv")],
)
def test_a_users_own_file_of_the_same_name_is_kept(jobs, tmp_path, command, name):
    (tmp_path / name).write_text("mine")
    assert f"would replace {name!r}" in refusal(command, *jobs[1].get(command, ()), "--out", tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize("command", [["score"], ["target", "--value", 10, "--cost", 1]])
def test_a_workbook_never_loses_a_sheet(jobs, tmp_path, command):
    path, book = tmp_path / "book.xlsx", openpyxl.Workbook()
    for row in (["segment"], ["A"], ["B"]):
        book.active.append(row)
    book.create_sheet("Notes")["A1"] = "keep me"
    book.save(path)
    before, job = contents(tmp_path), (command[0], jobs[0] / "fit" / "model.winnable")
    for data in ([path, "--sheet", 1], [jobs[0] / "ab.csv"]):
        assert "'Sheet', 'Notes'" in refusal(*job, *data, *command[1:], "--out", path)
    assert contents(tmp_path) == before
    book["Notes"].delete_rows(1)
    book.save(path)
    succeed(*job, path, "--sheet", 1, *command[1:], "--out", path)
    assert wn.read_table(path)["segment"].tolist() == ["A", "B"]
