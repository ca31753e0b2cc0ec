"""What a proof establishes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Proof:
    """Claims about every answer with status 0. Tuples hold one value for each output, in the user's units."""

    bound: tuple[float | None, ...]  # Proven distance from the float network, or None where none was found.
    found: tuple[float, ...]  # The largest error that a search met: sampled, not proven.
    loose: tuple[bool, ...]  # The bound is missing, or too large to mean anything.
    never_clips: bool  # Proven that nothing inside the ranges raises CLIPPED.
    margin: float | None  # A classifier's lead on the board, above which the float network decides the same.
    reason: str | None = None  # Why a bound is missing.
    # With state: the same distance for one step, where both networks start from any state that the codes can hold.
    step_bound: tuple[float | None, ...] | None = None
