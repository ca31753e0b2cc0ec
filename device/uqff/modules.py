"""Importing the parts of uqff that not every firmware can compile."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def if_supported(name: str) -> "Any":
    """The module, or None where it needs a missing emitter, was precompiled for another firmware, or was left out."""
    try:
        return __import__(name, globals(), None, ("bind",), 1)
    except (SyntaxError, ValueError, ImportError, NotImplementedError):
        sys.modules.pop(__name__.rsplit(".", 1)[0] + "." + name, None)  # Before 1.21 it would stay, empty.
        return None
