"""Encodes and fits layer by layer, each on the integers that the layers before it really give."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from qff.arrays import Floats, Interval, Ints
from qff.network import Layer, View
from qff.network.operations import Dense
from qff.network.view import CONSTANTS, INPUTS
from qff.program import IntegerLayer, LayerScales, Program, Scale, State
from qff.program.overflow import check_overflow
from qff.program.stages import Curve, Operation
from qff.program.stages.stage import LARGEST_CODE, OverflowRisk
from qff.program.units import Counts
from qff.program.windows import Windows
from qff.quantizer.calibrate.extents import Extent
from qff.quantizer.calibration import Calibration
from qff.quantizer.encode.curves import encode_activation
from qff.quantizer.encode.encoding import Encoding
from qff.quantizer.encode.equalise import Readers
from qff.quantizer.encode.inputs import encode_inputs
from qff.quantizer.encode.outputs import encode_outputs
from qff.quantizer.encode.readers import Column
from qff.quantizer.fit.rules import RULES
from qff.quantizer.fit.task import Groups, Task
from qff.quantizer.place.stages import placed
from qff.quantizer.sharing import Owners, owners

WORK = 1 << 33  # Multiply-adds for giving each neuron its own covariance. The smallest layers get them first.
MOST_SAMPLES = 1 << 14  # For the fit of one layer.
_TRIES = 3
_UNCHOSEN_STRETCH = 3  # Codes whose scale is still open are taken to span this many times their extent.


class _Assumption(NamedTuple):
    """About weights that have not been rounded yet."""

    mean_byte: dict[int, int]  # For each width, the mean magnitude of a weight's top byte.
    growth: float  # Of a neuron's reach.


# From the most hopeful to the safest. Low bytes average 64, and their sum has a bit more room: they count as 36.
_ASSUMPTIONS = (
    _Assumption({8: 72, 16: 36}, 1.125),
    _Assumption({8: 72, 16: 72}, 1.125),
    _Assumption({8: 129, 16: 129}, 4.0),
)


class _Codes(NamedTuple):
    """What the codes of each channel, or of each column of a window, stand for, and the least and the greatest."""

    step: Floats
    zero: Floats
    low: Floats
    high: Floats

    @property
    def scale(self) -> Scale:
        return Scale(self.step, self.zero)

    def nearest(self, reals: Floats) -> Ints:
        return np.clip(self.scale.nearest_codes(reals), self.low, self.high).astype(np.int64)


def assemble(calibration: Calibration, widths: Sequence[int], output_counts: Counts | None) -> Program:
    for assumption in _ASSUMPTIONS[:-1]:
        with suppress(OverflowRisk):
            return _Attempt(calibration, widths, output_counts, assumption).program()
    try:
        return _Attempt(calibration, widths, output_counts, _ASSUMPTIONS[-1]).program()
    except OverflowRisk as risk:
        raise OverflowRisk(f"{risk}: its values are too large; narrow the input ranges, or check the weights") from None


class _Attempt:
    def __init__(
        self, calibration: Calibration, widths: Sequence[int], output_counts: Counts | None, assumption: _Assumption
    ) -> None:
        self._found, self._network = calibration, calibration.network
        self._widths, self._output_counts, self._assumption = widths, output_counts, assumption
        self._meanings: dict[int, _Codes] = {}
        self._early: dict[int, Encoding] = {}  # Of layers that a loop or the state lets an earlier layer read.
        self._codes: dict[int, Ints] = {}  # On the rows of the fit.
        self._by_neuron = _worth_own_covariance(calibration)

    def program(self) -> Program:
        found, network = self._found, self._network
        rows = found.rows[:, : network.inputs]
        inputs, scale = encode_inputs(found.box, rows[: found.typical], self._readers(INPUTS))
        self._codes[INPUTS] = inputs.run(rows).integers
        self._meanings[INPUTS] = _Codes(scale.step, scale.zero, *inputs.bounds(self._codes[INPUTS]))
        layers = [self._layer(index, layer) for index, layer in enumerate(network.layers)]
        stages, state_at = placed(network, inputs, layers)
        state = State()
        if network.next_state:
            meaning = _Codes(*np.reshape(self._of_columns(owners(network, network.next_state)), (4, -1)))
            state = State(state_at, meaning.nearest(np.zeros(network.states)), meaning.scale)
        program = Program(stages, tuple(layer.scales for layer in layers), found.box.counts, self._output_counts, state)
        check_overflow(program)
        return program

    def _layer(self, index: int, layer: Layer) -> IntegerLayer:
        rule, extent = RULES[type(layer.operation)], self._found.extents[index]
        columns = self._of_columns(self._found.readership.columns[index])
        windows = self._windows(layer.view, columns)
        task = self._task(index, layer, windows, columns)
        for _ in range(_TRIES):
            encoding = self._early.get(index) or self._encoding(index, extent)
            operation: Operation = rule.fit(layer.operation, task, encoding.before)
            integers, curve = operation.run(windows).integers, encoding.activation
            if index in self._early or not (isinstance(curve, Curve) and np.any(curve.run(integers).flags)):
                break
            # A neuron whose terms cancel can be narrower than its own error.
            errors = np.abs(encoding.before.real(integers) - self._found.trace.before[index].reshape(integers.shape))
            extent = extent.padded(4 * self._found.ties[index].extreme(np.maximum, errors.max(axis=(0, 1))))
        self._codes[index] = (curve.run(integers).integers if isinstance(curve, Curve) else integers).reshape(
            len(integers), -1
        )
        self._meanings[index] = _meaning(encoding, layer.neurons)
        scales = LayerScales(layer.activation.name, encoding.before, encoding.after)
        return IntegerLayer(operation, curve, scales, encoding.finish, encoding.outputs)

    def _encoding(self, index: int, extent: Extent) -> Encoding:
        layer, columns = self._network.layers[index], self._found.readership.columns[index]
        columns_now = self._of_columns(columns, may_choose=False)
        if own_scale := RULES[type(layer.operation)].own_scale:
            scale = own_scale(layer.operation, columns_now.scale)
            return Encoding(None, scale, scale)
        # Bounds on the values before the activation, over every possible code.
        radius = np.abs(columns_now.step) * np.maximum(-columns_now.low, columns_now.high) * self._assumption.growth
        limits = layer.operation.interval(Interval(*(columns_now.zero + np.array([-radius, radius]))[:, None, None]))
        reach = self._found.ties[index].hull(Interval(*np.reshape(limits, (2, -1))))
        if index in self._network.output_layers:
            return encode_outputs(self._network, index, extent, reach, self._output_counts)
        return encode_activation(layer.activation, extent, reach, self._found.deviations[index], self._readers(index))

    def _readers(self, owner: int) -> Readers:
        def column(other: int) -> Column:
            return Column(self._meaning_of(other, may_choose=False).step, self._found.deviations[other])

        return self._found.readership.of(owner, self._widths, self._assumption.mean_byte, column)

    def _of_columns(self, columns: Owners, may_choose: bool = True) -> _Codes:
        fields = np.zeros((len(_Codes._fields), *columns.source.shape))
        for owner in np.unique(columns.source).tolist():
            own = columns.source == owner
            fields[:, own] = np.array(self._meaning_of(owner, may_choose))[:, columns.channel[own]]
        return _Codes(*fields)

    def _meaning_of(self, owner: int, may_choose: bool) -> _Codes:
        """Where a layer has not been reached yet, its scale is chosen now, or else estimated."""
        if owner in self._meanings:
            return self._meanings[owner]
        layer, extent = self._network.layers[owner], self._found.extents[owner]
        if may_choose:
            self._early[owner] = self._encoding(owner, extent)
            self._meanings[owner] = _meaning(self._early[owner], layer.neurons)
            return self._meanings[owner]
        low, high = layer.activation.interval(extent.wanted)
        reach = np.full(layer.neurons, _UNCHOSEN_STRETCH * LARGEST_CODE)
        return _Codes(np.maximum(high - low, 1e-30) / (2 * LARGEST_CODE), (low + high) / 2, -reach, reach)

    def _windows(self, view: View, columns: _Codes) -> Ints:
        """Padding, state and later layers have no codes yet, so theirs come from the float network."""
        sources = {part.source for part in view.parts}
        if sources <= self._codes.keys():
            return view.read(self._codes)
        reals = self._found.trace.after
        codes = view.read(
            {source: self._codes.get(source, np.zeros(reals[source].shape, np.int64)) for source in sources}
        )
        if sources - self._codes.keys() == {CONSTANTS}:  # The same in every row.
            reals = {source: reals[source][:1] for source in sources}
        np.copyto(codes, columns.nearest(view.read(reals)), where=~np.isin(view.source, list(self._codes)))
        return codes

    def _task(self, index: int, layer: Layer, windows: Ints, columns: _Codes) -> Task:
        found, view = self._found, layer.view
        samples = len(windows) * view.positions
        chosen = np.arange(samples)
        if samples > MOST_SAMPLES:
            chosen = np.sort(np.random.default_rng(0).choice(samples, MOST_SAMPLES, replace=False))
        importance = found.importances[index].squared[:, chosen]
        is_padding = view.source == CONSTANTS
        padding = np.take_along_axis(windows[0], is_padding.argmax(axis=0)[None], axis=0)[0] * is_padding.any(axis=0)
        groups, signed = None, found.importances[index].signed
        if signed is not None and index in self._by_neuron:
            values = found.trace.before[index][: found.typical].reshape(signed.shape[1:])
            groups = Groups(signed, windows[: found.typical].reshape(*signed.shape[1:3], -1), values)
        earlier = zip(self._network.layers[:index], self._widths, strict=False)
        return Task(
            layer=layer,
            bits=self._widths[index],
            was_quantized=self._network.was_quantized,
            windows=Windows(view.element, padding),
            codes=windows[np.divmod(chosen, view.positions)],
            code_scale=columns.scale,
            code_bounds=np.array([columns.low, columns.high], np.int64),
            values=found.trace.before[index].reshape(samples, -1)[chosen],
            importance=importance if index in self._by_neuron else importance.mean(axis=0, keepdims=True),
            typical=int(np.searchsorted(chosen, found.typical * view.positions)),
            groups=groups,
            inherits_error=any(bits == 8 and isinstance(each.operation, Dense) for each, bits in earlier),
        )


def _meaning(encoding: Encoding, neurons: int) -> _Codes:
    curve, scale = encoding.activation, encoding.code_scale
    ends = curve.code_range if isinstance(curve, Curve) else (-LARGEST_CODE, LARGEST_CODE - 1)
    return _Codes(*(np.broadcast_to(field, neurons) for field in (scale.step, scale.zero, *ends)))


def _worth_own_covariance(calibration: Calibration) -> set[int]:
    work = np.zeros(len(calibration.network.layers))
    for index, layer in enumerate(calibration.network.layers):
        if isinstance(dense := layer.operation, Dense):
            samples = min(len(calibration.rows) * layer.view.positions, MOST_SAMPLES)
            work[index] = samples * dense.weights.size * dense.weights.shape[1]
    order = np.argsort(work, kind="stable")
    return set(order[np.cumsum(work[order]) <= WORK].tolist())
