"""The source of every compiled kernel for graphs, in the subset of Python that language.py describes.

A layer takes its positions in batches, as many as there is room for, and each batch in up to three steps:

1. The layer's own op makes the windows ready: it gathers the codes of a dense layer, and lists the taps of any other.
2. A batch op, which no file holds, computes from those.
3. The curve turns values into codes, and goes back to the layer if it has positions left.

So the code that walks the windows serves many ops, and a processor may have any step by hand.
"""

from tools.kernels import stages
from tools.kernels.language import (
    GRAPH_STAGES,
    MACHINE,
    Pointer,
    advancing,
    leading_zeros,
    seldom,
    stage,
    unsigned,
    wrapped,
)
from tools.kernels.records import (
    Bytes,
    Cells,
    Deviation,
    Finish,
    Graph,
    Header,
    Input,
    Place,
    Rescale,
    Run,
    Segment,
    Steps,
    Words,
)
from tools.kernels.stages import LARGEST_CODE, SIGN_BIT, at_least, at_most, rescale
from uqff.graph import (
    END,
    MAXIMUM,
    MOVE,
    NORMALISE,
    OCTAVE_BITS,
    OCTAVES,
    OPS,
    PRODUCT,
    REPEAT,
    STARTED,
    SUM,
)
from uqff.layout import (
    CLAMP,
    CLIPPED,
    COUNTS_IN,
    COUNTS_OUT,
    DENSE8,
    DENSE16,
    DISTURBED,
    FINISH,
    FLOATS_IN,
    FLOATS_OUT,
    GRAPH,
    S_CURVE,
    TABLE,
    TABLE_FRACTION_BITS,
)

DENSE8_BATCH, DENSE16_BATCH, SUM_BATCH, PRODUCT_BATCH, MAXIMUM_BATCH, NORMALISE_BATCH = range(OPS, OPS + 6)

LANES = 4  # Channels in a group.
PRODUCT_BYTES = 28
CODE_BITS = 15
ROOT_RECIPROCAL_BITS = 29


@stage(GRAPH, among=GRAPH_STAGES)
def start(op: int, header: Pointer, state: Pointer) -> Pointer:
    graph = Graph(header + 1)
    if seldom(not Bytes(state.last_status)[1]):
        Bytes(state.last_status)[1] = STARTED
        source = Cells(int(header) + header.table)
        source = _copy(source, Cells(state.memory - 2 * graph.constants), graph.constants)
        _copy(source, Cells(state.memory) + graph.state_at, header.count)
    return Header(graph + 1)


def _copy(source: Pointer, target: Pointer, count: int) -> Pointer:
    end = source + count
    while source != end:
        target[0] = source[0]
        source += 1
        target += 1
    return source


@stage(END, among=GRAPH_STAGES)
def end(op: int, header: Pointer, state: Pointer) -> Pointer:
    end_step(state)
    return Header(stages.END)


def end_step(state: Pointer) -> None:
    kept = Bytes(state.last_status)
    state.status |= kept[1] & DISTURBED
    if state.status & CLIPPED and Header(state.first_stage).count:
        kept[1] = STARTED | DISTURBED


@stage(REPEAT, among=GRAPH_STAGES)
def repeat(op: int, header: Pointer, state: Pointer) -> Pointer:
    state.turn += 1
    following = Header(int(header) - header.table)
    if state.turn == header.count:
        state.turn = 0
        following = header + 1
    return following


@stage(FLOATS_IN, COUNTS_IN, among=GRAPH_STAGES)
def inputs(op: int, header: Pointer, state: Pointer) -> Pointer:
    record = stages.convert_inputs(op, header, state, Cells(state.memory) + header.table, True)
    if record:
        record = Input(header + 1) + header.size
    return Header(record)


def _cell_of(run: Pointer, base: int, index: int) -> int:
    """Where the run starts at this position of its segment."""
    cell = run.offset
    if cell >= 0:
        cell += base + run.advance * index
    return cell


def _gather(segment: Pointer, base: int, index: int, memory: Pointer, code: Pointer, width: int) -> None:
    """Copies one window."""
    run = Run(segment + segment.pattern)
    last = code + width
    while code != last:
        cell = _cell_of(run, base, index)
        source = memory + cell
        for _ in advancing(run.length, source, code):
            code[0] = source[0]
        run += 1


