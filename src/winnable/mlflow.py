"""winnable's models as MLflow models, for a registry, a scoring server or a batch job.

The MLflow model holds an ordinary model file, and names this module as its loader, so nothing is pickled.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import packages_distributions, requires, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from winnable._version import __version__
from winnable.data.frames import as_frame
from winnable.data.schema import warn_of_novelties
from winnable.errors import InputError, missing_extra
from winnable.io.model_file import estimator_libraries, load
from winnable.uplift.base import UpliftEstimator, uplift_columns
from winnable.wallet.money.model import WalletModel
from winnable.workflows.results import MODEL
from winnable.workflows.wallet.scoring import Scorer, added_columns, output_columns

__all__ = ["log_model", "save_model"]


def save_model(
    model: Any,
    path: str | os.PathLike[str],
    *,
    trusted: Sequence[str] = (),
    signature: Any = None,
    input_example: Any = None,
    pip_requirements: Sequence[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Save a model in MLflow's format. Its `predict` returns a frame with the columns that `winnable score` adds.

    Parameters
    ----------
    model : fitted model, or path
        An uplift model, a `WalletModel` or an `AttainableSpend`, or the model file of one.
    path : str or path
        A new or empty folder. It appears whole or not at all.
    trusted : sequence of str, optional
        As for `load`: the types in your own estimator that you accept. They are saved in the MLflow model.
    signature : mlflow.models.ModelSignature, optional
        By default it names the columns that the model reads, and leaves their types to winnable's own rules.
    input_example : data frame, optional
        A few rows to show in MLflow. They are stored, so use rows that may be shared.
    pip_requirements : sequence of str, optional
        By default winnable and the libraries that it needs, each pinned to the installed version.
    metadata : mapping, optional
        Your own notes, for the `MLmodel` file.
    """
    target = Path(path).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{path} exists already, and an MLflow model never replaces anything. Name a new folder.")
    with _pyfunc_settings(model, trusted, signature, input_example, pip_requirements, metadata) as settings:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
            _mlflow().pyfunc.save_model(str(staged := Path(scratch, "model")), **settings)
            if target.exists():
                target.rmdir()
            staged.rename(target)


def log_model(
    model: Any,
    name: str = "model",
    *,
    registered_model_name: str | None = None,
    trusted: Sequence[str] = (),
    signature: Any = None,
    input_example: Any = None,
    pip_requirements: Sequence[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Any:
    """Log a model to MLflow's tracking server, in the active run if there is one.

    Parameters
    ----------
    model : fitted model, or path
        An uplift model, a `WalletModel` or an `AttainableSpend`, or the model file of one.
    name : str, default "model"
        The name of the logged model.
    registered_model_name : str, optional
        Also add the model to the registry, as a new version under this name.
    trusted, signature, input_example, pip_requirements, metadata : optional
        As for `save_model`.

    Returns
    -------
    mlflow.models.model.ModelInfo
        Its `model_uri` is what `mlflow.pyfunc.load_model` takes.
    """
    with _pyfunc_settings(model, trusted, signature, input_example, pip_requirements, metadata) as settings:
        return _mlflow().pyfunc.log_model(name=name, registered_model_name=registered_model_name, **settings)


class _Pyfunc:
    """What MLflow calls. `required` and `optional` name the columns that it reads, and `outputs` those it returns."""

    def __init__(self, model: Any) -> None:
        self._model, self.optional = model, list[str]()
        if isinstance(model, UpliftEstimator):
            self.required, self.outputs = list(model.schema_.names), uplift_columns(model)
            return
        self.outputs = list(output_columns(model))
        if isinstance(model, WalletModel):
            # A request that forgot its spend would get other wallets without a word, so spend must be sent, if as null.
            self.optional = [name for name in model.input_columns_ if name == model.known_wallet]
            self.required = [name for name in model.input_columns_ if name not in self.optional]
        else:
            self.required = list(dict.fromkeys([*model.fit_.roles.predictors, *model.fit_.roles.responses]))

    def predict(self, model_input: Any) -> pd.DataFrame:
        try:
            return self._score(as_frame(model_input))
        except InputError as error:
            # The scoring server tells its client the message of MLflow's own errors only.
            raise _mlflow().MlflowException.invalid_parameter_value(str(error)) from error

    def _score(self, table: pd.DataFrame) -> pd.DataFrame:
        if isinstance(self._model, UpliftEstimator):
            uplift = self._model.predict(table).reshape(len(table), len(self.outputs))
            return pd.DataFrame(uplift, table.index, self.outputs)
        columns, novelties = added_columns(self._model, table)
        warn_of_novelties(novelties)
        return pd.DataFrame(columns, table.index)

    def get_raw_model(self) -> Any:
        return self._model


def _load_pyfunc(path: str, model_config: Mapping[str, Any]) -> _Pyfunc:
    """MLflow finds this function by its name, in the module that a saved model names."""
    return _Pyfunc(load(path, trusted=model_config["trusted"]))


@contextmanager
def _pyfunc_settings(
    model: Any,
    trusted: Sequence[str],
    signature: Any,
    input_example: Any,
    pip_requirements: Sequence[str] | None,
    notes: Mapping[str, Any] | None,
) -> Iterator[dict[str, Any]]:
    """The arguments that MLflow's own save and log share, while the model file that they name exists."""
    _mlflow()
    config = {"trusted": [trusted] if isinstance(trusted, str) else list(trusted)}
    if isinstance(model, str | os.PathLike):
        model = load(model, trusted=config["trusted"])
    if not isinstance(model, UpliftEstimator | Scorer):
        raise InputError(
            f"A {type(model).__name__} gives neither uplift nor wallets. Give a fitted model, such as analysis.model."
        )
    if not any(name.endswith("_") for name in vars(model)):
        raise InputError(f"This {type(model).__name__} is not fitted. Call fit first.")
    with TemporaryDirectory(prefix="winnable-") as scratch:
        model.save(file := Path(scratch, MODEL))
        # Loading now shows a type that needs trust to the person who can give it, and not to the server.
        pyfunc = _load_pyfunc(str(file), config)
        yield {
            "loader_module": __name__,
            "data_path": str(file),
            "model_config": config,
            "signature": _signature(pyfunc) if signature is None else signature,
            "input_example": input_example,
            "pip_requirements": _requirements(file) if pip_requirements is None else pip_requirements,
            "metadata": notes and dict(notes),
        }


def _signature(pyfunc: _Pyfunc) -> Any:
    """Inputs are of any type. MLflow's "double" refuses whole numbers, and its "string" categoricals and booleans."""
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema

    inputs = [ColSpec(AnyType(), name, required=name in pyfunc.required) for name in pyfunc.required + pyfunc.optional]
    return ModelSignature(Schema([*inputs]), Schema([ColSpec("double", name) for name in pyfunc.outputs]))


def _requirements(file: Path) -> list[str]:
    """MLflow adds itself."""
    always = [line for line in requires("winnable") or () if ";" not in line]
    names = {re.split(r"[^\w.-]", line)[0] for line in always}
    if (modules := estimator_libraries(file)) is not None:
        providers = packages_distributions()
        names |= {"skops", *(name for module in modules for name in providers.get(module, ()))}
    return [f"winnable=={__version__}", *(f"{name}=={version(name)}" for name in sorted(names - {"winnable"}))]


def _mlflow() -> Any:
    try:
        import mlflow.pyfunc
    except ImportError as error:
        raise missing_extra("Saving a model for MLflow", "mlflow") from error
    return mlflow
