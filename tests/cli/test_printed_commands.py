"""Every command that winnable prints can be pasted into a shell and run, on the files that it wrote."""

import json
import re
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
import pytest
from campaigns import TREE, summary_in
from commands import succeed

from winnable.cli.terminal import suggest

AWKWARD = ["-10% off", "$5 off", 'the "big" one & more', "O'Brien", "a,b", "(x)|y", "end\\", "", "`id`", "@home", "é;*"]


def pasted(line):
    """The arguments that a real shell hands on."""
    show = f"winnable() {{ '{sys.executable}' -c 'import json, sys; print(json.dumps(sys.argv[1:]))' \"$@\"; }}"
    return json.loads(subprocess.run(["sh", "-c", f"{show}; {line}"], capture_output=True, check=True).stdout)


def split_as_windows_does(line):
    """The rules of Microsoft's C runtime. Outside quotes, there must be nothing that a shell would act on."""
    words, inside = [None], False
    for slashes, quotes, other in re.findall(r'(\\*)("+)|(.)', line):
        if other == " " and not inside:
            words.append(None)
            continue
        assert inside or not other or other not in "&|<>^(),;'@*$`"
        assert len(slashes) % 2 == 0
        text, count = other or slashes[::2], len(quotes)
        while count:
            step = 2 if inside and count > 1 else 1
            text, inside, count = text + '"' * (step - 1), inside ^ (step == 1), count - step
        words[-1] = (words[-1] or "") + text
    return words


def test_awkward_words_survive_a_posix_shell(capsys):
    suggest(Path("-x.csv"), *AWKWARD)
    assert pasted(capsys.readouterr().out) == ["./-x.csv", *AWKWARD]


def test_awkward_words_survive_windows(capsys, monkeypatch):
    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        suggest("fit", PureWindowsPath("C:/My data/a.csv"), "--control", "-10% off")
        suggest(*AWKWARD)
    both, command_prompt, _, powershell = map(str.strip, capsys.readouterr().out.splitlines())
    assert both == 'winnable fit "C:\\My data\\a.csv" --control "-10% off"'
    assert split_as_windows_does(command_prompt) == ["winnable", *AWKWARD]
    assert powershell.startswith("""winnable '-10% off' '$5 off' 'the "big" one & more' 'O''Brien' 'a,b'""")


def customers(arm, treatment, seed):
    """Where x is positive, the treatment makes people buy, and brings the event far sooner."""
    rng = np.random.default_rng(seed)
    return with_outcomes(pd.DataFrame({"-x": rng.normal(size=len(arm)).round(2), "arm": arm}), arm == treatment, rng)


def with_outcomes(table, treated, rng):
    moved = np.asarray(treated & (table.iloc[:, 0] > 0))
    time = rng.exponential(np.where(moved, 2, 20)).round(2) + 0.01
    bought = np.where(rng.random(len(table)) < 0.1 + 0.6 * moved, 1, 2)
    return table.assign(**{"won it": bought, "days": time.clip(max=15), "state": np.where(time < 15, "back", "away")})


CENSORED = ["--time", "days", "--event", "state", "--event-label", "back", "--horizon", 10, "--measure", "rmst"]


@pytest.mark.parametrize(
    ("control", "treatment", "outcome", "extension"),
    [
        ("No offer", "-10% off", ["--outcome", "won it", "--positive", 1], "csv"),
        ("=none", "$5, O'Brien", [*CENSORED, "--good-event"], "csv"),
        ("False", "True", ["--outcome", "won it", "--positive", 2, "--minimize"], "xlsx"),
    ],
)
def test_the_command_that_target_prints_measures_the_same_outcome(
    tmp_path, monkeypatch, control, treatment, outcome, extension
):
    monkeypatch.chdir(tmp_path)
    past = customers(np.resize([control, treatment], 800), treatment, 0)
    past.to_csv("past.csv", index=False)
    past[["-x"]].to_csv("new.csv", index=False)
    design = "--treatment", "arm", "--control", control, "--features", "-x"
    succeed("fit", "past.csv", *design, *outcome, *TREE, "--out", "run")
    path, prices = f"-my list.{extension}", ("--value", 10, "--cost", 1, "--max-contacts", 300, "--holdout", 0.5)
    told = succeed("target", "run/model.winnable", "new.csv", *prices, "--out", path).out
    is_text = extension == "csv"
    listed = pd.read_csv(path) if is_text else pd.read_excel(path, engine="openpyxl", dtype=str).astype({"-x": float})
    listed = with_outcomes(listed, listed["action"].astype(str).str.endswith(treatment), np.random.default_rng(1))
    (listed.to_csv if is_text else listed.to_excel)(path, index=False)
    succeed(*pasted(told.splitlines()[-1]), *TREE)
    first, second = summary_in(tmp_path / "run"), summary_in(tmp_path / "measured-1")
    for key in ("outcome", "positive", "minimize", "control"):
        assert first[key] == second[key]
    assert list(first["arms"]) == list(second["arms"])
    (before,), (after,) = first["arms"].values(), second["arms"].values()
    assert after["effect"] / before["effect"] == pytest.approx(2, abs=0.7)


@pytest.mark.parametrize("name", ["fit-censored", "fit-rmst_good_event"])
def test_a_released_censored_model_prints_a_command_that_runs(tmp_path, name):
    released, path = Path(__file__).parents[1] / "io" / "format_1", tmp_path / "list.csv"
    new = pd.concat([pd.read_parquet(released / "customers.parquet")] * 10)
    # With values of both signs, some rows gain whichever way the model's effect goes.
    new.assign(worth=np.repeat([10, -10], 80)).to_parquet(tmp_path / "new.parquet")
    job = released / f"{name}.winnable", tmp_path / "new.parquet"
    told = succeed(
        "target", *job, "--value-column", "worth", "--cost", 0, "--trust-scores", "--holdout", 0.5, "--out", path
    ).out
    listed = pd.read_csv(path, keep_default_na=False)
    listed.assign(time=np.random.default_rng(0).exponential(400, len(listed)) ** 2 / 1e4, event=1).to_csv(
        path, index=False
    )
    command = pasted(told.splitlines()[-1])
    assert ("--good-event" in command) == name.endswith("good_event")
    succeed(*command, *TREE)
