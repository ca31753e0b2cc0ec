"""No ESP32 runs these tests, so the bytes for RV32 and Xtensa are decoded and held against what each chip has."""

import functools
import re
import subprocess

import capstone
import pytest

from tools.kernels.by_hand import rv32, xtensa
from tools.kernels.compiler.machine_code import blocks
from tools.rigs.install import program

# By the options of ESP-IDF's core-isa.h for each chip. These list only what a kernel could have a use for.
XTENSA_OPTIONS = {
    "core": """add addi addmi addx2 addx4 addx8 sub subx2 subx4 subx8 neg abs and or xor extui movi moveqz movnez movltz
        movgez sll slli sra srai src srl srli ssl ssr ssai l8ui l16si l16ui l32i l32r s8i s16i s32i memw j beq beqi beqz
        bne bnei bnez blt blti bltu bltui bltz bge bgei bgeu bgeui bgez bany bnone ball bnall bbc bbci bbs bbsi""",
    "windowed": "entry callx8 retw",
    "density": "add.n addi.n mov.n movi.n l32i.n s32i.n beqz.n bnez.n retw.n",
    "mul32, div32, nsa, minmax, sext": "mull quou remu nsau min max minu maxu sext",
}
ESP32_S2 = set(" ".join(XTENSA_OPTIONS.values()).split())
MAC16 = {"ldinc", "mul.aa.hh", "mula.da.ll", "mula.da.hh.ldinc", "rsr.acclo", "rsr.acchi", "wsr.acclo", "wsr.acchi"}
RV32IMC = """lui auipc jal jalr j jr ret beq bne blt bge bltu bgeu beqz bnez blez bgez bltz bgtz lb lh lw lbu lhu
    sb sh sw addi slti sltiu xori ori andi slli srli srai add sub sll slt sltu xor srl sra or and mul mulh divu remu
    nop li mv not neg seqz snez sltz sgtz lwsp swsp addi16sp addi4spn"""
XTENSA = {"esp32s2": (xtensa.PROCESSOR, ESP32_S2), "esp32": (xtensa.PROCESSOR_MAC16, ESP32_S2 | MAC16)}
ENTRY_BYTES, JUMP = 3, 0x06


def every_block(processor):
    return [block.code for for_graphs in (False, True) for block in blocks(processor, for_graphs)]


def without_literals(code):
    jump = int.from_bytes(code[ENTRY_BYTES : ENTRY_BYTES + 3], "little")
    return code[:ENTRY_BYTES] + code[ENTRY_BYTES + 4 + (jump >> 6) :] if jump & 0x3F == JUMP else code


def without_padding(code):
    """An instruction has two bytes if bit 3 is set, and else three. No real one is all zeros."""
    end = 0
    while any(code[end:]):
        end += 2 if code[end] & 8 else 3
    return code[:end]


@functools.cache
def xtensa_listing(chip):
    codes = every_block(XTENSA[chip][0])
    assert all(len(code) % 4 == 0 for code in codes)
    text = " ".join(hex(byte) for code in codes for byte in without_padding(without_literals(code)))
    command = [program("llvm-mc"), "--disassemble", "-triple=xtensa", "-mcpu=esp32"]
    decoded = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    assert not decoded.stderr
    listing = re.sub(r"([rw]sr)\s+(a\d+), (\w+)", r"\1.\3 \2", decoded.stdout)
    return [line.replace(",", " ").split() for line in listing.splitlines() if not line.strip().startswith(".")]


@pytest.mark.parametrize("chip", XTENSA)
def test_xtensa_code_has_only_the_chips_instructions_and_keeps_the_stack_aligned(chip):
    listing = xtensa_listing(chip)
    assert {name for name, *_ in listing} - XTENSA[chip][1] == set()
    frames = [int(operands[1]) for name, *operands in listing if name == "entry"]
    assert len(frames) > 20
    assert all(frame >= 32 and frame % 16 == 0 for frame in frames)
    assert not any("a0" in operands for _, *operands in listing)


def test_the_first_esp32_fences_every_store_that_may_reach_psram():
    pending, fences = None, 0
    for name, *operands in xtensa_listing("esp32"):
        if name == "memw":
            pending, fences = None, fences + 1
        assert pending in (None, "s32i", "s32i.n")
        assert not (pending and re.match(r"l\d|ldinc|mula|b|j|call|ret", name))
        if re.match(r"s\d", name) and operands[1] != "a1":
            pending = name
    assert fences > 50


def test_rv32_code_is_rv32imc_and_leaves_gp_and_tp_alone():
    decoder = capstone.Cs(capstone.CS_ARCH_RISCV, capstone.CS_MODE_RISCV32 | capstone.CS_MODE_RISCVC)
    for padded in every_block(rv32.PROCESSOR):
        code = padded.removesuffix(b"\0\0")
        listing = list(decoder.disasm_lite(code, 0))
        assert (len(padded) % 4, sum(size for _, size, _, _ in listing)) == (0, len(code))
        assert {name.removeprefix("c.") for _, _, name, _ in listing} - set(RV32IMC.split()) == set()
        assert not any(re.search(r"\b[gt]p\b", operands) for *_, operands in listing)
