"""RV32IMC. Only the multiply-add loops are assembly; the functions round them are in the kernels' language."""

from tools.kernels import stages, unrolled
from tools.kernels.compiler.machine_code import Processor
from tools.kernels.language import InlineAssembly, Machine, Pointer, Record
from tools.kernels.records import Bytes, Rescale
from tools.kernels.stages import ROW_OFFSETS, TILE_BYTES, WEIGHT_EXCESS_BITS
from tools.kernels.unrolled import store_rescaled

_TILES = 8  # Unrolled, and entered in the middle.
_TILE_CODE_BYTES = 88
_WIDE_TILE_CODE_BYTES = 124


def _loop(tiles: str, pointers: list[str], sums: int) -> InlineAssembly:
    """Takes and returns the codes, the weights and the sums. It then takes the codes' end, and the bytes to jump."""
    changed = 1 + len(pointers) + sums
    advance = "; ".join(f"addi {pointer}, {pointer}, {_TILES * TILE_BYTES}" for pointer in pointers)
    text = f"""
        .p2align 2; auipc t6, 0; add t6, t6, ${2 * changed + 1}; jalr zero, 12(t6); nop
    1:  {tiles}
        addi $0, $0, {4 * _TILES}; {advance}; bne $0, ${2 * changed}, 1b
    """
    scratch = [f"~{{x{number}}}" for number in (7, 28, 29, 30, 31)]  # t2 to t6
    return InlineAssembly(
        text, ",".join(["=&r"] * changed + [*map(str, range(changed)), "r", "r", *scratch, "~{memory}"])
    )


def _column(number: int) -> str:
    """No instruction needs the result of the one before."""
    at = [number // 2 * TILE_BYTES + number % 2 * 2 + offset for offset in ROW_OFFSETS]
    return f"""
        lh t2, {2 * number}($0); lbu t3, {at[0]}($1); lb t4, {at[1]}($1); lbu t5, {at[2]}($1); lb t6, {at[3]}($1)
        mul t3, t3, t2; mul t4, t4, t2; mul t5, t5, t2; mul t6, t6, t2
        add $2, $2, t3; add $3, $3, t4; add $4, $4, t5; add $5, $5, t6
    """


def _wide_tile(number: int) -> str:
    """Of two groups. Each neuron sums minus its two products, which unlike plus fits a word, and the top 24 bits."""
    places = [(f"${1 + neuron // 2}", number * TILE_BYTES + neuron % 2 * 4) for neuron in range(4)]
    loads = [f"lh t5, {at}({group}); lh t6, {at + 2}({group})" for group, at in places]
    lines = [f"lh t2, {4 * number}($0); lh t3, {4 * number + 2}($0); sub t2, zero, t2; {loads[0]}"]
    for neuron, following in enumerate([*loads[1:], ""]):
        whole, top = f"${3 + 2 * neuron}", f"${4 + 2 * neuron}"
        lines.append(f"mul t4, t5, t2; mul t6, t6, t3; sub t4, t4, t6; {following}")
        lines.append(f"add {whole}, {whole}, t4; srai t4, t4, 8; add {top}, {top}, t4")
    return "\n".join(lines) + "\n"


_ADD_TILES = _loop("".join(map(_column, range(2 * _TILES))), ["$1"], 4)
_ADD_WIDE_TILES = _loop("".join(map(_wide_tile, range(_TILES))), ["$1", "$2"], 8)


def _multiply_add(weight: Pointer, code: Pointer, columns: int, code_sum: int) -> tuple[Pointer, int, int, int, int]:
    skipped = (0 - (columns >> 1)) & (_TILES - 1)
    excess = 0 - (code_sum << WEIGHT_EXCESS_BITS)
    first = int(code) - 4 * skipped
    start = int(weight) - TILE_BYTES * skipped
    _, end, s0, s1, s2, s3 = _ADD_TILES(first, start, excess, 0, excess, 0, code + columns, skipped * _TILE_CODE_BYTES)
    return Bytes(end), s0, s1, s2, s3


def _wide_values(weight: Pointer, code: Pointer, columns: int, code_sum: int, value: Pointer, end: Pointer) -> Pointer:
    """Two groups at a time. A last one that is alone also stands in for its partner."""
    skipped = (0 - (columns >> 1)) & (_TILES - 1)
    whole = code_sum << WEIGHT_EXCESS_BITS
    top = code_sum >> 1
    while value != end:
        first = second = int(weight) - TILE_BYTES * skipped
        if value + 2 != end:
            second += TILE_BYTES // 2 * columns + 2 * Rescale.size
        _, first, second, w0, t0, w1, t1, w2, t2, w3, t3 = _ADD_WIDE_TILES(
            int(code) - 4 * skipped, first, second, whole, top, whole, top, whole, top, whole, top,
            code + columns, skipped * _WIDE_TILE_CODE_BYTES,
        )  # fmt: skip
        store_rescaled(Rescale(first), value, unrolled.wide_total(w0, t0), unrolled.wide_total(w1, t1))
        value += 2
        if first != second:
            store_rescaled(Rescale(second), value, unrolled.wide_total(w2, t2), unrolled.wide_total(w3, t3))
            value += 2
        weight = Bytes(Rescale(second) + 2)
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
