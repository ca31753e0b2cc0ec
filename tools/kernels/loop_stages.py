"""The stages that lie round a graph in a control loop: bytes at either end, and a stream's window."""

from tools.kernels import stages
from tools.kernels.graph_stages import LANES, begin_batch, end_step, next_position
from tools.kernels.language import GRAPH_STAGES, Pointer, advancing, low_word, seldom, stage, unsigned, wrapped
from tools.kernels.records import Bytes, Cells, Fields, Header, Kept, Place, Rescale, Words
from tools.kernels.stages import LARGEST_SMALL_INT, SIGN_BIT, rescale
from uqff.graph import BYTES_IN, BYTES_OUT, DELAY, FILLED, HOLD, RING
from uqff.layout import CLIPPED, OUT_OF_RANGE, WARMING_UP

BLOCK = 8  # Words that are moved in one turn of a loop.


def _copy_forward(target: Pointer, source: Pointer, count: int) -> None:
    """Each code is written before a later one is read, which a source that overlaps relies on."""
    end = target + count
    if not (int(target) | int(source)) & (Words.size - 1):
        word = Words(target)
        next_word = Words(source)
        for words in (BLOCK, 2):
            last = int(word) + ((int(end) - int(word)) & -(words * Words.size))
            while int(word) != last:
                for index in range(words):
                    word[index] = low_word(next_word[index])
                word += words
                next_word += words
        target = Cells(word)
        source = Cells(next_word)
    while target != end:
        target[0] = low_word(source[0])
        target += 1
        source += 1


@stage(DELAY, among=GRAPH_STAGES)
def delay(op: int, header: Pointer, state: Pointer) -> Pointer:
    """Moves a line on by one frame, which takes in the frame that lies after it."""
    count = header.count * header.size
    target = Cells(state.memory) + header.table
    source = target + header.count
    if seldom(not Kept(state.last_status).marks & FILLED):  # That frame goes first, and is then copied on from there.
        source = target
        newest = target + count
        for _ in advancing(header.count, target, newest):
            target[0] = low_word(newest[0])
        count -= header.count
    _copy_forward(target, source, count)
    return header + 1


@stage(RING, among=GRAPH_STAGES)
def ring(op: int, header: Pointer, state: Pointer) -> Pointer:
    """A delay, and the average of its whole line that follows it. The new frame replaces the oldest, in the totals too.

    The first frame lies in the last place, and stands in for every other until that has been written.
    """
    average = header + 1
    frame = header.count
    frames = header.size
    line = Cells(state.memory) + header.table
    turn = Words(int(line) - Words.size)
    totals = Words(int(turn) - Words.size * average.count)
    code = end = line + frame * frames
    oldest = kept = Cells(int(code) - Cells.size * frame)
    end += frame
    if seldom(not Kept(state.last_status).marks & FILLED):
        turn[0] = 0
        total = totals
        for _ in advancing(average.count, total):
            total[0] = 0
        while code != end:
            total = totals
            for _ in advancing(average.count, total, code, kept):
                kept[0] = code[0]
                total[0] = low_word(total[0]) + frames * code[0]
    else:
        place = turn[0]
        if seldom(unsigned(place) >= 2 * frames):
            place = frames
        turn[0] = place + 1
        if place >= frames:
            place -= frames
            oldest = line + frame * place
        kept = line + frame * place
        while code != end:
            total = totals
            for _ in advancing(average.count, total, code, oldest, kept):
                value = code[0]
                total[0] = low_word(total[0]) + value - oldest[0]
                kept[0] = value
    return _weigh_totals(average, totals, state)


def _weigh_totals(average: Pointer, total: Pointer, state: Pointer) -> Pointer:
    """Leaves what the sum would, for its curve."""
    begin_batch(average, state)
    next_position(average, state)
    weight = Cells(Place(average + 1) + 1)
    value = Words(state.values)
    last = value + average.count
    while value != last:
        record = Rescale(weight + LANES)
        for _ in advancing(LANES, value, total, weight, record):
            value[0] = rescale(wrapped(total[0] * weight[0]), record)
        weight = Cells(record)
    return Header(weight)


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
