"""Everything that a .qff file holds."""

from dataclasses import dataclass

from qff.network import Decision
from qff.origin import Origin
from qff.program import Program
from qff.proof.result import Proof
from qff.verdict import Verdict
from uqff.layout import VERSION


@dataclass(frozen=True, eq=False)
class Contents:
    program: Program
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    decision: Decision | None = None
    measured_error: tuple[float, ...] | None = None
    proof: Proof | None = None
    verdict: Verdict | None = None
    origin: Origin | None = None
    version: int = VERSION  # Of the file that was read.
