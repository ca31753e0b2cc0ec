"""The classes generated from TFLite's schema, and plain ways to ask them."""

from typing import Any

from qff import limits
from qff.importers.refusals import reader

tflite = reader("tflite", "tflite")

LSTM, LSTM_STATE = "UNIDIRECTIONAL_SEQUENCE_LSTM", slice(18, 20)
# The operator takes its shape from the file, so what computes that shape need not be run.
RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def _names(enumeration: Any) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS, _OPTIONS = _names(tflite.BuiltinOperator), _names(tflite.BuiltinOptions)
_TYPES, FUSED = _names(tflite.TensorType), _names(tflite.ActivationFunctionType)


def each(table: Any, field: str) -> list[Any]:
    length = getattr(table, f"{field}Length")()
    limits.check_limit(length, limits.MAX_OPERATORS, field.lower())
    return [getattr(table, field)(i) for i in range(length)]


def type_name(tensor: Any) -> str:
    return _TYPES.get(tensor.Type(), f"type {tensor.Type()}").lower()


def kind_of(model: Any, operator: Any) -> str:
    code = model.OperatorCodes(operator.OpcodeIndex())
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    return (code.CustomCode() or b"").decode() or _OPERATORS.get(number, f"number {number}")


def settings_of(operator: Any) -> Any:
    if not (table := operator.BuiltinOptions()):
        return None
    settings = getattr(tflite, _OPTIONS[operator.BuiltinOptionsType()])()
    settings.Init(table.Bytes, table.Pos)
    return settings
