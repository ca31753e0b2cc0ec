"""The sandboxes catch what would crash a chip, and the meters count as they say."""

from dataclasses import replace

import pytest

from tools.kernels.by_hand import rv32, xtensa
from tools.kernels.compiler.machine_code import assemble
from tools.rigs.cycles import Meter
from tools.rigs.cycles_xtensa import XtensaMeter
from tools.rigs.sandbox import Sandbox, StrayAccess
from tools.rigs.sandbox_xtensa import XtensaSandbox


def function(core, on_rv32, on_xtensa):
    if core.startswith("esp32"):
        processor = replace(xtensa.PROCESSOR_MAC16, flags=("-mattr=+windowed,+mac16,+mul32",))
        sandbox, code = XtensaSandbox(core), assemble(processor, f"entry a1, 32; {on_xtensa}; retw".replace(";", "\n"))
    else:
        sandbox, code = Sandbox(core), assemble(rv32.PROCESSOR, f"{on_rv32}; ret")
    return sandbox, sandbox.place(code, executable=True)


@pytest.mark.parametrize("core", ["rv32", "esp32", "esp32s2"])
@pytest.mark.parametrize("offset", [-4, 2, 8], ids=["before", "unaligned", "after"])
def test_a_stray_store_is_caught_and_the_next_sandbox_works(core, offset):
    buffer = bytearray(8)
    sandbox, store = function(core, "sw a1, 0(a0)", "s32i a3, a2, 0")
    sandbox.call(store, sandbox.share(bytearray(4)), 7)  # As a gate is first asked for its address.
    with pytest.raises(StrayAccess):
        sandbox.call(store, sandbox.share(buffer) + offset, 7)
    sandbox, store = function(core, "sw a1, 0(a0)", "s32i a3, a2, 0")
    sandbox.call(store, sandbox.share(buffer) + 4, 7)
    assert buffer == b"\0\0\0\0\7\0\0\0"


def test_only_the_esp32_has_mac16_and_sandboxes_take_turns():
    square = "mul.aa.ll a2, a2; rsr a2, acclo"
    first, second = function("esp32", "", square), function("esp32", "", "addi a2, a2, 1")
    assert [sandbox.call(code, 9) for sandbox, code in (first, second, first)] == [81, 10, 81]
    sandbox, code = function("esp32s2", "", square)
    with pytest.raises(StrayAccess, match="Illegal"):
        sandbox.call(code, 9)


# Three turns of four instructions, one of which waits for a load, and then the return.
@pytest.mark.parametrize(("core", "instructions", "cycles"), [("rv32", 13, 18), ("c3", 13, 20), ("esp32", 14, 23)])
def test_the_meters_count_a_loop(core, instructions, cycles):
    sandbox, code = function(
        core,
        "1: lw a2, 0(a0); add a3, a3, a2; addi a1, a1, -1; bnez a1, 1b",
        "1: l32i a4, a2, 0; add a5, a5, a4; addi a3, a3, -1; bnez a3, 1b",
    )
    with XtensaMeter(sandbox) if core == "esp32" else Meter(sandbox.cpu, core) as meter:
        sandbox.call(code, sandbox.share(bytearray(4)), 3)
    assert (meter.instructions, meter.cycles) == (instructions, cycles)
