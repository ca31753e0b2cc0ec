"""Proves how far the board's answers can be from the float network's. ``docs/proof.md`` has the argument."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qff.proof.result import Proof

if TYPE_CHECKING:
    from qff.proof.prover import prove

__all__ = ["Proof", "prove"]
_HOMES = {"prove": "qff.proof.prover"}


def __getattr__(name: str) -> Any:
    # Imported on first use: reading a file needs only Proof.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'qff.proof' has no attribute {name!r}")
