"""The start of a kernel, which MicroPython calls as it would viper: ``gate(function, count, keywords, arguments)``.

The first argument is a small integer, a quarter of the state's address. The gate calls ``run``, which follows it, and
returns the status as a small integer. Given 0, it returns a quarter of the address of ``run`` instead.
"""

from typing import NamedTuple

from tools.kernels.compiler.machine_code import Processor, assemble


class Gate(NamedTuple):
    binding: str  # The module of uqff that binds such a kernel to a model.
    assembly: str

    def code(self, processor: Processor) -> bytes:
        return assemble(processor, self.assembly.replace(";", "\n"))


_GATES = {
    # Only the address: a stub calls run more cheaply.
    "thumb": Gate("stub", "adr r0, 1f; lsrs r0, r0, #1; adds r0, #1; bx lr; .p2align 2; 1:"),
    "riscv32": Gate(
        "closure",
        """
        lw a0, 0(a3); addi a0, a0, -1; beqz a0, 2f
        slli a0, a0, 1; addi sp, sp, -16; sw ra, 12(sp); jal 3f
        lw ra, 12(sp); addi sp, sp, 16; slli a0, a0, 1; addi a0, a0, 1; ret
    1:  srli a0, a0, 1; addi a0, a0, 1; ret
        .p2align 2
    2:  jal a0, 1b
    3:
        """,
    ),
    # Only a call can read the program counter. A windowed one would lose its top bits.
    "xtensa": Gate(
        "closure",
        """
        entry a1, 32; l32i a10, a5, 0; addi a10, a10, -1; beqz a10, 2f
        slli a10, a10, 1; call8 3f
        slli a2, a10, 1; addi a2, a2, 1; retw
        .p2align 2
    1:  addi a2, a0, 3; or a0, a3, a3; srli a2, a2, 2; slli a2, a2, 1; addi a2, a2, 1; retw
    2:  or a3, a0, a0; call0 1b
        .p2align 2
    3:
        """,
    ),
}


def gate_of(processor: Processor) -> Gate:
    (gate,) = (gate for family, gate in _GATES.items() if processor.triple.startswith(family))
    return gate
