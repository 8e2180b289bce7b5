import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from commands import run, succeed

import winnable as wn
from winnable import threads
from winnable.engine import growing, jit

resource = pytest.importorskip("resource")

ROLES = {"y": "bought", "treatment": "group"}
DIE_WHILE_WRITING = """
import os, sys
from winnable.cli.main import main
os.fsync = lambda _: os.kill(os.getpid(), 9)
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def table():
    return wn.simulate_campaign(4_000).drop(columns="customer_id")


@pytest.fixture
def folder(tmp_path, table, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.to_csv("in.csv", index=False)
    wn.UpliftTree(control="No offer").fit(table, **ROLES).save("model.winnable")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_tree_grown_in_many_turns_is_the_same_tree(table, monkeypatch):
    def predictions():
        forests = (wn.UpliftForest(4, max_features=count, control="No offer", random_state=0) for count in (2, None))
        return [forest.fit(table, **ROLES).predict(table) for forest in forests]

    at_once = predictions()
    monkeypatch.setattr(growing, "_VALUES_A_TURN", 0)
    np.testing.assert_array_equal(predictions(), at_once)


def test_ctrl_c_stops_threads_in_the_middle_of_their_trees(table, monkeypatch, request):
    # A shell starts its background jobs deaf to Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    grow, turns, first = growing._grow, [], threading.Lock()

    def take_turn(*arguments):
        if first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert threads._abandoned.get().wait(60)
        turns.append(grow(*arguments))

    monkeypatch.setattr(growing, "_VALUES_A_TURN", 0)
    monkeypatch.setattr(growing, "_grow", take_turn)
    with pytest.raises(KeyboardInterrupt):
        wn.UpliftForest(50, center=False, n_jobs=2, control="No offer").fit(table, **ROLES)
    assert len(turns) <= 2


@pytest.mark.parametrize(
    "command",
    [
        "score model.winnable in.csv --out out.csv",
        "score model.winnable in.csv --out out.parquet",
        "fit in.csv --treatment group --control Offer --outcome bought --model tree --out run",
    ],
)
def test_a_full_disk_leaves_earlier_output_whole(folder, command):
    succeed(*command.split())
    before, limits = contents(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        result = run(*command.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.status == 2
    assert "space" in result.err
    assert contents(folder) == before


def test_a_killed_process_leaves_earlier_output_whole(folder):
    (folder / "out.csv").write_text("earlier")
    command = [sys.executable, "-c", DIE_WHILE_WRITING, "score", "model.winnable", "in.csv", "--out", "out.csv"]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert (folder / "out.csv").read_text() == "earlier"


def test_a_kernel_is_never_loaded_from_the_cache_of_other_code(tmp_path, monkeypatch):
    def cache_name(engine_source):
        (tmp_path / "inner.py").write_text(engine_source)
        jit._edition.cache_clear()

        def double(x):
            return 2 * x

        return jit.kernel(double)._cache._impl.filename_base

    monkeypatch.setattr(jit, "__file__", str(tmp_path / "jit.py"))
    assert cache_name("old") == cache_name("old") != cache_name("new")
    jit._edition.cache_clear()
