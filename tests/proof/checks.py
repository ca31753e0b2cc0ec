"""The drift checks, and rows to run them on. None of this shares code with the proof or its search."""

import numpy as np

from uqff.layout import TABLE_FRACTION_BITS


def physical(counts, values):
    return counts.physical(values.astype(float)) if counts else values.astype(float)


def inside(program, rows):
    rows = np.clip(rows, program.inputs.low, program.inputs.high)
    return np.rint(rows) if program.inputs.counts else rows.astype(np.float32).astype(float)


def held(program, rows):
    """The nearest inputs that the board can be given, and then the nearest state that its codes can hold."""
    inputs, state = np.hsplit(rows, [len(program.inputs.low)])
    return np.hstack([inside(program, inputs), program.state.scale.real(program.state.scale.nearest_codes(state))])


def drift(network, program, rows):
    """The signed error of each unflagged answer. Rows hold the inputs, then any state."""
    outputs, status = program.answers(rows)
    error = physical(program.output_counts, outputs) - network.answers(physical(program.input_counts, rows))
    return error[status == 0]


def uniform_rows(program, count=2000, seed=0):
    low, high = program.inputs.low, program.inputs.high
    return inside(program, np.random.default_rng(seed).uniform(low, high, (count, len(low))))


def around_ties(program, rows):
    """The values at, and either side of, the nearest place where an input's code changes."""
    inputs = program.inputs
    step = 2.0**inputs.exponent
    if inputs.counts:
        tie = np.rint((rows - inputs.offset) / step) * step + inputs.offset
        return inside(program, np.stack([tie - 1, tie]))
    tie = ((np.floor(rows / step) + 0.5) * step).astype(np.float32)
    return inside(program, np.stack([np.nextafter(tie, -np.inf), tie, np.nextafter(tie, np.inf)]).astype(float))


def at_joints(network, program, rows):
    """Moves the first input until a neuron of the first layer is at a joint of its table, or at its kink."""
    layer, neurons = program.layers[0], np.arange(len(rows)) % len(network.layers[0].operation.bias)
    z = network.trace(physical(program.input_counts, rows))[0].before
    segment = layer.scales.before.step * 2**TABLE_FRACTION_BITS
    joints = np.rint((z - layer.scales.before.zero) / segment) * (getattr(layer.activation, "table", None) is not None)
    distance = (joints * segment + layer.scales.before.zero - z)[np.arange(len(rows)), neurons]
    gain = program.input_counts.gain[0] if program.input_counts else 1
    moved = rows.copy()
    moved[:, 0] += distance / network.layers[0].operation.weights[neurons, 0] / gain
    return inside(program, moved)


def hard_rows(network, program):
    rows, random = uniform_rows(program), np.random.default_rng(1)
    corners = np.where(random.random((200, network.inputs)) < 0.5, program.inputs.low, program.inputs.high)
    faces = np.where(random.random(corners.shape) < 0.5, corners, rows[:200])
    ties = random.permuted(around_ties(program, rows), axis=0)
    return np.vstack([rows, corners, faces, *ties, at_joints(network, program, rows)])


def every_code(program):
    """Batches that hold every combination of input codes, with each input at both ends of its rounding interval."""
    inputs, axes = program.inputs, []
    for index, (low, high, step) in enumerate(zip(inputs.low, inputs.high, 2.0**inputs.exponent, strict=True)):
        grid = np.arange(low - step, high + 2 * step, step)[:, None].repeat(len(inputs.low), axis=1)
        values = np.unique(around_ties(program, grid)[..., index])
        if not inputs.counts:  # With the furthest values that round to each float32.
            gaps = [np.nextafter(values.astype(np.float32), np.float32(way)) - values for way in (-np.inf, np.inf)]
            values = np.unique(values + 0.499 * np.array(gaps))
        codes = inputs.run(values[:, None].repeat(len(inputs.low), axis=1))[0][:, index]
        changes = np.diff(codes, prepend=-np.inf, append=np.inf) != 0
        axes.append(values[changes[:-1] | changes[1:]])
    for first in np.array_split(axes[0], 1 + np.prod([len(axis) for axis in axes]) // 200_000):
        yield np.stack(np.meshgrid(first, *axes[1:]), axis=-1).reshape(-1, len(axes))


def assert_within_bound(network, program, proof, batches):
    """Returns the largest error as a share of its bound."""
    largest = np.max([np.abs(drift(network, program, rows)).max(axis=0, initial=0) for rows in batches], axis=0)
    bound = np.array(proof.bound, float)
    assert (largest <= bound).all(), f"an error of {largest} passes the proven {bound}"
    return float((largest / bound).max())


def assert_small_drift(network, program, share):
    """Independent of the proof, so that a bound that grows with a bug cannot hide it."""
    rows = hard_rows(network, program)
    spread = np.ptp(network.predict(physical(program.input_counts, rows)), axis=0)
    largest = np.abs(drift(network, program, rows)).max(axis=0)
    assert (largest <= share * spread).all(), f"the drift is {largest / spread} of the spread"


def assert_unbiased(network, program):
    error = drift(network, program, uniform_rows(program, 20_000))
    assert (np.abs(error.mean(axis=0)) <= 0.2 * error.std(axis=0)).all(), f"the mean error is {error.mean(axis=0)}"
