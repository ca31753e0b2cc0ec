"""Counts what each stage costs on the emulated cores, for qff inspect: python -m tools.count_cycles --help"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from scipy.optimize import nnls

from qff import cost, counted_cycles, graph_work
from qff.format.writer import encode
from qff.model import Model
from tools.board_figures import boot_with, firmware_options, show
from tools.graph_workloads import AWKWARD_GRAPHS, GRAPHS, quantized_graph
from tools.kernels.modules import op_name
from tools.kernels.targets import TARGETS, Board
from tools.random_graphs import random_graph, random_stream, with_random_formats
from tools.rigs.emulated import EmulatedCore
from tools.workloads import quantized, random_network, typical_row
from uqff.layout import CLAMP, Layout, Stage

_WIDTHS = ([2, 4, 2], [9, 22, 7], [38, 60, 30])
_ACTIVATIONS = (("relu", "linear"), ("tanh", "softmax"), ("elu", "tanh"))
_COLUMNS_AT_ONCE = (2, 4, 8)
_RANDOM_GRAPHS, _RANDOM_STREAMS = 80, 24
_WEIGHT_OF_RANDOM_GRAPHS = 0.15  # They reach every kind of work, but clip far more than a trained network does.

Timings = dict[int, list[tuple[Stage, int]]]


@functools.cache
def _models() -> list[Model]:
    """Between them they must have every op, in several sizes."""
    choices = itertools.product(_WIDTHS, _ACTIVATIONS, ((8, False), (16, True), (8, True)))
    return [quantized(random_network(widths, *names), None, *options) for widths, names, options in choices]


def _fit(timings: Timings, columns_at_once: int) -> tuple[float, dict[int, tuple[float, float, float]]]:
    """How badly it fits, and the costs."""
    misfit, costs = 0.0, {}
    for op, timed in sorted(timings.items()):
        shares = np.array([np.array(cost.work(stage, columns_at_once)) / cycles for stage, cycles in timed])
        (once, each_value, each_weight), residual = nnls(shares, np.ones(len(timed)))
        costs[op] = (round(float(once), 0), round(float(each_value), 1), round(float(each_weight), 2))
        misfit += residual
    return misfit, costs


def _count_graphs(backend: str, board: Board) -> dict[int, dict[str, float]]:
    names = [name for name in GRAPHS | AWKWARD_GRAPHS if name != "kws"]  # That one is left to test the fit.
    models = [(quantized_graph(name), 1.0) for name in names]
    models += [(quantized_graph(name, 16, counts=True), 1.0) for name in ("tcn", "ds_cnn", "lstm_step", "odd_channels")]
    randoms = map(np.random.default_rng, range(_RANDOM_GRAPHS + _RANDOM_STREAMS))
    contents = [random_graph(random) for random in itertools.islice(randoms, _RANDOM_GRAPHS)]
    contents += [with_random_formats(random_stream(random), random) for random in randoms]
    drawn = (Model(encode(each)) for each in contents)
    shares = defaultdict(list)
    for model, weight in [*models, *((model, _WEIGHT_OF_RANDOM_GRAPHS) for model in drawn)]:
        file = Layout(memoryview(model.data))
        cycles = EmulatedCore(board.core, backend).cycles_by_stage(model.data, typical_row(model))
        for stage, work, taken in zip(file.stages, graph_work.work(file, backend), cycles, strict=True):
            if taken and (weight == 1 or stage.op != CLAMP):
                shares[stage.op].append((work, taken, weight))
    costs = {}
    for op, timed in sorted(shares.items()):
        kinds = sorted({kind for work, _, _ in timed for kind in work})
        rows = [[weight * work[kind] / taken for kind in kinds] for work, taken, weight in timed]
        fitted, _ = nnls(np.array(rows), np.array([weight for _, _, weight in timed]))
        costs[op] = {kind: float(f"{each:.3g}") for kind, each in zip(kinds, fitted, strict=True) if each}
    return costs


def interpreter_of(backend: str, board: Board) -> tuple[str, str, str]:
    """The firmware that counts a board's bytecode, and the core and back end to run it with."""
    return ("rv32", "c3", "rv32") if board.assumed else (board.core, board.core, backend)


