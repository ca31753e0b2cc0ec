import os

import pytest

# QFF_FIRMWARE="m0=m0.elf m4=m4.elf" adds firmware images to the rigs.
FIRMWARE = os.environ.get("QFF_FIRMWARE", "").split()
BACKENDS = {
    "unix": ["viper", "python"],
    "oldest": ["viper", "python"],
    "wasm": ["python"],
    "m0": ["thumb", "viper", "python"],
    "m4": ["thumb_dsp", "thumb", "viper", "python"],
}
RIGS = ["unix", "oldest", "wasm", *FIRMWARE]
EMULATED = [("m4", "thumb_dsp"), ("m0", "thumb"), ("m4", "viper"), ("m0", "viper"), ("rv32", "viper")]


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