@stage(MOVE, among=GRAPH_STAGES)
def move(op: int, header: Pointer, state: Pointer) -> Pointer:
    place = Place(header + 1)
    steps = Steps(place + 1)
    code = Cells(state.memory) + (place.target + steps.target * state.turn)
    segment = Segment(int(header) + header.table)
    left = place.positions
    while left:
        index = 0
        while index != segment.count:
            base = segment.base + steps.source * state.turn
            _gather(segment, base, index, Cells(state.memory), code, header.top)
            code += header.top
            index += 1
        left -= index
        segment += 1
    return Header(steps + 1)


def begin_batch(header: Pointer, state: Pointer) -> None:
    if not state.left:
        place = Place(header + 1)
        state.operation = int(header)
        state.left = place.positions
        state.target = int(Cells(state.memory) + place.target)
        state.segment = int(header) + header.table
        state.index = 0
    state.batch = state.filled = 0


def next_position(header: Pointer, state: Pointer) -> None:
    state.batch += 1
    state.filled += header.count
    state.left -= 1
    state.index += 1
    if state.index == Segment(state.segment).count:
        state.index = 0
        state.segment += Segment.size


def has_no_room(header: Pointer, state: Pointer, window_end: int) -> int:
    """Negative unless there is another position, whose window would end here, and room for it."""
    values = state.value_room - Words.size * (state.filled + header.count)
    return values | (state.codes + state.window_room - window_end) | (state.left - 1)


def end_batch(following: Pointer, state: Pointer) -> Pointer:
    state.target += Cells.size * state.filled
    if state.left:
        following = Header(state.operation)
    return following


@stage(DENSE8, DENSE16, among=GRAPH_STAGES)
def gather_windows(op: int, header: Pointer, state: Pointer) -> Pointer:
    """Each window becomes the sum of its codes, and then those, as words."""
    begin_batch(header, state)
    window = Words(state.codes)
    room = 0
    while room >= 0:
        segment = Segment(state.segment)
        code = window + 1
        (window + header.size)[0] = 0  # The second column of an odd last tile.
        _gather(segment, segment.base, state.index, Cells(state.memory), code, header.top)
        code_sum = 0
        for _ in advancing(header.size, code):
            code_sum += code[0]
        window[0] = code_sum
        window = code
        next_position(header, state)
        room = has_no_room(header, state, int(window + (header.size + 1)))
    return Header(state.ops + header.op + (DENSE8_BATCH - DENSE8))


@stage(DENSE8_BATCH, DENSE16_BATCH, among=GRAPH_STAGES)
def dense(op: int, step: Pointer, state: Pointer) -> Pointer:
    header = Header(state.operation)
    window = Words(state.codes)
    value = Words(state.values)
    last = value + state.filled
    weight = Bytes(header)
    while value != last:
        weight = Bytes(Place(header + 1) + 1)
        weight, value = stages.dense_values(op - (DENSE8_BATCH - DENSE8), header, weight, window + 1, window[0], value)
        window += header.size + 1
    return Header(weight)


@stage(SUM, PRODUCT, MAXIMUM, NORMALISE, among=GRAPH_STAGES)
def list_taps(op: int, header: Pointer, state: Pointer) -> Pointer:
    """Each window becomes the distance in bytes from cell 0 to each of its taps."""
    begin_batch(header, state)
    tap = Words(state.codes)
    tap_bytes = Cells.size * header.top
    room = 0
    while room >= 0:
        segment = Segment(state.segment)
        run = Run(segment + segment.pattern)
        last = tap + header.size
        if header.below | (1 & (header.size * header.top - run.length - 1) >> SIGN_BIT):  # Direct, or a single run.
            while tap != last:
                at = _cell_of(run, segment.base, state.index)
                at += at
                run_end = at + Cells.size * run.length
                while at != run_end:
                    tap[0] = at
                    tap += 1
                    at += tap_bytes
                run += 1
            next_position(header, state)
            room = has_no_room(header, state, int(tap + header.size))
        elif not state.batch:  # It is gathered after its list, which leaves no room for another.
            _gather(segment, segment.base, state.index, Cells(state.memory), Cells(last), header.size * header.top)
            at = int(last) - state.memory
            for _ in advancing(header.size, tap):
                tap[0] = at
                at += tap_bytes
            next_position(header, state)
            room = -1
        else:
            room = -1
    return Header(state.ops + header.op + (SUM_BATCH - SUM))


