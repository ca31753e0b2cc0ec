"""Numbers and inputs in words, for summaries and for refusals alike."""

from collections.abc import Iterable, Sequence
from decimal import ROUND_CEILING, Context

INPUTS_IN_A_LINE = 24


def at_most(bound: float) -> str:
    """Rounded up, so that what is printed is proven too."""
    return f"{float(Context(prec=3, rounding=ROUND_CEILING).create_decimal(bound)):.3g}"


def at_inputs(names: Sequence[str], values: Iterable[float]) -> str:
    pairs = [f"{name}={value:.12g}" for name, value in zip(names, values, strict=True)]
    rest = len(pairs) - INPUTS_IN_A_LINE
    return ", ".join(pairs[:INPUTS_IN_A_LINE]) + (f" and {rest} more inputs" if rest > 0 else "")
