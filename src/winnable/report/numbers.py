"""Numbers as people read them. A figure that could not be had is a dash, never NaN."""

import math

MISSING = "–"


def whole(value: float) -> str:
    return f"{value:,.0f}" if math.isfinite(value) else MISSING


def amount(value: float, digits: int = 3, *, signed: bool = False) -> str:
    """About `digits` significant digits, with no exponent at everyday sizes."""
    if not math.isfinite(value):
        return MISSING
    if value == 0:
        return "0"
    sign, size = "+" if signed else "", math.floor(math.log10(abs(value)))
    text = f"{value:{sign},.{max(digits - 1 - size, 0)}f}" if -6 <= size < 15 else f"{value:{sign}.{digits - 1}e}"
    return text.replace("-", "−")


def cents(value: float) -> str:
    """Two decimals, or as many as it takes for a small amount not to pass for 0."""
    return f"{value:,.2f}" if abs(value) >= 0.005 or not value else amount(value, 2)


def percent(share: float, decimals: int = 0) -> str:
    return f"{share:.{decimals}%}".replace("-", "−") if math.isfinite(share) else MISSING


def p_value(p: float) -> str:
    if not math.isfinite(p):
        return "no p-value"
    return "p < 0.0001" if p < 0.0001 else f"p = {amount(p, 2)}"
