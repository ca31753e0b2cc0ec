"""Counts as the bytes that a sensor gives or a motor driver takes."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qff.arrays import Ints
from qff.errors import QffError
from qff.limits import check_limit

MAX_BYTES = 0xFFFF
_SIZES = {"b": 1, "h": 2, "i": 4, "l": 4}
_LETTERS = {1: "b", 2: "h", 4: "i"}
_FORMAT = re.compile(r"\s*+([<>!=@]?+)\s*+((?:\d{0,9}[^\d\s]\s*)+)")


class Fields(NamedTuple):
    """Like fields, one after another."""

    at: int
    number: int
    size: int
    signed: int

    @property
    def end(self) -> int:
        return self.at + self.number * self.size


@dataclass(frozen=True)
class ByteFormat:
    big_endian: bool
    fields: tuple[Fields, ...]
    size: int  # In bytes, with the padding.

    @classmethod
    def parsed(cls, option: str, text: Any, repeats: int = 1) -> "ByteFormat":
        """From a format of the ``struct`` module."""
        match = _FORMAT.fullmatch(text) if isinstance(text, str) else None
        if not match:
            raise QffError(f"{option} takes a struct format, such as '>3h2x3h', not {text!r}")
        items = [(int(number or 1), letter) for number, letter in re.findall(r"(\d*)(\S)", match[2])]
        for _, letter in items:
            if letter not in "xbBhHiIlL":
                raise QffError(f"{option} has {letter!r}, but takes only b, B, h, H, i and I, and x for padding")
        if match[1] not in ("<", ">", "!") and any(letter not in "xbB" for _, letter in items):
            raise QffError(f"{option} must start with < for little-endian bytes, or > for big-endian ones")
        size = repeats * sum(number * _SIZES.get(letter.lower(), 1) for number, letter in items)
        check_limit(size, MAX_BYTES, f"bytes in {option}")
        fields: list[Fields] = []
        at = 0
        for number, letter in items * repeats:
            new = Fields(at, number, _SIZES.get(letter.lower(), 1), int(letter.islower()))
            if number and letter != "x":
                if fields and fields[-1].end == at and fields[-1][2:] == new[2:]:
                    new = fields[-1]._replace(number=fields.pop().number + number)
                fields.append(new)
            at = new.end
        return cls(match[1] in (">", "!"), tuple(fields), size)

    def __str__(self) -> str:
        text, at = "<>"[self.big_endian], 0
        for each in self.fields:
            letter = _LETTERS[each.size] if each.signed else _LETTERS[each.size].upper()
            text += _item(each.at - at, "x") + _item(each.number, letter)
            at = each.end
        return text + _item(self.size - at, "x")

    def __len__(self) -> int:
        return sum(each.number for each in self.fields)

    @cached_property
    def limits(self) -> Ints:
        """The least and the greatest count of each field."""
        kinds = [np.iinfo(self._type(each)) for each in self.fields]
        return np.repeat([(kind.min, kind.max) for kind in kinds], [each.number for each in self.fields], axis=0).T

    def packed(self, counts: NDArray[Any]) -> NDArray[np.uint8]:
        """From (rows, counts), which must fit, to (rows, bytes)."""
        data, first = np.zeros((len(counts), self.size), np.uint8), 0
        for each in self.fields:
            own = np.ascontiguousarray(counts[:, first : first + each.number], self._type(each))
            data[:, each.at : each.end] = own.view(np.uint8)
            first += each.number
        return data

    def _type(self, fields: Fields) -> np.dtype[Any]:
        return np.dtype(f"{'<>'[self.big_endian]}{'ui'[fields.signed]}{fields.size}")


def _item(number: int, letter: str) -> str:
    return f"{number}{letter}" if number > 1 else letter * number