def _factor(tap: Pointer, lane: int, shift: int, offset: int) -> int:
    return (Cells(tap[0] + lane)[0] >> shift) + offset


@stage(SUM_BATCH, PRODUCT_BATCH, among=GRAPH_STAGES)
def weigh(op: int, step: Pointer, state: Pointer) -> Pointer:
    """A sum is a product stage without products."""
    header = Header(state.operation)
    first_tap = Words(state.codes)
    value = Words(state.values)
    weight_step = (1 - header.shift) * (LANES * Cells.size)
    group = Bytes(header)
    last_value = value + state.filled
    while value != last_value:
        group = Bytes(Place(header + 1) + 1)
        channel = 0
        while channel != header.count:
            lane = state.memory + Cells.size * channel
            within = Cells.size * (channel & (LANES - 1))
            record = group
            tap = first_tap
            total = 0
            if op == PRODUCT_BATCH:
                for _ in advancing(header.centre, tap):
                    terms = Cells(record + (within + 4))
                    product = _factor(tap, lane, record[0], terms[0])
                    right = _factor(tap + header.centre, lane, record[1], terms[LANES])
                    product = wrapped(product * right)
                    multiplier = terms[2 * LANES]
                    total += (product >> 16) * multiplier + (((product & 0xFFFF) * multiplier) >> 16)
                    record += PRODUCT_BYTES
                tap += header.centre
            weight = record + within
            last = first_tap + header.size
            while tap != last:
                total = Cells(tap[0] + lane)[0] * Cells(weight)[0] + total
                weight += weight_step
                tap += 1
            record = weight + (LANES * Cells.size - weight_step - within)
            value[0] = rescale(wrapped(total), Rescale(record + 4 * within))
            value += 1
            channel += 1
            if not channel & (LANES - 1):
                group = record + LANES * Rescale.size
        first_tap += header.size
    return Header(group)


@stage(MAXIMUM_BATCH, among=GRAPH_STAGES)
def maximum(op: int, step: Pointer, state: Pointer) -> Pointer:
    header = Header(state.operation)
    first_tap = Words(state.codes)
    code = Cells(state.target)
    last = code + state.filled
    while code != last:
        lane = Cells(state.memory)
        for _ in advancing(header.count, code, lane):
            tap = first_tap
            largest = -LARGEST_CODE - 1
            for _ in advancing(header.size, tap):
                value = Cells(tap[0] + int(lane))[0]
                largest = at_least(largest, value)
            code[0] = largest
        first_tap += header.size
    return end_batch(Header(Place(header + 1) + 1), state)


def _bit_length(value: int) -> int:
    if MACHINE.counts_leading_zeros:
        bits = 32 - leading_zeros(value)
    else:
        bits = 0
        while value >> bits >> 4:
            bits += 4
        while value >> bits:
            bits += 1
    return bits


def _quotient(work: int, divisor: int) -> int:
    """Of two positive numbers, where it is under 2**16."""
    if MACHINE.divides:
        quotient = work // divisor
    else:
        quotient = 0
        shift = 16
        while shift:
            shift -= 1
            quotient += quotient
            if work >> shift >= divisor:
                work -= divisor << shift
                quotient += 1
    return quotient


def _square_root(work: int) -> int:
    """Rounded down, of a number under 2**30."""
    root = 0
    bit = 1 << 28
    while bit:
        trial = root + bit
        root >>= 1
        if work >= trial:
            work -= trial
            root += bit
        bit >>= 2
    return root


def survey(code: Pointer, count: int) -> tuple[int, int, int]:
    """The sum of the codes, the least and the greatest."""
    total = 0
    least = greatest = code[0]
    for _ in advancing(count, code):
        value = code[0]
        total += value
        least = at_most(least, value)
        greatest = at_least(greatest, value)
    return total, least, greatest


