"""The answer that a file expects from the row that it carries."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qff.program import Program
from uqff.layout import SELF_TEST_STEPS, Layout


def stored_rows(layout: Layout) -> NDArray[Any]:
    """Three rows: the low end of each input's range, the high end, and the self-test's."""
    words = np.array([layout.input_words(index) for index in range(layout.inputs)], np.uint32)
    return words.view(np.int32 if layout.counts_in else np.float32).T


def expected_checksum(layout: Layout, program: Program) -> int:
    steps = SELF_TEST_STEPS if program.has_state else 1
    checksum = 0
    outputs, statuses = program.run(stored_rows(layout)[2:].repeat(steps, axis=0))
    for data, status in zip(program.output_bytes(outputs), statuses, strict=True):
        checksum = zlib.crc32(data, checksum ^ int(status))
    return checksum
