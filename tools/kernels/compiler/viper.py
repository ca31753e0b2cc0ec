"""The trees as the text of one viper function, because a call costs as much as a small layer.

Viper optimises nothing, and some releases miscompile, so the text keeps to these rules:

- Only the first three locals get registers, so the busiest variables take turns in them.
- Words load without their sign on 64-bit ports. ``<< spare >> spare`` restores it, and ``spare`` is 0 on a board.
- Before 1.20, loading at an index other than 0 overwrites the result of an operation to its left.
- 1.26 and 1.27 overwrite a register that is used as an index, so every index is a constant.
- Before 1.26, Xtensa miscompiles a conditional jump over 2 KB, so the largest stage comes last.
"""

import ast
import itertools
import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from tools.kernels.compiler import tree
from tools.kernels.compiler.front import HEADER, OP
from tools.kernels.compiler.tree import Block, Expression, Variable
from tools.kernels.records import BOUND, WORKING, Header, State


class Local(NamedTuple):
    name: str
    type: str = "int"


STATE = Local("a", "ptr32")  # The function's argument, until it has been read.
_REGISTERS = (Local("b"), Local("c"))  # Besides that.
_HEADER = Local(HEADER.name)
_SPARE = "spare_bits"
_SMALL_INT_BITS = 30
_LOOP_WEIGHT = 8  # How much more often a statement is taken to run than those round its loop.
_KEEP_LOW_WORD = ("+", "-", "*", "&", "|", "^", "<<")  # The low word of the result needs only those of the operands.
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_COMMUTATIVE = ("+", "*", "&", "|", "^")


def _uses(block: Block, weight: float = 1) -> Iterator[tuple[Variable, float]]:
    for statement in block:
        match statement:
            case tree.If(test, body, otherwise, seldom):
                yield from ((node, weight) for node in tree.walk(test) if isinstance(node, Variable))
                yield from _uses(body, 0 if seldom else weight / 2)
                yield from _uses(otherwise, weight / 2)
            case tree.While(test, body):
                yield from ((node, weight * _LOOP_WEIGHT) for node in tree.walk(test) if isinstance(node, Variable))
                yield from _uses(body, weight * _LOOP_WEIGHT)
            case _:
                yield from ((node, weight) for node in tree.walk(statement) if isinstance(node, Variable))


def _live_before(
    block: Block, live: set[Variable], at_break: set[Variable], clashes: set[frozenset[Variable]]
) -> set[Variable]:
    """The variables that may be read before they are set. Notes each pair that holds values at the same time."""

    def read_by(node: object) -> set[Variable]:
        return {part for part in tree.walk(node) if isinstance(part, Variable)}

    for statement in reversed(block):
        match statement:
            case tree.Assign(Variable() as target, value):
                clashes.update(frozenset((target, other)) for other in live - {target, value})
                live = (live - {target}) | read_by(value)
            case tree.If(test, body, otherwise):
                branches = (_live_before(branch, live, at_break, clashes) for branch in (body, otherwise))
                live = read_by(test).union(*branches)
            case tree.While(test, body):
                at_top = live | read_by(test)
                at_top |= _live_before(body, at_top, live, clashes)
                _live_before(body, at_top, live, clashes)
                live = at_top
            case tree.Break():
                live = at_break
            case _:
                live = live | read_by(statement)
    return live


def _pointer_type(node: tree.Memory) -> str:
    return f"ptr{8 * struct.calcsize(node.format)}"


def _allocate(block: Block) -> dict[Variable, Local]:
    """A local for each variable of a stage. Variables that never hold values at the same time share one."""
    clashes: set[frozenset[Variable]] = set()
    _live_before(block, set(), set(), clashes)
    weights: dict[Variable, float] = {}
    for variable, weight in _uses(block):
        weights[variable] = weights.get(variable, 0) + weight
    # The argument's register needs a cast for every other use, and casts cost heap and time to parse.
    loads = (node for node in tree.walk(block) if isinstance(node, tree.Memory))
    word_pointers = {node.address for node in loads if _pointer_type(node) == STATE.type}
    chosen = {HEADER: _HEADER, OP: Local(OP.name)}
    for variable in sorted(weights, key=lambda variable: -weights[variable]):
        taken = {local for other, local in chosen.items() if frozenset((variable, other)) in clashes}
        registers = (STATE, *_REGISTERS) if variable in word_pointers else _REGISTERS
        on_the_stack = (Local(f"v{number}") for number in itertools.count())
        chosen.setdefault(variable, next(one for one in itertools.chain(registers, on_the_stack) if one not in taken))
    return chosen


