"""Checks ``--input-format`` and ``--output-format`` against the model that they are given for."""

import logging

import numpy as np

from qff.errors import QffError
from qff.program import Program
from qff.program.formats import ByteFormat
from qff.program.overflow import output_bounds
from qff.program.units import Counts
from qff.quantizer import Quantizer


def parsed_format(side: str, text: str | None, counts: Counts | None, steps: int = 1) -> ByteFormat | None:
    if text is None:
        return None
    option = f"--{side}-format"
    given = ByteFormat.parsed(option, text, steps)
    if not counts:
        raise QffError(f"{option} is for counts, so give --{side}-counts too: what one count stands for")
    if len(given) != steps * len(counts.gain):
        whose = "a step of the model" if steps > 1 else "the model"
        raise QffError(f"{option} has {len(given) // steps} fields, and {whose} has {len(counts.gain)} {side}s")
    return given


def outputs_always_fit(program: Program, given: ByteFormat) -> bool:
    bounds = output_bounds(program)
    return np.array_equal(np.clip(bounds, *given.limits), bounds)


def warn_of_saturation(quantizer: Quantizer, given: ByteFormat) -> None:
    assert quantizer.output_counts
    counts = quantizer.output_counts.nearest(quantizer.network.answers(quantizer.box.physical(quantizer.samples.seen)))
    outside = (np.clip(counts, *given.limits) != counts).mean(axis=0)
    if outside.any():
        worst = int(outside.argmax())
        logging.getLogger(__name__).warning(
            "%s does not fit its field of --output-format on %.3g%% of the rows. Such answers are flagged CLIPPED; "
            "give --output-clip if the limit is meant.",
            quantizer.network.output_name(worst),
            100 * outside[worst],
        )