def _count_bytecode(firmware: Path, core: str, backend: str, model: Model) -> tuple[int, int]:
    """The call, and an item."""
    row, running = typical_row(model), boot_with(firmware, core, model)
    running.exec("import uqff; net = uqff.load('model.qff'); x = net.input; y = net.output; value = 0.5")
    # The least of each, as two names can collide in the interpreter's cache of look-ups.
    item = max(min(running.count(text).cycles for _ in range(3)) for text in ("x[1] = value", "y[1]"))
    running.exec(f"import struct; struct.pack_into('8s', x, 0, {row.tobytes()!r})")
    call = running.count("net.run()").cycles - sum(EmulatedCore(core, backend).cycles_by_stage(model.data, row))
    return call, item


def count(backend: str, board: Board, firmware: Path | None) -> cost.Core:
    """For chains. Without firmware, the cycles of the interpreter stay as they were last counted."""
    timings: Timings = defaultdict(list)
    models = _models()
    for model in models:
        cycles = EmulatedCore(board.core, backend).cycles_by_stage(model.data, typical_row(model))
        for stage, taken in zip(cost.stages_that_run(Layout(memoryview(model.data))), cycles, strict=True):
            timings[stage.op].append((stage, taken))
    columns_at_once = min(_COLUMNS_AT_ONCE, key=lambda columns: _fit(timings, columns)[0])
    option, *interpreter = interpreter_of(backend, board)
    if firmware:
        call, item = _count_bytecode(firmware, interpreter[0], interpreter[1], models[0])
    elif known := [core for core in cost.CORES if core.board == board.name]:
        call, item = known[0].call, known[0].item
    else:
        raise click.UsageError(f"a new board needs --{option}, to count the call")
    facts = (board.name, backend, board.megahertz, board.assumed)
    return cost.Core(*facts, call, item, columns_at_once, _fit(timings, columns_at_once)[1], {})


def _module(cores: list[cost.Core]) -> str:
    lines = ["# Generated by tools/count_cycles.py. Do not edit.", "from typing import Any", ""]
    lines.append("COUNTED: list[dict[str, Any]] = [")
    for core in cores:
        facts = (
            f'        "{name}": {value!r},'.replace("'", '"')
            for name, value in core._asdict().items()
            if not name.endswith("stages")
        )
        stages = (f"            {op}: {costs},  # {op_name(op)}" for op, costs in core.stages.items())
        lines += ["    {", *facts, '        "stages": {', *stages, "        },", '        "graph_stages": {']
        for op, costs in core.graph_stages.items():
            terms = (f'                "{kind}": {each},' for kind, each in costs.items())
            lines += [f"            {op}: {{  # {op_name(op)}", *terms, "            },"]
        lines += ["        },", "    },"]
    return "\n".join([*lines, "]", ""])


def _rows(cores: list[cost.Core]) -> Iterator[list[str]]:
    yield ["call from bytecode", *(str(core.call) for core in cores)]
    yield ["`x[i] = value` or `y[i]`, at most", *(str(core.item) for core in cores)]
    for op in cores[0].stages:
        yield [op_name(op), *(", ".join(f"{term:g}" for term in core.stages[op] if term) for core in cores)]


@click.command()
@firmware_options
def main(write: bool, **firmware: Path | None) -> None:
    """Fits each stage's cycles to small models, and writes qff/counted_cycles.py."""
    boards = sorted(
        ((target.board, target.backend) for target in TARGETS if target.board),
        key=lambda pair: (pair[0].assumed, pair[0].megahertz),
    )
    cores = [
        count(backend, board, firmware[interpreter_of(backend, board)[0]])._replace(
            graph_stages=_count_graphs(backend, board)
        )
        for board, backend in boards
    ]
    Path(counted_cycles.__file__).write_text(_module(cores))
    show("Terms of the estimate", ["Cycles", *(f"`{core.backend}`" for core in cores)], _rows(cores), write)


if __name__ == "__main__":
    main()