def add_squares(code: Pointer, count: int, origin: int, up: int, down: int, square_shift: int) -> int:
    total = 0
    for _ in advancing(count, code):
        value = (code[0] - origin) << up >> down
        total += (value * value) >> square_shift
    return total


def scale_codes(
    code: Pointer, target: Pointer, count: int, origin: int, up: int, down: int, reciprocal: int, shift: int
) -> None:
    for _ in advancing(count, code, target):
        value = (((((code[0] - origin) << up >> down) * reciprocal) >> shift) + 1) >> 1
        if seldom(unsigned(value + LARGEST_CODE) > 2 * LARGEST_CODE):
            sign = value >> SIGN_BIT
            value = (LARGEST_CODE ^ sign) - sign
        target[0] = value


@stage(NORMALISE_BATCH, among=GRAPH_STAGES)
def normalise(op: int, step: Pointer, state: Pointer) -> Pointer:
    header = Header(state.operation)
    deviation = Deviation(Place(header + 1) + 1)
    tap = Words(state.codes)
    target = Cells(state.target)
    for _ in advancing(state.batch, tap):
        code = Cells(state.memory + tap[0])
        total, least, greatest = survey(code, header.top)
        origin = deviation.origin
        if header.centre:
            total += header.top >> 1
            sign = total >> SIGN_BIT
            origin = _quotient(total ^ sign, header.top)
            origin ^= sign
        largest = at_least(greatest - origin, origin - least)
        largest = at_least(largest, deviation.floor)
        down = _bit_length(largest + (largest >> CODE_BITS) + 1)
        down -= CODE_BITS
        up = (0 - down) & (down >> SIGN_BIT)
        down += up
        floor = deviation.floor << up >> down
        total = add_squares(code, header.top, origin, up, down, header.shift)
        total += (floor * floor) >> header.shift
        doublings = _bit_length(total)
        doublings = (30 - doublings) >> 1
        root = _square_root(total << doublings << doublings)
        reciprocal = _quotient((1 << ROOT_RECIPROCAL_BITS) - 1, root)
        shift = (header.shift >> 1) - doublings + (ROOT_RECIPROCAL_BITS - CODE_BITS - 1)
        scale_codes(code, target, header.top, origin, up, down, reciprocal, shift)
        target += header.count
    return end_batch(Header(deviation + 1), state)


@stage(CLAMP, TABLE, S_CURVE, among=GRAPH_STAGES)
def curve(op: int, header: Pointer, state: Pointer) -> Pointer:
    stages.apply_curve(op, header, state, Cells(state.target), state.filled, True)
    return end_batch(header + 1, state)


@stage(OCTAVES, among=GRAPH_STAGES)
def octaves(op: int, header: Pointer, state: Pointer) -> Pointer:
    """Each value becomes its exponent and mantissa, and goes on as in a table. A negative one stays negative."""
    value = Words(state.values)
    for _ in advancing(state.filled, value):
        work = value[0]
        if work > 0:
            octave = _bit_length(work >> (OCTAVE_BITS + 1))
            up = at_least(TABLE_FRACTION_BITS - octave, 0)
            work = work << up >> (octave + up - TABLE_FRACTION_BITS)
            value[0] = work + (octave << (OCTAVE_BITS + TABLE_FRACTION_BITS))
    stages.apply_curve(TABLE, header, state, Cells(state.target), state.filled, True)
    return end_batch(header + 1, state)


@stage(FINISH, among=GRAPH_STAGES)
def finish(op: int, header: Pointer, state: Pointer) -> Pointer:
    if header.shift:
        value = Words(state.values)
        code = Cells(state.memory) + header.table
        for _ in advancing(header.count, value, code):
            value[0] = code[0]
    stages.rescale_and_limit(Finish(header + 1), Words(state.values), Words(state.values), header.count)
    return Header(Finish(header + 1) + header.count)


@stage(FLOATS_OUT, COUNTS_OUT, among=GRAPH_STAGES)
def outputs(op: int, header: Pointer, state: Pointer) -> Pointer:
    stages.convert_outputs(op, header, state, Words(state.outputs) + header.top)
    following = Bytes(header + 1)
    if op == FLOATS_OUT:
        following += (header.count + 3) & -4
    return Header(following)
