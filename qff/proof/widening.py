"""Widens layers until the proven error meets a limit."""

import math
from collections.abc import Callable

import numpy as np

from qff.arrays import Floats
from qff.errors import QffError
from qff.network import Network
from qff.proof.prover import prove
from qff.proof.result import Proof
from qff.quantizer import Fit, Quantizer
from qff.wording import at_most


def tighten(
    quantizer: Quantizer,
    network: Network,
    fit: Fit,
    limit: float,
    effort: float = 1.0,
    rows: Floats | None = None,
    progress: Callable[[float], None] | None = None,
    widen: bool = True,
) -> tuple[Fit, Proof]:
    """A fit whose every output is proven to be within ``limit``. Layers most to blame are widened first."""
    widths, judge = [layer.dense.bits for layer in fit.program.layers], quantizer.judge
    blame = judge.blame(fit.program, np.ones(network.outputs))
    narrow = [index for index in np.argsort(-blame, kind="stable") if widths[index] == 8 and widen]
    most_attempts = 2 + math.ceil(math.log2(len(narrow))) if narrow else 1
    attempts: dict[int, tuple[Fit, Proof]] = {}

    def report(fraction: float) -> None:
        if progress:
            progress((len(attempts) + fraction) / most_attempts)

    def meets(count: int) -> bool:
        wider = fit
        if count:
            program = quantizer.build([16 if index in narrow[:count] else bits for index, bits in enumerate(widths)])
            wider = Fit(program, judge.largest_error(program))
        attempts[count] = wider, prove(network, wider.program, effort, rows, report)
        return bool(_stored(attempts[count][1]).max() <= limit)

    too_few, enough = 0, len(narrow)
    if meets(0):
        enough = 0
    elif not narrow or not meets(enough):
        nearest = min((proof for _, proof in attempts.values()), key=lambda proof: _stored(proof).max())
        raise _refusal(network, nearest, limit, could_widen=8 in widths and not widen)
    while enough - too_few > 1:
        count = (too_few + enough) // 2
        too_few, enough = (too_few, count) if meets(count) else (count, enough)
    if progress:
        progress(1.0)
    return attempts[enough]


def _stored(proof: Proof) -> Floats:
    """No less than the bounds as the file holds them, rounded up to float32."""
    return np.array([math.inf if bound is None else bound * (1 + 2.0**-23) for bound in proof.bound])


def _refusal(network: Network, proof: Proof, limit: float, could_widen: bool) -> QffError:
    worst = int(_stored(proof).argmax())
    name = network.output_name(worst)
    bound, found = proof.bound[worst], proof.found[worst]
    nearest = "no bound was found" if bound is None else f"the nearest bound is {at_most(bound)}"
    fixes = ["use --bits auto"] * could_widen + ["raise --proof-effort"] * (found < limit) + ["narrow the input ranges"]
    return QffError(
        f"{'with 8-bit' if could_widen else 'even with 16-bit'} weights, {name} cannot be proven within {limit:g}: "
        f"{nearest}, and a search found an error of {found:.3g}; {', '.join(fixes)}, or raise --max-proven-error"
    )
