"""A tree as a function of LLVM IR. Variables are stack slots, which LLVM promotes to registers."""

import itertools
import struct

from tools.kernels.compiler import tree
from tools.kernels.compiler.front import HEADER
from tools.kernels.compiler.tree import Block, Expression
from tools.kernels.language import InlineAssembly as InlineAssembly
from tools.kernels.records import Header, State, Words

_OPCODES = {"+": "add", "-": "sub", "*": "mul", "//": "udiv", "&": "and", "|": "or", "^": "xor"}
_ORDERS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_EQUALITIES = {"==": "eq", "!=": "ne"}
_SELDOM = ', !prof !{!"branch_weights", i32 1, i32 2000}'
# Each of these would need a linker, or data among the instructions.
_ATTRIBUTES = 'nounwind norecurse "no-jump-tables"="true" "no-builtins"'


def _bits(letter: str) -> int:
    return min(8 * struct.calcsize(letter), 32)  # An address is the low word of its field.


class _Writer:
    def __init__(self, state_is_apart: bool) -> None:
        self._state_is_apart = state_is_apart
        self.lines: list[str] = []
        self._numbers = itertools.count()
        self._loop_ends: list[str] = []

    def _name(self) -> str:
        return f"n{next(self._numbers)}"

    def _value(self, instruction: str) -> str:
        name = f"%{self._name()}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def _jump(self, label: str, next_label: str) -> None:
        self.lines += [f"br label %{label}", f"{next_label}:"]

    def _pointer(self, place: tree.Place) -> tuple[str, str]:
        """Where it lies, and its format."""
        if isinstance(place, tree.Variable):
            return f"%{place.name}", Words.format
        if isinstance(place, tree.StateField):
            address, (offset, letter) = "%state", State.fields[place.name]
            if self._state_is_apart:
                return self._value(f"getelementptr i8, ptr %state, i32 {offset}"), letter
        else:
            address, offset, letter = self.expression(place.address), place.offset, place.format
        base = self._value(f"inttoptr i32 {address} to ptr")
        return self._value(f"getelementptr i8, ptr {base}, i32 {offset}"), letter

    def expression(self, node: Expression) -> str:
        match node:
            case int():
                return str(node)
            case tree.Builtin("leading_zeros", operand):
                return self._value(f"call i32 @llvm.ctlz.i32(i32 {self.expression(operand)}, i1 false)")
            case tree.Builtin(_, operand):
                return self.expression(operand)
            case tree.Binary("<<" | ">>" as symbol, left, right):
                opcode = "shl" if symbol == "<<" else "lshr" if tree.is_unsigned(left) else "ashr"
                shifted = self._value(f"{opcode} i32 {self.expression(left)}, {self.expression(right)}")
                # A damaged file may shift by 32 or more. That may give any number, but must not undo a later limit.
                return shifted if isinstance(right, int) else self._value(f"freeze i32 {shifted}")
            case tree.Binary(symbol, left, right):
                return self._value(f"{_OPCODES[symbol]} i32 {self.expression(left)}, {self.expression(right)}")
        pointer, letter = self._pointer(node)
        loaded = self._value(f"load i{_bits(letter)}, ptr {pointer}")
        extend = "sext" if letter.islower() else "zext"
        return loaded if _bits(letter) == 32 else self._value(f"{extend} i{_bits(letter)} {loaded} to i32")

    def _store(self, place: tree.Place, value: str) -> None:
        pointer, letter = self._pointer(place)
        if _bits(letter) < 32:
            value = self._value(f"trunc i32 {value} to i{_bits(letter)}")
        self.lines.append(f"store i{_bits(letter)} {value}, ptr {pointer}")

    def _branch(self, test: tree.Test, yes: str, no: str, weights: str = "") -> None:
        predicate = _EQUALITIES.get(test.operator) or "su"[tree.is_unsigned(test.left)] + _ORDERS[test.operator]
        passed = self._value(f"icmp {predicate} i32 {self.expression(test.left)}, {self.expression(test.right)}")
        self.lines += [f"br i1 {passed}, label %{yes}, label %{no}{weights}", f"{yes}:"]

    def block(self, statements: Block) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: tree.Statement) -> None:
        match node:
            case tree.Assign(place, value):
                self._store(place, self.expression(value))
            case tree.If(test, body, otherwise, seldom):
                yes, no, end = self._name(), self._name(), self._name()
                self._branch(test, yes, no, _SELDOM * seldom)
                self.block(body)
                self._jump(end, no)
                self.block(otherwise)
                self._jump(end, end)
            case tree.While(test, body, at_least_once):
                top, inside, end = self._name(), self._name(), self._name()
                self._jump(inside if at_least_once else top, top)
                self._branch(test, inside, end)
                self._loop_ends.append(end)
                self.block(body)
                self._jump(top, self._loop_ends.pop())
            case tree.Break():
                self._jump(self._loop_ends[-1], self._name())
            case tree.RunStage(header):
                index = tree.binary("*", tree.memory(header, *Header.fields["op"]), Words.size)
                entry = self.expression(tree.memory(tree.binary("+", tree.StateField("entries"), index), 0, "i"))
                stage = self._value(f"inttoptr i32 {entry} to ptr")
                self._store(header, self._value(f"call i32 {stage}(i32 {self.expression(header)}, i32 %state)"))
            case tree.ByHand((text, constraints), arguments, results):
                escaped = text.replace(";", "\n").replace("\n", r"\0A")
                shape = "i32" if len(results) == 1 else "{" + ", ".join(["i32"] * len(results)) + "}"
                given = ", ".join(f"i32 {self.expression(argument)}" for argument in arguments)
                call = f'asm {"sideeffect" * ("~{memory}" in constraints)} "{escaped}", "{constraints}"({given})'
                if not results:
                    self.lines.append(f"call void {call}")
                    return
                returned = self._value(f"call {shape} {call}")
                for index, result in enumerate(results):
                    part = returned if shape == "i32" else self._value(f"extractvalue {shape} {returned}, {index}")
                    self._store(result, part)


def _function(parameters: str, body: Block, result: Expression, state_is_apart: bool = False) -> str:
    writer = _Writer(state_is_apart)
    writer.block(body)
    returned = writer.expression(result)
    names = dict.fromkeys(node.name for node in tree.walk(body) if isinstance(node, tree.Variable))
    start = [f"define i32 @kernel({parameters}) {_ATTRIBUTES} {{", *(f"%{name} = alloca i32" for name in names)]
    return "\n".join([*start, *writer.lines, f"ret i32 {returned}", "}"])


def stage(body: Block, state_is_apart: bool) -> str:
    """Takes a header and the state, and returns the next header. LLVM may be told that nothing else points there."""
    state = f"ptr noalias dereferenceable({State.size}) align 4" if state_is_apart else "i32"
    slot = f"%{HEADER.name} = alloca i32"
    return _function(f"i32 %first, {state} %state", body, HEADER, state_is_apart).replace(
        slot, f"{slot}\nstore i32 %first, ptr %{HEADER.name}"
    )


def run(body: Block, status: Expression) -> str:
    """Takes the state, and returns the status."""
    return _function("i32 %state", body, status)
