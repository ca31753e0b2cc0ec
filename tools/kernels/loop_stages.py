"""The stages that lie round a graph in a control loop: bytes at either end, and a stream's window."""

from tools.kernels import stages
from tools.kernels.graph_stages import end_step
from tools.kernels.language import GRAPH_STAGES, Pointer, advancing, seldom, stage, unsigned, wrapped
from tools.kernels.records import Bytes, Cells, Fields, Header, Kept, Words
from tools.kernels.stages import LARGEST_SMALL_INT, SIGN_BIT
from uqff.graph import BYTES_IN, BYTES_OUT, DELAY, FILLED, HOLD
from uqff.layout import CLIPPED, OUT_OF_RANGE, WARMING_UP

BLOCK = 8  # Words that are moved in one turn of a loop.


def move_blocks(target: Pointer, source: Pointer, end: Pointer) -> None:
    """Whole blocks, at least one, to a lower address."""
    while target != end:
        for index in range(BLOCK):
            target[index] = source[index]
        target += BLOCK
        source += BLOCK


@stage(DELAY, among=GRAPH_STAGES)
def delay(op: int, header: Pointer, state: Pointer) -> Pointer:
    """Moves a line on by one frame, which takes in the frame that lies after it."""
    frame = header.count
    cell = Cells(state.memory) + header.table
    newest = cell + frame * header.size
    if seldom(not Kept(state.last_status).marks & FILLED):
        while newest != cell:
            newest += -1
            newest[0] = (newest + frame)[0]
    else:
        if not (frame | header.table) & 1:
            whole = (int(newest) - int(cell)) & -(BLOCK * Words.size)
            if whole:
                move_blocks(Words(cell), Words(cell + frame), Words(int(cell) + whole))
                cell = Cells(int(cell) + whole)
        source = cell + frame
        while cell != newest:
            cell[0] = source[0]
            cell += 1
            source += 1
    return header + 1


@stage(HOLD, among=GRAPH_STAGES)
def hold(op: int, header: Pointer, state: Pointer) -> Pointer:
    kept = Kept(state.last_status)
    if seldom(not kept.marks & FILLED):
        kept.marks |= FILLED
        kept.warming_up = header.count - 1
        kept.out_of_range = kept.clipped = 0
    if seldom((state.status | kept.warming_up | kept.out_of_range | kept.clipped) != 0):
        if state.status & OUT_OF_RANGE:
            kept.out_of_range = header.count
        if state.status & CLIPPED:
            kept.clipped = header.count
        if kept.warming_up:
            kept.warming_up -= 1
            state.status |= WARMING_UP
        if kept.out_of_range:
            kept.out_of_range -= 1
            state.status |= OUT_OF_RANGE
        if kept.clipped:
            kept.clipped -= 1
            state.status |= CLIPPED
    return header + 1


@stage(BYTES_IN, among=GRAPH_STAGES)
def bytes_in(op: int, header: Pointer, state: Pointer) -> Pointer:
    """The user's bytes lie after the words that the input stage reads."""
    word = Words(state.inputs)
    start = Bytes(word + header.count)
    fields = Fields(header + 1)
    inward = 2 * header.shift - 1  # From a field's most significant byte to the next.
    for _ in advancing(header.size, fields):
        size = fields.bytes
        sign = fields.signed << 7
        byte = start + (fields.at + ((size - 1) & (header.shift - 1)))
        for _ in advancing(fields.count, word):
            value = (byte[0] ^ sign) - sign
            if size != 1:
                value = value << 8 | (byte + inward)[0]
                if seldom(size == 4):
                    value = wrapped(value << 16) | (byte + 2 * inward)[0] << 8 | (byte + 3 * inward)[0]
                    if value < 0 and not sign:
                        value = unsigned(value >> SIGN_BIT) >> 1
            word[0] = value
            byte += size
    return Header(fields)


@stage(BYTES_OUT, among=GRAPH_STAGES)
def bytes_out(op: int, header: Pointer, state: Pointer) -> Pointer:
    """It ends the step first, because a saturated output does not disturb the state."""
    end_step(state)
    word = Words(state.outputs)
    start = Bytes(word + header.count)
    fields = Fields(header + 1)
    outward = 1 - 2 * header.shift  # From a field's least significant byte to the next.
    for _ in advancing(header.size, fields):
        size = fields.bytes
        high = LARGEST_SMALL_INT
        if size != 4:
            high = (1 << (8 * size - fields.signed)) - 1
        low = (-1 - high) & (0 - fields.signed)
        byte = start + (fields.at + ((size - 1) & (0 - header.shift)))
        for _ in advancing(fields.count, word):
            value = word[0]
            if seldom(value < low):
                value = low
                state.status |= CLIPPED
            if seldom(value > high):
                value = high
                state.status |= CLIPPED
            byte[0] = value
            if size != 1:
                (byte + outward)[0] = value >> 8
                if seldom(size == 4):
                    (byte + 2 * outward)[0] = value >> 16
                    (byte + 3 * outward)[0] = value >> 24
            byte += size
    return Header(stages.END)
