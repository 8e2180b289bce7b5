"""`winnable plan`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from winnable.cli import terminal
from winnable.cli.options import option
from winnable.errors import InputError, quoted

if TYPE_CHECKING:
    from winnable.decisions.planning import ExperimentPlan

_PICTURES, _TABLES = (".png", ".svg", ".pdf"), (".csv", ".parquet", ".xlsx")


@dataclass(frozen=True)
class Design:
    effect: Annotated[float, option("N", "The smallest effect that matters: 0.01 is from 5% to 6%.")]
    base_rate: Annotated[float | None, option("SHARE", "The control's rate, for a yes/no outcome.")] = None
    sd: Annotated[float | None, option("N", "The standard deviation, for an amount.")] = None
    rows: Annotated[int | None, option("N", "The rows that you have, to see what they can show.")] = None
    control_share: Annotated[float | None, option("SHARE", "By default, what needs the fewest rows.")] = None
    segment_share: Annotated[float, option("SHARE", "The segment with the effect. The default is 0.5.")] = 0.5
    segment_gap: Annotated[float | None, option("N", "How much less the rest gain. By default, all of it.")] = None
    alpha: Annotated[float, option("N", "The chance of a false finding. The default is 0.05.")] = 0.05
    power: Annotated[float, option("N", "The chance of finding a real effect. The default is 0.8.")] = 0.8


def plan(
    *,
    design: Design,
    treatments: Annotated[int, option("N", "Treatments that share the control. The default is 1.")] = 1,
    out: Annotated[Path | None, option("FILE", f"For the power curve: {', '.join(_PICTURES + _TABLES)}.")] = None,
) -> None:
    """Work out how many rows an experiment needs, and how large a control."""
    from winnable.decisions.planning import plan_experiment

    found = plan_experiment(n_treatments=treatments, **vars(design))
    if out is not None:
        _write_power_curve(found, out)
    terminal.deliver(repr(found), [] if out is None else [out])


def _write_power_curve(found: "ExperimentPlan", out: Path) -> None:
    from matplotlib.figure import Figure

    from winnable.io import write_table
    from winnable.io.atomic import atomic_path

    if out.suffix.lower() in _TABLES:
        write_table(out, [(found.power_curve(), {})])
    elif out.suffix.lower() in _PICTURES:
        figure = Figure(figsize=(6.4, 4.0), layout="constrained")
        found.plot(figure.add_subplot())
        with atomic_path(out) as temporary:
            figure.savefig(temporary, format=out.suffix[1:].lower(), dpi=150)
    else:
        raise InputError(f"Cannot tell what format {out.name!r} should have. Use {quoted(_PICTURES + _TABLES)}.")
