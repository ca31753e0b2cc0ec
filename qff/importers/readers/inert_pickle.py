"""What a pickle says, without unpickling it: its opcodes are read as data, and nothing is imported or called."""

import pickletools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qff import limits
from qff.errors import QffError

_MAX_OPCODES = 2**20
_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "NONE", "BYTEARRAY8"}
_LITERALS |= {"SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "SHORT_BINBYTES", "BINBYTES", "BINBYTES8"}
_NUMBER_TYPES = {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"}


@dataclass(frozen=True)
class Name:
    """A class or a function, which an unpickler would import."""

    dotted: str


@dataclass(eq=False, repr=False)
class Call:
    """What an unpickler would call, and what it would then put into the result."""

    function: Any
    arguments: Any
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.function.dotted if isinstance(self.function, Name) else ""


STORED = Name("persistent id")  # Stands for the call that would fetch data from outside the pickle.


def described(data: bytes) -> Any:
    """Plain values as they are, sets as lists, and everything else as a ``Name`` or a ``Call``."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    for number, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        limits.check_limit(number, _MAX_OPCODES, "opcodes in a pickle")
        match opcode.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                marks.append(len(stack))
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case _:
                takes = opcode.stack_before
                is_marked = pickletools.markobject in takes
                start = marks.pop() - takes.index(pickletools.markobject) if is_marked else len(stack) - len(takes)
                stack[start:] = _results(opcode.name, argument, stack[start:])
    return stack[-1]


def _results(opcode: str, argument: Any, operands: list[Any]) -> list[Any]:
    match opcode, operands:
        case _ if opcode in _LITERALS:
            return [argument]
        case "NEWTRUE" | "NEWFALSE", _:
            return [opcode == "NEWTRUE"]
        case "EMPTY_TUPLE" | "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3", _:
            return [tuple(operands)]
        case "EMPTY_LIST" | "EMPTY_SET" | "FROZENSET", _:
            return [operands]
        case "EMPTY_DICT", _:
            return [{}]
        case "POP" | "POP_MARK", _:
            return []
        case "GLOBAL", _:
            return [Name(argument.replace(" ", "."))]
        case "STACK_GLOBAL", [str(module), str(name)]:
            return [Name(f"{module}.{name}")]
        case "BINPERSID", [key]:
            return [Call(STORED, key)]
        case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX", [function, arguments, *_]:
            return [Call(function, arguments)]
        case "BUILD", [Call() as target, state]:
            target.state = state
        case "APPEND" | "APPENDS" | "ADDITEMS", [list() as members, *more]:
            members += more
        case "APPEND" | "APPENDS", [Call() as target, *more]:
            target.items.update(enumerate(more, len(target.items)))
        case "SETITEM" | "SETITEMS", [dict(items) | Call(items=items), *pairs]:
            for key, value in zip(pairs[::2], pairs[1::2], strict=True):
                # Nested tuples can take for ever to hash.
                items[Call(Name("builtins.tuple"), key) if isinstance(key, tuple) else key] = value
        case _:
            raise QffError(f"a pickle in the file has the opcode {opcode}, which qff does not follow here")
    return operands[:1]


def entries(value: Any) -> dict[Any, Any]:
    """Of a dict or an ``OrderedDict``."""
    match value:
        case dict(items) | Call(name="collections.OrderedDict", arguments=(), items=items):
            return items
    raise QffError("a pickle in the file holds something else where a dict should be")


def array(value: Any) -> np.ndarray:
    """A NumPy array, as pickle's protocols 3 to 5 write it."""
    match value:
        case Call(state=(1, shape, Call((Name("numpy.dtype")), (code, *_), (_, ends, *_)), by_column, bytes(data))):
            return numbers(data, code, ends).reshape(shape, order="F" if by_column else "C")
        case Call(arguments=(data, Call(Name("numpy.dtype"), (code, *_), (_, ends, *_)), shape, "C" | "F" as order)):
            return numbers(data, code, ends).reshape(shape, order=order)
    raise QffError("a pickle in the file holds something else where a NumPy array should be")


def numbers(data: Any, code: Any, byte_order: Any) -> np.ndarray:
    """NumPy's own way to rebuild an array would accept any objects in it."""
    if not (isinstance(code, str) and code in _NUMBER_TYPES and isinstance(data, bytes | bytearray)):
        raise QffError("the file holds NumPy values that are not plain numbers, so qff does not open it")
    return np.frombuffer(data, np.dtype(code).newbyteorder(byte_order))
