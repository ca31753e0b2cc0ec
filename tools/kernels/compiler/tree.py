"""What is left of the source once functions are inlined and pointers are addresses: operations on 32-bit words."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from tools.kernels.language import InlineAssembly

ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}
COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Variable:
    name: str


@dataclass(frozen=True)
class StateField:
    name: str


@dataclass(frozen=True)
class Memory:
    address: "Expression"
    offset: int
    format: str


@dataclass(frozen=True)
class Binary:
    operator: str
    left: "Expression"
    right: "Expression"


@dataclass(frozen=True)
class Builtin:
    """``unsigned``, ``low_word``, ``wrapped`` or ``leading_zeros``."""

    name: str
    operand: "Expression"


@dataclass(frozen=True)
class Test:
    operator: str
    left: "Expression"
    right: "Expression"


@dataclass(frozen=True)
class Assign:
    place: "Place"
    value: "Expression"


@dataclass(frozen=True)
class If:
    test: Test
    body: "Block"
    otherwise: "Block"
    seldom: bool


@dataclass(frozen=True)
class While:
    test: Test
    body: "Block"
    at_least_once: bool = False


@dataclass(frozen=True)
class Break:
    pass


@dataclass(frozen=True)
class RunStage:
    """Runs the stage at ``header``, and moves that variable to the next."""

    header: Variable


@dataclass(frozen=True)
class ByHand:
    assembly: InlineAssembly
    arguments: tuple["Expression", ...]
    results: tuple[Variable, ...]


Place = Variable | StateField | Memory
Expression = int | Place | Binary | Builtin
Statement = Assign | If | While | Break | RunStage | ByHand
Block = tuple[Statement, ...]


def binary(symbol: str, left: Expression, right: Expression) -> Expression:
    """With constants folded, which viper would not do."""
    if isinstance(left, int) and isinstance(right, int):
        return ARITHMETIC[symbol](left, right)
    if right == 0 and symbol in ("+", "-", "<<", "|", "^"):
        return left
    if symbol == "*" and isinstance(right, int) and right > 0 and right.bit_count() == 1:
        return binary("<<", left, right.bit_length() - 1)
    return Binary(symbol, left, right)


def memory(address: Expression, offset: int, letter: str) -> Memory:
    match address:
        case Binary("+", base, int(further)):
            return memory(base, offset + further, letter)
    return Memory(address, offset, letter)


def is_unsigned(node: Expression) -> bool:
    return isinstance(node, Builtin) and node.name == "unsigned"


def walk(node: Any) -> Iterator[Any]:
    """The node and all that is in it, in the order of the source."""
    yield node
    if isinstance(node, tuple):
        for child in node:
            yield from walk(child)
    elif is_dataclass(node):
        for field in fields(node):
            yield from walk(getattr(node, field.name))
