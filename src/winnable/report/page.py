"""One HTML file that needs no network: templates with autoescape, and figures and interval bars held in the page."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from winnable._version import __version__
from winnable.evaluation.estimate import Estimate
from winnable.report import numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Narrow enough that text is still legible when a phone shrinks it. Two fit side by side on a desk.
FIGURE_INCHES = (4.8, 3.3)
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "winnable",
    "font.size": 10.5,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": "#1c2530",
    "axes.labelcolor": "#55606d",
    "axes.edgecolor": "#b6bec8",
    "xtick.color": "#55606d",
    "ytick.color": "#55606d",
}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def render(template: str, **context: Any) -> str:
    """A template in report/templates, which extends base.html and may use the macros of parts.html."""
    return _environment().get_template(template).render(version=__version__, **context)


def figure(draw: Callable[["Axes"], Any], inches: tuple[float, float] = FIGURE_INCHES) -> str:
    """What `draw(ax)` draws, as the address of an image. Every point is kept, so draw summaries, never rows."""
    from matplotlib import style
    from matplotlib.figure import Figure

    svg = io.StringIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        drawing = Figure(figsize=inches, layout="constrained")
        draw(drawing.add_subplot())
        drawing.savefig(svg, format="svg", metadata={"Date": None})
    text = _NOT_XML.sub("", svg.getvalue()).replace("'DejaVu Sans'", "system-ui")
    return "data:image/svg+xml;base64," + base64.b64encode(text.encode()).decode()


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("winnable.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        whole=numbers.whole, amount=numbers.amount, percent=numbers.percent, p_value=numbers.p_value
    )
    return environment


@dataclass(frozen=True)
class Bar:
    """Places in percent of the axis."""

    zero: float
    lower: float
    value: float
    upper: float


def lay_out(estimates: Sequence[Estimate]) -> list[Bar | None]:
    """None for an estimate that has no interval. The axis always holds zero."""
    ends = [0.0, *(end for one in estimates if one.dof > 0 for end in (one.lower, one.upper))]
    low, span = min(ends), (max(ends) - min(ends)) or 1.0

    def bar(estimate: Estimate) -> Bar:
        values = (0.0, estimate.lower, estimate.value, estimate.upper)
        return Bar(*(round(4 + 92 * (value - low) / span, 1) for value in values))

    return [bar(estimate) if estimate.dof > 0 else None for estimate in estimates]