def _loads_with_an_index(node: Expression) -> bool:
    return any(isinstance(part, tree.Memory) and part.offset for part in tree.walk(node))


class _Writer:
    def __init__(self, chosen: Mapping[Variable, Local]) -> None:
        self._chosen = chosen
        self._before: list[str] = []  # What the statement that is being written needs done first.

    def _local(self, node: Variable | tree.StateField) -> Local:
        return self._chosen[node] if isinstance(node, Variable) else Local(node.name)

    def _as(self, wanted: str, node: Expression) -> str:
        is_local = isinstance(node, Variable | tree.StateField)
        text, actual = self._local(node) if is_local else (self._expression(node), "int")  # type: ignore[arg-type]
        return text if actual == wanted else f"{wanted}({text})"

    def _element(self, node: tree.Memory) -> str:
        return f"{self._as(_pointer_type(node), node.address)}[{node.offset // struct.calcsize(node.format)}]"

    def _signed(self, text: str) -> str:
        return f"({text} << {_SPARE} >> {_SPARE})"

    def _is_an_operation(self, text: str) -> bool:
        node = ast.parse(text, mode="eval").body
        while isinstance(node, ast.Call):
            node = node.args[0]
        return isinstance(node, ast.BinOp)

    def _out_of_the_way(self, left: str, right: Expression) -> str:
        """The left operand, in a local if evaluating the right one would overwrite it."""
        if not (self._is_an_operation(left) and _loads_with_an_index(right)):
            return left
        name = f"t{len(self._before)}"
        self._before.append(f"{name} = {left}")
        return name

    def _expression(self, node: Expression, low_word: bool = False) -> str:
        """With ``low_word``, the bits above the 32nd may be anything."""
        match node:
            case int() if node >> _SMALL_INT_BITS > 0:  # The cast keeps the parser from making it a big integer.
                zeros = (node & -node).bit_length() - 1
                return f"(int({node >> zeros}) << {zeros})"
            case int():
                return str(node)
            case Variable() | tree.StateField():
                return self._as("int", node)
            case tree.Memory(format="i") if not low_word:
                return self._signed(self._element(node))
            case tree.Memory(format="b" | "h"):
                sign = 1 << (8 * struct.calcsize(node.format) - 1)
                return f"(({self._element(node)} ^ {sign}) - {sign})"
            case tree.Memory():
                return self._element(node)
            case tree.Builtin("low_word", operand):
                return self._expression(operand, low_word=True)
            case tree.Builtin("wrapped", operand):
                text = self._expression(operand, low_word=True)
                return text if low_word else self._signed(text)
            case tree.Binary(">>", tree.Builtin("unsigned", operand), count):
                bits = self._out_of_the_way(f"({self._expression(operand, low_word=True)} << {_SPARE})", count)
                return f"int(uint({bits}) >> uint({self._expression(count)} + {_SPARE}))"
            case tree.Binary(symbol, left, right):
                masks = symbol == "&" and isinstance(right, int) and right >= 0
                loose = masks or (low_word and symbol in _KEEP_LOW_WORD)
                first, second = self._expression(left, loose), self._expression(right, loose and symbol != "<<")
                if symbol in _COMMUTATIVE and _loads_with_an_index(right) and not _loads_with_an_index(left):
                    return f"({second} {symbol} {first})"
                return f"({self._out_of_the_way(first, right)} {symbol} {second})"
        raise SyntaxError(f"viper has no {node}")

    def _test(self, test: tree.Test) -> str:
        if isinstance(test.left, tree.Builtin) and tree.is_unsigned(test.left):
            left, right = (self._expression(side, low_word=True) for side in (test.left.operand, test.right))
            left = self._out_of_the_way(f"({left} << {_SPARE})", test.right)
            return f"uint({left}) {test.operator} uint({right} << {_SPARE})"
        if test.operator in ("==", "!="):  # A comparison would make a bool, and then test that.
            return "not " * (test.operator == "==") + self._expression(tree.binary("^", test.left, test.right))
        left = self._out_of_the_way(self._expression(test.left), test.right)
        return f"{left} {test.operator} {self._expression(test.right)}"

    def _assignment(self, place: tree.Place, value: Expression) -> list[str]:
        if isinstance(place, tree.Memory):
            text = self._out_of_the_way(self._expression(value, low_word=True), place.address)
            return [f"{self._element(place)} = {text}"]
        name, wanted = self._local(place)
        match value:
            case tree.Binary(symbol, Variable() as left, int() | Variable() as right) if self._local(left) == Local(
                name
            ):
                return [f"{name} {symbol}= {self._expression(right)}"]  # Less to parse.
        text = self._as(wanted, value)
        return [] if text == name else [f"{name} = {text}"]

    def block(self, statements: Block) -> list[str]:
        return [line for statement in statements for line in self._statement(statement)] or ["pass"]

    def long_loop(self, test: tree.Test, body: list[str]) -> list[str]:
        """It ends by break, so that no conditional jump spans it."""
        leave = tree.If(replace(test, operator=_OPPOSITES[test.operator]), (tree.Break(),), (), seldom=False)
        return ["while True:", *_indented(self.block((leave,)) + body)]

    def _statement(self, node: tree.Statement) -> list[str]:
        before = self._before = []
        match node:
            case tree.Assign(place, value):
                lines = self._assignment(place, value)
            case tree.If(test, body, otherwise):
                lines = [f"if {self._test(test)}:", *_indented(self.block(body))]
                lines += ["else:", *_indented(self.block(otherwise))] if otherwise else []
            case tree.While(test, body) if any(isinstance(part, tree.While) for part in tree.walk(body)):
                lines = self.long_loop(test, self.block(body))
            case tree.While(test, body):
                lines = [f"while {self._test(test)}:"]
                if before:
                    raise SyntaxError(f"too intricate for the test of a loop in viper: {test}")
                lines += _indented(self.block(body))
            case tree.Break():
                lines = ["break"]
            case _:
                raise SyntaxError(f"viper has no {node}")
        return before + lines


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _read_state(used: set[str]) -> Iterator[str]:
    for name in (name for name in BOUND if name in used):
        offset, letter = State.fields[name]
        if letter == "Q":
            yield f"{name} = {STATE.name}[{offset // 4}] | {STATE.name}[{offset // 4 + 1}] << 16 << 16"
        else:
            size = struct.calcsize(letter)
            yield f"{name} = ptr{8 * size}({STATE.name})[{offset // size}]"


