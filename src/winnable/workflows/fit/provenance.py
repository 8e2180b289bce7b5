"""What it takes to repeat a run: every setting, and a checksum of the input."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from pandas.util import hash_pandas_object

from winnable.data.arms import Arms
from winnable.data.frames import as_frame
from winnable.io import TableSource
from winnable.workflows.fit.roles import Roles

_REPLACED = ("random_state", "n_jobs")


@dataclass(frozen=True)
class Provenance:
    """`settings` are named as `analyze` takes them. `reading` has the options with which a file was read."""

    settings: dict[str, Any]
    sha256: str
    reading: dict[str, Any] | None

    @classmethod
    def of(cls, table: Any, roles: Roles, arms: Arms, seed: int, model: Any = None) -> "Provenance":
        """`model` is None where scores were evaluated."""
        left_out = ["prices", "limits", "guardrail_terms", "factor"] + ["scores", "actions"] * (model is not None)
        settings = {name: given for name, given in vars(roles).items() if name not in left_out}
        settings |= _money(roles, arms) | {"random_state": seed}
        if roles.factor is not None:
            settings["treatment"] = [roles.treatment, roles.factor]
        if model is not None:
            settings["model"] = model if isinstance(model, str) else _in_full(model)
        if isinstance(table, TableSource):
            return cls(settings, table.sha256(), asdict(table.options))
        # In sorted order, since no result depends on the order of the rows.
        frame = as_frame(table)
        rows = np.sort(hash_pandas_object(frame, index=False, categorize=False).to_numpy())
        return cls(settings, hashlib.sha256(repr(list(frame)).encode() + rows.tobytes()).hexdigest(), None)


def _money(roles: Roles, arms: Arms) -> dict[str, Any]:
    limits, prices = roles.limits, roles.prices and roles.prices.for_arms(arms)
    terms = roles.guardrail_terms.for_names(roles.guardrails)
    return {
        "guardrail_cost": terms.costs or None,
        "guardrail_cap": terms.caps or None,
        "value": prices and prices.value,
        "margin": prices and prices.margin,
        "cost": prices and prices.cost,
        "conversion_cost": (prices and prices.conversion_cost) or None,
        "value_per_unit": bool(prices and prices.value_per_unit),
        "budget": limits.budget,
        "max_contacts": {**limits.caps, "": limits.max_contacts} if limits.caps else limits.max_contacts,
    }


def _in_full(estimator: Any) -> str:
    """Without the two settings that the job replaces."""
    given = {name: own for name, own in estimator.get_params(deep=False).items() if name not in _REPLACED}
    return f"{type(estimator).__name__}({', '.join(f'{name}={own!r}' for name, own in given.items())})"
