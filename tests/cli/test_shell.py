import errno
import io
import os
import shlex
import signal
import subprocess
import sys

import numba
import pytest
from campaigns import AB, TREE, saved, summary_in
from commands import refusal, run, succeed
from tables import ab_table

import winnable as wn
from winnable import progress
from winnable.cli import terminal
from winnable.workflows.results import check_folder


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "winnable", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert "treatment" in result.stdout
    assert not {"numpy", "pandas", "numba"} & {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


def test_the_version_and_the_commands_are_shown():
    assert succeed("--version").out == f"winnable {wn.__version__}\n"
    assert "evaluate" in succeed().out


def test_usage_errors_are_short(tmp_path):
    assert refusal("fit", "data.csv") == "Error: Missing option '--out'.\nSee: winnable fit --help\n"
    assert "--seed" in refusal("fit", saved(ab_table(), tmp_path), *AB, "--seed", "-1", "--out", tmp_path)
    assert "'fits'" in refusal("fits")


def test_users_text_is_neither_markup_nor_an_escape(tmp_path):
    message = refusal("fit", tmp_path / "[red]\x1b[2J.csv", *AB, "--out", tmp_path)
    assert "[red]" in message
    assert "\x1b" not in message


def test_a_bad_folder_is_refused_before_the_data_are_read(tmp_path):
    (tmp_path / "file").touch()
    assert "is a file" in refusal("fit", "missing.csv", *AB, "--out", tmp_path / "file" / "run")


@pytest.fixture
def hang_up():
    """Sets how a hang-up is handled, which is otherwise up to whatever started the tests."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield lambda handler: signal.signal(signal.SIGHUP, handler)
    signal.signal(signal.SIGHUP, before)


def test_under_nohup_a_hang_up_stops_nothing(tmp_path, monkeypatch, hang_up):
    hang_up(signal.SIG_IGN)
    monkeypatch.setattr(os, "fsync", lambda _descriptor: signal.raise_signal(signal.SIGHUP))
    succeed("plan", "--base-rate", 0.05, "--effect", 0.01, "--out", tmp_path / "power.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["power.csv"]


def _fill_the_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("mishap", "status", "message"),
    [
        (_fill_the_disk, 2, "No space left"),
        (lambda: signal.raise_signal(signal.SIGINT), 130, "Stopped"),
        (lambda: signal.raise_signal(signal.SIGTERM), 143, "Stopped"),
        (lambda: signal.raise_signal(signal.SIGHUP), 129, "Stopped"),
    ],
)
def test_a_mishap_while_writing_leaves_earlier_output_whole(tmp_path, monkeypatch, hang_up, mishap, status, message):
    out, earlier = tmp_path / "run", dict.fromkeys(("model.winnable", "report.html", "summary.json"), "earlier")
    earlier["summary.json"] = '{"arms": {}, "control": 0, "model": "UpliftTree"}'
    out.mkdir()
    for name, text in earlier.items():
        (out / name).write_text(text)
    monkeypatch.setattr("winnable.report.analysis.uplift_report", lambda _findings: "later")
    monkeypatch.setattr(os, "fsync", lambda _descriptor: mishap())
    result = run("fit", saved(ab_table(3), tmp_path), *AB, *TREE, "--out", out)
    assert (result.status, message in result.err) == (status, True)
    assert {path.name: path.read_text() for path in out.iterdir()} == earlier


def test_compiling_is_announced_once_and_only_when_it_happens(capsys):
    kernels = numba.njit(lambda: 1), numba.njit(lambda: 2)
    for expected in (1, 0):
        with terminal.attended():
            assert sum(kernel() for kernel in kernels) == 3
        assert capsys.readouterr().err.count("Compiling") == expected


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    with terminal.attended(), progress.task("Reading [bold]x.csv", 2) as advance:
        advance(1)
    assert ("Reading [bold]x.csv" in screen.getvalue()) == is_terminal


def test_the_demo_finds_its_uplift_and_its_advice_works(tmp_path):
    out = tmp_path / "a demo"
    lines = succeed("demo", "--out", out).out.splitlines()
    assert summary_in(out)["arms"]["Offer"]["auuc_p_value"] < 0.0001
    assert (out / "wallet" / "report.html").is_file()
    ours, *rivals = (float(line.split()[-1].replace(",", "")) for line in lines[-10:-5])
    assert ours > 2 * max(rivals)
    listed = (out / "list.csv").read_bytes()
    fit, score, target = (shlex.split(line)[1:] for line in lines if line.startswith("  winnable"))
    succeed(*fit, *TREE)
    succeed(*score)
    succeed(*target)
    assert (out / "list.csv").read_bytes() == listed
    assert summary_in(out / "run")["features"] == summary_in(out)["features"]
    check_folder(out, "demo", ["campaign.csv"])
    assert "holds the results of fit" in refusal("demo", "--out", out / "run")


def test_a_repeatable_option_takes_several_values_at_once(tmp_path):
    data = tmp_path / "scored.csv"
    ab_table().assign(a=lambda rows: 1.0 * (rows["segment"] == "A"), b=1.0).to_csv(data, index=False)
    succeed("evaluate", data, "--score", "a", "b", *AB, "--out", tmp_path / "both")
    assert list(summary_in(tmp_path / "both")["arms"]["1"]["scores"]) == ["a", "b"]
    succeed("evaluate", "--score", "a", data, *AB, "--out", tmp_path / "one")
    assert "extra argument" in refusal("evaluate", data, "--score", "a", *AB, "b", "--out", tmp_path / "none")
