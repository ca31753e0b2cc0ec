"""Neural networks in fixed point, for MicroPython flight boards."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qff.errors import QffError

if TYPE_CHECKING:
    from qff.model import Model, load
    from qff.pipeline import quantize

__all__ = ["Model", "QffError", "load", "quantize"]
_HOMES = {"Model": "qff.model", "load": "qff.model", "quantize": "qff.pipeline"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `qff --help` does not wait for NumPy.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name == "testing":
        return import_module("qff.testing")
    raise AttributeError(f"module 'qff' has no attribute {name!r}")
