"""The names that stages.py and graph_stages.py are written with. The compiler reads those files, and never runs them.

Every value is an ``int`` of 32 bits or a ``Pointer``. The statements are assignment, ``if``, ``while``, ``break``,
``for`` over ``advancing``, and ``for`` over constants, which is unrolled. A function ends with its only ``return``,
and is inlined. The file's globals are constants, and a branch on constants costs nothing.
"""

import struct
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple


class Pointer:
    """As in C: adding 1 moves it by one record or element. A record's fields are attributes. ``int`` is its address."""

    def __add__(self, count: int) -> "Pointer":
        raise NotImplementedError

    def __getitem__(self, index: int) -> int:
        raise NotImplementedError

    def __setitem__(self, index: int, value: int) -> None:
        raise NotImplementedError

    def __getattr__(self, field: str) -> int:
        raise NotImplementedError

    def __setattr__(self, field: str, value: int) -> None:
        raise NotImplementedError

    def __int__(self) -> int:
        raise NotImplementedError


class Field(NamedTuple):
    offset: int
    format: str  # One letter of ``struct``. "Q" is an address.


@dataclass(frozen=True)
class Record:
    """What a pointer points to; without names, an element of an array. Calling it on an address gives that pointer."""

    format: str
    names: tuple[str, ...] = ()

    def __call__(self, address: int | Pointer) -> Pointer:
        raise NotImplementedError

    @property
    def size(self) -> int:
        return struct.calcsize(self.format)

    @property
    def fields(self) -> dict[str, Field]:
        letters = self.format.removeprefix("<")
        places = [Field(struct.calcsize("<" + letters[:index]), letter) for index, letter in enumerate(letters)]
        return dict(zip(self.names, places, strict=True))


class Machine(NamedTuple):
    """What the source may ask about the processor, as ``MACHINE.divides``."""

    code: Record  # How a code is stored: as the multiply-add loop likes to load it.
    divides: bool
    counts_leading_zeros: bool


MACHINE = Machine(Record("i"), divides=False, counts_leading_zeros=False)  # Each target puts its own in this place.


class InlineAssembly(NamedTuple):
    """Called like a function. LLVM's constraints name the registers: results, arguments, then clobbers."""

    text: str
    constraints: str

    def __call__(self, *arguments: int | Pointer) -> Any:
        raise NotImplementedError


Replacements = Mapping[Any, InlineAssembly | Callable[..., Any]]  # Of a function, or of its name.
Stage = Callable[[int, Pointer, Pointer], Pointer]
Stages = dict[Stage, tuple[int, ...]]
STAGES: Stages = {}  # Of chains.
GRAPH_STAGES: Stages = {}


def stage(*ops: int, among: Stages = STAGES) -> Callable[[Stage], Stage]:
    """Marks the function that runs these ops. It takes the op, its header and the state, and returns the next header.

    Machine code has a copy for each op, in which ``op`` is a constant. Viper, to stay small, has one for all.
    """

    def register(function: Stage) -> Stage:
        among[function] = ops
        return function

    return register


def run_stage(header: Pointer, state: Pointer) -> Pointer:
    """Calls the stage that the header names."""
    raise NotImplementedError


def advancing(count: int, *pointers: Pointer) -> Iterable[Any]:
    """Repeats ``count`` times, which is at least once, and moves each of these variables on by one after each time."""
    raise NotImplementedError


def seldom(condition: bool) -> bool:
    """Keeps the branch out of the way of the usual path."""
    raise NotImplementedError


def unsigned(value: int) -> int:
    """On the left of ``>>`` or of a comparison, which then treats both sides as unsigned."""
    raise NotImplementedError


def low_word(value: int) -> int:
    """Promises that only 32 bits of this, and of what is made from it, matter until it is ``wrapped``.

    Viper has 64 bits on a 64-bit port, and this spares it restoring a sign on every port.
    """
    raise NotImplementedError


def wrapped(value: int) -> int:
    """The low 32 bits as a signed number. Arithmetic that may overflow needs it, before ``>>`` or a comparison."""
    raise NotImplementedError


def leading_zeros(value: int) -> int:
    """Only where ``MACHINE.counts_leading_zeros``."""
    raise NotImplementedError
