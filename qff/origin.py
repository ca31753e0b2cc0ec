"""What a file remembers of how it was made."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Origin:
    qff: str  # The version.
    fingerprint: str  # Of the float network.
    calibration: str  # The start of the rows' digest, or empty if there were none.
    options: dict[str, Any]  # As qff/recipe.py abridges them.
    row_shape: tuple[int, ...] = ()  # That a live module was traced with.
