"""How a model stands against its budget of error."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Excess:
    """An answer with status 0 that is over its budget."""

    output: int
    in_probability: bool  # The output is a logit, and the error is in the probability that it means.
    error: float
    inputs: tuple[float, ...]  # Physical. A file holds none if there are too many to print.


@dataclass(frozen=True)
class Verdict:
    budget: tuple[float, ...]  # For each output, in its own units.
    proven: bool
    share_found: float  # The largest error that any search met, as a share of its budget.
    excess: Excess | None  # Where that was, if it is over 1.
    answers_kicks: bool  # One input far beyond the calibration rows is still answered well.
    made_up_rows: bool  # There were too few calibration rows, so rows drawn from the ranges set the budget.
