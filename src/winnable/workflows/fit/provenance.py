"""What it takes to repeat a run: every setting, and a checksum of the input."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any

from pandas.util import hash_pandas_object

from winnable.data.arms import Arms
from winnable.data.frames import as_frame
from winnable.io import TableSource
from winnable.workflows.fit.roles import Roles


@dataclass(frozen=True)
class Provenance:
    """`settings` are named as `analyze` takes them. `reading` has the options with which a file was read."""

    settings: dict[str, Any]
    sha256: str
    reading: dict[str, Any] | None

    @classmethod
    def of(cls, table: Any, roles: Roles, arms: Arms, seed: int, model: Any = None) -> "Provenance":
        """`model` is None where scores were evaluated."""
        left_out = ("prices", "limits") if model is None else ("prices", "limits", "scores", "actions")
        settings = {name: given for name, given in vars(roles).items() if name not in left_out}
        settings |= _money(roles, arms) | {"random_state": seed}
        if model is not None:
            settings["model"] = model if isinstance(model, str) else _in_full(model)
        if isinstance(table, TableSource):
            return cls(settings, table.sha256(), asdict(table.options))
        digest = hashlib.sha256()
        for name, column in as_frame(table).items():
            digest.update(repr(name).encode())
            digest.update(hash_pandas_object(column, index=False, categorize=False).to_numpy().tobytes())
        return cls(settings, digest.hexdigest(), None)


def _money(roles: Roles, arms: Arms) -> dict[str, Any]:
    limits, prices = roles.limits, roles.prices and roles.prices.for_arms(arms)
    return {
        "value": prices and prices.value,
        "margin": prices and prices.margin,
        "cost": prices and prices.cost,
        "conversion_cost": (prices and prices.conversion_cost) or None,
        "value_per_unit": bool(prices and prices.value_per_unit),
        "budget": limits.budget,
        "max_contacts": {**limits.caps, "": limits.max_contacts} if limits.caps else limits.max_contacts,
    }


def _in_full(estimator: Any) -> str:
    parameters = ", ".join(f"{name}={given!r}" for name, given in estimator.get_params(deep=False).items())
    return f"{type(estimator).__name__}({parameters})"
