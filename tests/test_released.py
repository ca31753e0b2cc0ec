"""Files that a release wrote open whole in every later one, and give the same bits on every back end."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import qff
import uqff
from tests.commands import succeeds
from tests.device.conftest import EMULATED, RIGS, backends_of
from tools.rigs.emulated import EmulatedCore
from tools.rigs.interpreters import run_script
from uqff.layout import Layout

RELEASED = Path(__file__).with_name("released")
NAMES = sorted(path.stem for path in RELEASED.glob("*.json"))
ESTIMATES = ("speed", "ram_bytes", "ram_bytes_from_romfs")  # These describe today's uqff, not the file.
ON_BOARD = """
import struct, uqff
for name in {names!r}:
    net = uqff.load(name + ".qff", {backend!r})
    size = 4 * len(net.input)
    with open(name + ".rows", "rb") as rows:
        while row := rows.read(size):
            struct.pack_into("%ds" % size, net.input, 0, row)
            status = net.run()
            print(status, "".join("%02x" % b for b in bytes(net.output)), net.decision() if net.classes else None)
"""
each_file = pytest.mark.parametrize("name", NAMES)


def path_of(name):
    return RELEASED / f"{name}.qff"


def rows_of(name):
    return np.load(RELEASED / f"{name}.npy")


def recorded(name):
    return json.loads((RELEASED / f"{name}.json").read_bytes())


def answers_of(net, rows):
    answers = []
    for row in rows:
        net.input[:] = row
        status = net.run()
        answers.append([status, bytes(net.output).hex(), net.decision() if net.classes else None])
    return answers


def only_keys_of(old, new):
    """``new`` without the keys that were added since ``old``."""
    if isinstance(old, dict):
        return {key: only_keys_of(old[key], new[key]) for key in old}
    if isinstance(old, list):
        return [only_keys_of(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_the_files_cover_version_1():
    stages = [stage[:2] for name in NAMES for stage in Layout(memoryview(path_of(name).read_bytes())).stages]
    assert {op for op, _ in stages} == set(range(11))
    narrowed_inputs, tails, finished_codes = 0, 5, 8
    assert {op for op, shift in stages if 0 < shift < 31} >= {narrowed_inputs, tails, finished_codes}
    assert {status for name in NAMES for status, _, _ in recorded(name)["answers"]} >= {0, 1, 3, 4}
    summaries = [recorded(name)["inspect"] for name in NAMES]
    assert {s["decision"]["rule"] for s in summaries if s["decision"]} == {"highest", "lowest", "threshold"}
    assert {output["proof_is_loose"] for s in summaries for output in s["outputs"]} == {True, False, None}


@each_file
def test_the_host_gives_the_recorded_bits(name):
    outputs, status = qff.load(path_of(name)).run(rows_of(name))
    answers = [[int(flags), row.tobytes().hex()] for flags, row in zip(status, outputs, strict=True)]
    assert answers == [answer[:2] for answer in recorded(name)["answers"]]


@each_file
def test_uqff_gives_the_recorded_bits_and_facts(name):
    net, summary = uqff.load(path_of(name), "python"), recorded(name)["inspect"]
    assert answers_of(net, rows_of(name)) == recorded(name)["answers"]
    assert net.input_names == tuple(entry["name"] for entry in summary["inputs"])
    assert net.output_names == tuple(entry["name"] for entry in summary["outputs"])
    assert net.proven_error == tuple(entry["proven_error"] for entry in summary["outputs"])
    assert net.classes == tuple(summary["decision"]["classes"] if summary["decision"] else ())


@pytest.mark.parametrize(("core", "backend"), EMULATED)
def test_machine_code_gives_the_recorded_bits(core, backend):
    for name in NAMES:
        net = EmulatedCore(core, backend).load(path_of(name).read_bytes())
        assert answers_of(net, rows_of(name)) == recorded(name)["answers"], name


@pytest.mark.parametrize(("rig", "backend"), [(rig, backend) for rig in RIGS for backend in backends_of(rig)])
def test_interpreters_give_the_recorded_bits(rig, backend, tmp_path):
    for name in NAMES:
        shutil.copy(path_of(name), tmp_path)
        (tmp_path / f"{name}.rows").write_bytes(rows_of(name).tobytes())
    printed = run_script(rig, tmp_path, ON_BOARD.format(names=NAMES, backend=backend))
    assert printed.splitlines() == [" ".join(map(str, row)) for name in NAMES for row in recorded(name)["answers"]]


@each_file
def test_inspect_gives_the_recorded_values(name):
    old = {key: value for key, value in recorded(name)["inspect"].items() if key not in ESTIMATES}
    new = json.loads(succeeds("inspect", path_of(name), "--json"))
    assert only_keys_of(old, new) == old
    assert set(ESTIMATES) <= set(new)


@each_file
def test_the_scales_that_a_report_needs_keep_their_meaning(name):
    layers = qff.load(path_of(name)).program.layers
    scales = [
        [v.tolist() for s in (layer.scales.before, layer.scales.after) for v in (s.step, s.zero)] for layer in layers
    ]
    assert scales == recorded(name)["scales"]