def _choose_stage(stages: Mapping[tuple[int, ...], Block]) -> list[str]:
    texts = {ops: _Writer(_allocate(block)).block(block) for ops, block in stages.items()}
    *tested, last = sorted(texts, key=lambda ops: len("".join(texts[ops])))
    lines = [f"{OP.name} = ptr8({HEADER.name})[{Header.fields['op'].offset}]"]
    for number, ops in enumerate(tested):
        test = f"not {OP.name} ^ {ops[0]}" if len(ops) == 1 else f"{sum(1 << op for op in ops)} >> {OP.name} & 1"
        lines += [f"{'elif' if number else 'if'} {test}:", *_indented(texts[ops])]
    return [*lines, "else:", *_indented(texts[last])]


def function_body(run: Block, status: Expression, stages: Mapping[tuple[int, ...], Block]) -> str:
    """For a function whose one argument, ``STATE``, is a ``ptr32``."""
    (header,) = (node.header for node in tree.walk(run) if isinstance(node, tree.RunStage))
    writer = _Writer({header: _HEADER})
    lines: list[str] = []
    for statement in run:
        match statement:
            case tree.While(test, (tree.RunStage(),)):
                lines += writer.long_loop(test, _choose_stage(stages))
            case _:
                lines += writer.block((statement,))
    lines.append(f"return {writer._expression(status)}")
    # Viper gives out its registers, and learns each local's type, in the order of the text.
    used = {_SPARE, *(node.name for node in tree.walk((run, *stages.values())) if isinstance(node, tree.StateField))}
    zeros = [*(name for name, _ in _REGISTERS), *(name for name in WORKING if name in used)]
    start = [" = ".join([*zeros, "0"]), *_read_state(used)]
    return ast.unparse(ast.parse("\n".join(start + lines)))
