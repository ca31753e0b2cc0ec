"""RV32IMC. Only the multiply-add loops are assembly; the functions round them are in the kernels' language."""

from tools.kernels import stages, unrolled
from tools.kernels.compiler.machine_code import Processor
from tools.kernels.language import InlineAssembly, Machine, Pointer, Record, unsigned
from tools.kernels.records import Bytes, Rescale
from tools.kernels.stages import ROW_OFFSETS, TILE_BYTES, WEIGHT_EXCESS_BITS
from tools.kernels.unrolled import store_rescaled, wide_total

_TILES = 8  # Unrolled, and entered in the middle.
_TILE_CODE_BYTES = 88
_WIDE_TILE_CODE_BYTES = 124
_SCRATCH = [*(f"~{{x{number}}}" for number in (7, 28, 29, 30, 31)), "~{memory}"]  # t2 to t6


def _loop(tiles: str, pointers: list[str], sums: int) -> InlineAssembly:
    """Takes and returns the codes, the weights and the sums. It then takes the codes' end, and the bytes to jump."""
    changed = 1 + len(pointers) + sums
    advance = "; ".join(f"addi {pointer}, {pointer}, {_TILES * TILE_BYTES}" for pointer in pointers)
    text = f"""
        .p2align 2; auipc t6, 0; add t6, t6, ${2 * changed + 1}; jalr zero, 12(t6); nop
    1:  {tiles}
        addi $0, $0, {4 * _TILES}; {advance}; bne $0, ${2 * changed}, 1b
    """
    return InlineAssembly(text, ",".join(["=&r"] * changed + [*map(str, range(changed)), "r", "r", *_SCRATCH]))


def _column(number: int) -> str:
    """No instruction needs the result of the one before."""
    at = [number // 2 * TILE_BYTES + number % 2 * 2 + offset for offset in ROW_OFFSETS]
    return f"""
        lh t2, {2 * number}($0); lbu t3, {at[0]}($1); lb t4, {at[1]}($1); lbu t5, {at[2]}($1); lb t6, {at[3]}($1)
        mul t3, t3, t2; mul t4, t4, t2; mul t5, t5, t2; mul t6, t6, t2
        add $2, $2, t3; add $3, $3, t4; add $4, $4, t5; add $5, $5, t6
    """


def _wide_tile(number: int, groups: int) -> str:
    """Each neuron sums minus its two products, which unlike plus fits a word, and the top 24 bits of that."""
    places = [(f"${1 + neuron // 2}", number * TILE_BYTES + neuron % 2 * 4) for neuron in range(2 * groups)]
    loads = [(f"lh t5, {at}({group})", f"lh t6, {at + 2}({group})") for group, at in places]
    lines = [f"lh t2, {4 * number}($0); lh t3, {4 * number + 2}($0); sub t2, zero, t2", *loads[0]]
    for neuron, (first, second) in enumerate([*loads[1:], ("", "")]):  # Each product is given time to arrive.
        whole, top = f"${1 + groups + 2 * neuron}", f"${2 + groups + 2 * neuron}"
        lines.append(f"mul t4, t5, t2; mul t6, t6, t3; {first}; sub t4, t4, t6; {second}")
        lines.append(f"add {whole}, {whole}, t4; srai t4, t4, 8; add {top}, {top}, t4")
    return "\n".join(lines) + "\n"


_ADD_TILES = _loop("".join(map(_column, range(2 * _TILES))), ["$1"], 4)
_ADD_TWO_WIDE_GROUPS = _loop("".join(_wide_tile(number, 2) for number in range(_TILES)), ["$1", "$2"], 8)
_ADD_WIDE_GROUP = InlineAssembly(
    f"1: {_wide_tile(0, 1)} addi $0, $0, 4; addi $1, $1, {TILE_BYTES}; bne $0, $12, 1b",
    ",".join(["=&r"] * 6 + [*"012345", "r", *_SCRATCH]),
)


def _multiply_add(weight: Pointer, code: Pointer, columns: int, code_sum: int) -> tuple[Pointer, int, int, int, int]:
    skipped = (0 - (columns >> 1)) & (_TILES - 1)
    excess = 0 - (code_sum << WEIGHT_EXCESS_BITS)
    first = int(code) - 4 * skipped
    start = int(weight) - TILE_BYTES * skipped
    _, end, s0, s1, s2, s3 = _ADD_TILES(first, start, excess, 0, excess, 0, code + columns, skipped * _TILE_CODE_BYTES)
    return Bytes(end), s0, s1, s2, s3


def _wide_values(weight: Pointer, code: Pointer, columns: int, code_sum: int, value: Pointer, end: Pointer) -> Pointer:
    """Two groups at a time, which share the loads of the codes."""
    skipped = (0 - (columns >> 1)) & (_TILES - 1)
    whole = code_sum << WEIGHT_EXCESS_BITS
    top = code_sum >> 1
    while unsigned(int(value + 2)) < int(end):
        first = int(weight) - TILE_BYTES * skipped
        second = first + (TILE_BYTES // 2 * columns + 2 * Rescale.size)
        _, first, second, w0, t0, w1, t1, w2, t2, w3, t3 = _ADD_TWO_WIDE_GROUPS(
            int(code) - 4 * skipped, first, second, whole, top, whole, top, whole, top, whole, top,
            code + columns, skipped * _WIDE_TILE_CODE_BYTES,
        )  # fmt: skip
        store_rescaled(Rescale(first), value, wide_total(w0, t0), wide_total(w1, t1))
        store_rescaled(Rescale(second), value + 2, wide_total(w2, t2), wide_total(w3, t3))
        weight = Bytes(Rescale(second) + 2)
        value += 4
    if value != end:
        _, first, w0, t0, w1, t1 = _ADD_WIDE_GROUP(code, weight, whole, top, whole, top, code + columns)
        store_rescaled(Rescale(first), value, wide_total(w0, t0), wide_total(w1, t1))
        weight = Bytes(Rescale(first) + 2)
    return weight


PROCESSOR = Processor(
    "riscv32",
    ("-mcpu=rocket-rv32", "-mattr=+m,+c,-relax"),  # Rocket's schedule keeps a load away from its use.
    Machine(code=Record("h"), divides=True, counts_leading_zeros=False),
    functions={
        **unrolled.REPLACEMENTS,
        stages.multiply_add: _multiply_add,
        unrolled.wide_values: _wide_values,
        unrolled.times_fraction: InlineAssembly("slli $0, $2, 16; mulh $0, $1, $0", "=&r,r,r"),
    },
    thorough=True,
    alignment=4,
)
