import json
import os

import pytest

import qff
from tests.examples import EXAMPLES
from tools.kernels.targets import CORES, SANDBOX_OF, TARGETS, backends_on
from tools.rigs.interpreters import run_script

# QFF_FIRMWARE="m0=m0.elf m4=m4.elf rv32=rv32.elf" adds firmware images to the rigs.
FIRMWARE = os.environ.get("QFF_FIRMWARE", "").split()
PORTABLE = [target.backend for target in TARGETS if not target.archs]
BACKENDS = {"unix": PORTABLE, "oldest": PORTABLE, "wasm": ["python"], **{core: backends_on(core) for core in CORES}}
RIGS = ["unix", "oldest", "wasm", *FIRMWARE]
EMULATED = [(SANDBOX_OF[target.backend], target.backend) for target in TARGETS if target.processor]
EMULATED += [(core, "viper") for core in CORES]
PRELUDE = """
import gc, json, micropython, uqff
def refusal(action):
    try:
        action()
    except Exception as error:
        return type(error).__name__ + ": " + str(error)
def locked(function):
    micropython.heap_lock()
    try:
        return function()
    finally:
        micropython.heap_unlock()
def show(*values):
    print(json.dumps(values))
"""


def backends_of(rig):
    return BACKENDS[rig.partition("=")[0]]


@pytest.fixture(params=RIGS, ids=lambda rig: rig.partition("=")[0])
def rig(request):
    return request.param


@pytest.fixture(
    params=[(rig, backend) for rig in RIGS for backend in backends_of(rig)],
    ids=lambda pair: f"{pair[0].partition('=')[0]}-{pair[1]}",
)
def rig_and_backend(request):
    return request.param


def example(name, **options):
    return qff.quantize(EXAMPLES / name / "model.json", **options)


@pytest.fixture(scope="session")
def models():
    return {
        "thrust": example("thrust"),
        "fault": example("fault"),
        "counts": example("thrust", input_counts={"mach": 0.001, "altitude_ft": 1}, output_counts=0.001),
    }


@pytest.fixture
def on_board(models, tmp_path):
    for name, model in models.items():
        model.save(tmp_path / f"{name}.qff")

    def run(rig, script, **options):
        return [json.loads(line) for line in run_script(rig, tmp_path, PRELUDE + script, **options).splitlines()]

    return run
