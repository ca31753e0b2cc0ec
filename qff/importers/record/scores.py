"""Outputs that stand for classes."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Scores:
    """An output that stands for classes. ``is_label``: the model gives the chosen class, not ``values`` themselves."""

    values: Any
    rule: Literal["highest", "lowest", "threshold"] = "highest"
    classes: tuple[str, ...] | None = None
    threshold: float = 0.5
    is_label: bool = False
    comparison: str = "greater"  # With the threshold, as NumPy names it. It holds for the second class.
