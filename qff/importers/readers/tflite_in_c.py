"""A TFLite file that is kept as an array in C or C++ source."""

import codecs
import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from qff.errors import QffError
from qff.importers.options import ImportOptions
from qff.importers.readers import tflite_model
from qff.importers.record.graph import ModelOutput

_STRING, _CHARACTER = r'"(?:[^"\\\n]|\\.)*"', r"'(?:[^'\\\n]|\\[^'\n]{1,4}|\\')'"
_LITERAL_OR_COMMENT = re.compile(rf"({_STRING}|{_CHARACTER})|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_BYTE_TYPE = r"\b(?:char|u?int8_t|u?int8|u8|byte)\b"
# Between the type and the values there may be qualifiers, attributes, and macros such as PROGMEM.
_QUALIFIERS = r"(?:[\w\s]|\((?:[^();]|\([^;()]*\)|\([^;()]*\([^;()]*\)\))*\)){0,200}?"
_DEFINITION = re.compile(
    rf"{_BYTE_TYPE}(?:{_QUALIFIERS}\b(?P<name>\w+)\s*\[(?P<size>[^\][]{{0,200}})\]{_QUALIFIERS}"
    rf"|(?:\s*,\s*(?P<count>\w+))?\s*>\s*(?P<container>\w+)|[\w\s]{{0,40}}\*[\w\s]{{0,40}}?\b(?P<pointer>\w+)(?=\s*=\s*\"))"
    r'\s*(?:=\s*)?(?=[{"])'
)
_STRINGS = re.compile(rf"\{{?\s*((?:{_STRING}\s*)+)")
_LIST = re.compile(rf"\{{\s*\{{?([^{{}}']*(?:{_CHARACTER}[^{{}}']*)*)\}}")
_ITEM = re.compile(rf"(?:{_CHARACTER}|[^,])+|(?<=,)(?=,)")
_NUMBER = re.compile(r"(?:\([\w\s:]+\)\s*)?([-+]?(?:0x[0-9a-f]+|0b[01]+|(0[0-7]*)|[1-9]\d{0,8}))u?", re.IGNORECASE)


class _Array(NamedTuple):
    name: str
    size: str  # As it is declared.
    body: str
    is_text: bool


def read(path: Path, options: ImportOptions) -> list[ModelOutput]:
    return tflite_model.from_bytes(model_bytes(path.read_bytes()), options)


def model_bytes(source: bytes) -> bytes:
    text = source.decode(json.detect_encoding(source), "replace")  # PowerShell's > writes UTF-16.
    text = re.sub(r"\r\n?", "\n", text).replace("\\\n", "")
    code = _LITERAL_OR_COMMENT.sub(lambda found: found[1] or " ", text)
    arrays = list(_arrays(code))
    if not arrays:
        raise QffError(
            "this source defines no array of bytes. If it only declares the model, give qff the .cc or .cpp file that "
            "holds the values"
        )
    if len(arrays) > 1:
        names = ", ".join(array.name for array in arrays[:8]) + ", ..." * (len(arrays) > 8)
        raise QffError(f"this source has several arrays of bytes ({names}); give qff a copy with only the model's")
    (array,) = arrays
    data = _text_bytes(array.body) if array.is_text else _listed_bytes(array)
    if not tflite_model.is_tflite(data):
        raise QffError(f"the array {array.name} does not hold a TFLite model")
    _check_length(code, array, len(data))
    return data


def _arrays(code: str) -> Iterator[_Array]:
    """A string that is no model does not count, nor does a buffer that starts as ``{0}``."""
    at = 0
    while found := _DEFINITION.search(code, at):
        name, size = found["name"] or found["container"] or found["pointer"], found["size"] or found["count"] or ""
        if body := _STRINGS.match(code, found.end()):
            if tflite_model.is_tflite(_text_bytes(body[1])):
                yield _Array(name, size, body[1], is_text=True)
        elif body := _LIST.match(code, found.end()):
            if "," in body[1]:
                yield _Array(name, size, body[1], is_text=False)
        else:
            raise QffError(f"the array {name} has no end; the file may be cut short")
        at = body.end()


def _text_bytes(literals: str) -> bytes:
    return b"".join(_unescaped(literal[1:-1]) for literal in re.findall(_STRING, literals))


def _unescaped(text: str) -> bytes:
    """Python's escapes are C's, but for the short hexadecimal ones and the question mark."""
    text = re.sub(r"\\x([0-9a-fA-F]+)|\\(\?)|\\.", _in_python, text)
    return codecs.decode(text.encode(), "unicode_escape").encode("latin-1")


def _in_python(escape: re.Match[str]) -> str:
    if escape[1] and int(escape[1], 16) > 255:
        raise QffError(f"the escape {escape[0][:20]} in a string is no byte")
    return f"\\x{int(escape[1], 16):02x}" if escape[1] else escape[2] or escape[0]


def _listed_bytes(array: _Array) -> bytes:
    @cache
    def byte(item: str) -> int:
        if re.fullmatch(_CHARACTER, item) and len(character := _unescaped(item[1:-1])) == 1:
            return character[0]
        if (number := _NUMBER.fullmatch(item)) and -128 <= (value := int(number[1], 8 if number[2] else 0)) <= 255:
            return value % 256
        raise QffError(f"the array {array.name} has {item[:40]!r} where a byte should be")

    body = array.body.strip().removesuffix(",")
    return bytes(map(byte, map(str.strip, _ITEM.findall(body) if "'" in body else body.split(","))))


def _check_length(code: str, array: _Array, count: int) -> None:
    """A model that has lost a line can still be read, as another model."""
    stated = {"its size": array.size.strip()}
    pattern = rf"\b({re.escape(array.name)}_?(?:len|length|size))(?:\s*=\s*|[ \t]+)(\w+)\s*(?:;|$)"
    stated |= dict(re.findall(pattern, code, re.IGNORECASE | re.MULTILINE))
    for name, text in stated.items():
        number = _NUMBER.fullmatch(text.rstrip("lL"))
        if number and int(number[1], 8 if number[2] else 0) not in (count, count + array.is_text):
            raise QffError(
                f"the array {array.name} has {count} bytes, but {name} is {text}; write the file again, or correct "
                "that number if the array is whole"
            )
