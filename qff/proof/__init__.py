"""Proves how far the board's answers can be from the float network's."""

from qff.proof.result import Proof

__all__ = ["Proof"]
