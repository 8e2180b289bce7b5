import json
import os
import socket
import subprocess
import sys
import zipfile
from http.client import HTTPConnection
from importlib.metadata import version
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from commands import succeed
from sklearn.linear_model import LogisticRegression
from tables import ab_table

import winnable as wn

RELEASED = Path(__file__).parent / "io" / "format_1"
CUSTOMERS = RELEASED / "customers.parquet"


class HomeMade(LogisticRegression):
    pass


def added_by_score(model_file, folder):
    succeed("score", model_file, CUSTOMERS, "--out", folder / "scores.parquet")
    return pd.read_parquet(folder / "scores.parquet").drop(columns=pd.read_parquet(CUSTOMERS).columns)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A model with several treatments, whose features are numbers, labels and booleans, some with blanks."""
    path = tmp_path_factory.mktemp("mlflow") / "model"
    wn.mlflow.save_model(wn.load(RELEASED / "fit-numeric_arms.winnable"), path)
    return path


@pytest.mark.parametrize("name", ["fit-plain", "wallet-known", "wallet-index", "wallet-attainable"])
def test_the_pyfunc_returns_the_columns_that_score_adds(tmp_path, name):
    wn.mlflow.save_model(file := RELEASED / f"{name}.winnable", tmp_path / "model")
    pyfunc, expected = mlflow.pyfunc.load_model(tmp_path / "model"), added_by_score(file, tmp_path)
    assert pyfunc.metadata.signature.outputs.input_names() == list(expected)
    table = pd.read_parquet(CUSTOMERS).astype({"plan": "category"}).iloc[::-1, ::-1]
    pd.testing.assert_frame_equal(pyfunc.predict(table), expected[::-1])
    needed = pyfunc.metadata.signature.inputs.required_input_names()
    with pytest.raises(mlflow.MlflowException, match=f"missing inputs ..{needed[-1]}"):
        pyfunc.predict(table.drop(columns=needed[-1]))


def test_it_holds_no_pickle_and_pins_what_it_needs(saved):
    files = {path.name for path in saved.rglob("*") if path.is_file()} - {"uv.lock", "pyproject.toml"}
    assert files == {"MLmodel", "conda.yaml", "python_env.yaml", "requirements.txt", "model.winnable"}
    with zipfile.ZipFile(saved / "data" / "model.winnable") as archive:
        assert {Path(name).suffix for name in archive.namelist()} == {".json", ".npy"}
    pins = dict(line.split("==") for line in (saved / "requirements.txt").read_text().splitlines())
    assert pins["winnable"] == wn.__version__
    assert all(pins[name] == version(name) for name in ("numpy", "numba", "pandas", "scikit-learn"))
    assert "mlflow" in pins and "skops" not in pins


def test_mlflows_own_server_loads_it_in_a_fresh_process_and_scores_json(saved, tmp_path):
    table, expected = pd.read_parquet(CUSTOMERS), added_by_score(saved / "data" / "model.winnable", tmp_path)
    environment = os.environ | {"__pyfunc_model_path__": str(saved)}
    # The test holds the port from the start, so a request can reach nothing but this server, and waits for it.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "--fd", str(descriptor), "mlflow.pyfunc.scoring_server.app:app"]
        server = subprocess.Popen(command, env=environment, pass_fds=[descriptor], cwd=tmp_path)

    def post(body):
        connection = HTTPConnection("127.0.0.1", port, timeout=300)
        connection.request("POST", "/invocations", json.dumps(body), {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            return response.status, json.load(response)

    try:
        records = json.loads(table.to_json(orient="records", date_format="iso", double_precision=15))
        for rows in (slice(None), *(slice(row, row + 1) for row in range(len(table)))):
            status, answer = post({"dataframe_records": records[rows]})
            assert status == 200, answer
            pd.testing.assert_frame_equal(pd.DataFrame(answer["predictions"]), expected[rows].reset_index(drop=True))
        status, answer = post({"dataframe_records": [records[0] | {"age": "old"}]})
        assert (status, "'age'" in json.dumps(answer)) == (400, True)
    finally:
        server.terminate()
        server.wait()


def test_a_logged_model_is_registered_and_keeps_its_trust(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    table = ab_table().assign(visits=lambda rows: rows.index % 7)
    model, rows = (
        wn.TwoModel(HomeMade(), assignment="random").fit(table, "y", treatment="arm"),
        table[["segment", "visits"]],
    )
    with pytest.raises(wn.ModelFileError, match="not trusted"):
        wn.mlflow.log_model(model)
    with mlflow.start_run():
        trusted = [f"{__name__}.HomeMade"]
        logged = wn.mlflow.log_model(model, registered_model_name="offer", trusted=trusted, input_example=rows[:2])
    for uri in (logged.model_uri, "models:/offer/1"):
        pyfunc = mlflow.pyfunc.load_model(uri)
        assert pyfunc.predict(rows)["uplift"].tolist() == model.predict(rows).tolist()
    assert isinstance(pyfunc.get_raw_model(), wn.TwoModel)
    assert f"skops=={version('skops')}" in Path(mlflow.pyfunc.get_model_dependencies(logged.model_uri)).read_text()


def test_mistakes_get_a_remedy_and_write_nothing(saved, tmp_path, monkeypatch):
    file = RELEASED / "fit-plain.winnable"
    for model, path, message in [
        (file, saved, "Name a new folder"),
        (wn.UpliftTree(), tmp_path / "a", "Call fit first"),
        (LogisticRegression(), tmp_path / "a", "neither uplift nor wallets"),
    ]:
        with pytest.raises(wn.InputError, match=message):
            wn.mlflow.save_model(model, path)
    monkeypatch.setitem(sys.modules, "mlflow.pyfunc", None)
    with pytest.raises(wn.InputError, match=r'pip install "winnable\[mlflow\]"'):
        wn.mlflow.save_model(file, tmp_path / "a")
    assert not list(tmp_path.iterdir())
