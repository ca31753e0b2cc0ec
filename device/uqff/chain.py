"""The parser for the stages of a dense chain."""

from struct import unpack_from

from .layout import (
    CLAMP,
    COUNTS_IN,
    COUNTS_OUT,
    DENSE8,
    DENSE16,
    FINISH,
    FLOATS_OUT,
    HEADER_SIZE,
    RULES,
    S_CURVE,
    SOFTMAX,
    STAGE,
    STAGE_SIZE,
    Stage,
    check_activation,
    require,
)


def payload_bytes(stage: Stage) -> int:
    weights = stage.size if stage.op == DENSE8 else 2 * stage.size if stage.op == DENSE16 else 0
    return stage.count * (RULES[stage.op][1] + weights)


def read_chain(data: memoryview, end: int) -> "list[Stage]":
    stages: list[Stage] = []
    at = HEADER_SIZE
    op = codes = values = 0  # How many of each the stage before has left.
    while op != FLOATS_OUT and op != COUNTS_OUT:
        require(at + STAGE_SIZE <= end)
        after_finish = op == FINISH
        op, shift, below, above, count, size, top, centre, table = unpack_from(STAGE, data, at)
        require(op < len(RULES) and count and shift < 32)
        require((op <= COUNTS_IN) == (at == HEADER_SIZE) and (len(stages) != 1 or DENSE8 <= op <= DENSE16))
        leaves_codes = RULES[op][0]
        table += at
        at += STAGE_SIZE
        stages.append(Stage(op, shift, below, above, count, size, top, centre, table, at))
        if DENSE8 <= op <= DENSE16:
            require(0 < size == codes and count % (4 if op == DENSE8 else 2) == 0)
        elif CLAMP <= op <= S_CURVE:
            require(count == values)
        elif op > COUNTS_IN:  # Any other reads count values. A finish may have written all of its own as outputs.
            require(count <= (codes if op == FINISH and shift else values) and (count == values or not after_finish))
        if CLAMP <= op <= SOFTMAX:
            check_activation(data, stages[-1], end)
        at += payload_bytes(stages[-1])
        codes = count + (count & 1) if leaves_codes else 0
        values = 0 if leaves_codes else count
    require(at <= end)
    return stages
