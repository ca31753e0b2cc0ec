"""Keras's and TensorFlow's spectra and statistics. Each function's parameters are named as in keras_settings.py."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qff.errors import QffError
from qff.importers.record import operators, spectra, windows
from qff.importers.record.formulas import Complex, apply, recorded, varies

_WINDOWS: dict[str | None, Callable[[int], Any]] = {"hann": np.hanning, "hamming": np.hamming, None: np.ones}


def _variance(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return operators.variance(x, axis, keepdims)


def _deviation(**settings: Any) -> Any:
    return apply("sqrt", _variance(**settings))


def _norm(x: Any, ord: Any = "euclidean", axis: Any = None, keepdims: bool = False) -> Any:
    is_euclidean = ord in ("euclidean", "fro")
    if not is_euclidean and (len(x.shape) if axis is None else np.size(axis)) > 1:
        raise QffError(f"a norm of order {ord} of a matrix cannot be run")
    return operators.norm(x, 2 if is_euclidean else ord, axis, keepdims)


def _rfft(x: Any, fft_length: Any = None) -> Complex:
    return spectra.dft(x, -1, None if fft_length is None else np.ravel(fft_length).item())


def _fft(x: Any) -> Complex:
    """Keras 3 gives the real and the imaginary part, of which the second is often constant."""
    parts = [part if varies(part) else recorded(next(filter(varies, x))).constant(part) for part in x]
    return spectra.dft(Complex(*parts), -1, one_sided=False)


def _stft(
    x: Any, sequence_length: int, sequence_stride: int, fft_length: int, window: Any = None, center: bool = True
) -> Complex:
    """Keras 3's, whose window lies in the middle of a frame of ``fft_length``."""
    if isinstance(window, str) and sequence_length % 2:
        raise QffError(f"Keras's back ends disagree on a {window} window of odd length; give the window as an array")
    if not isinstance(window, np.ndarray | list):
        window = _WINDOWS[window](len(windows.counted(sequence_length + 1)))[:-1]
    if center:
        x = windows.pad(recorded(x), [(0, 0)] * (len(x.shape) - 1) + [(fft_length // 2,) * 2], "reflect")
    spare = len(windows.counted(fft_length)) - sequence_length
    return spectra.stft(x, np.pad(window, (spare // 2, spare - spare // 2)), sequence_stride)


def _tensorflow_stft(x: Any, sequence_length: int, sequence_stride: int, fft_length: int | None = None) -> Complex:
    """Its Hann window is periodic only at an even length, and its DFT's length is a power of two by default."""
    window = np.hanning(len(windows.counted(sequence_length + 1 - sequence_length % 2)))[:sequence_length]
    return spectra.stft(x, window, sequence_stride, fft_length or 1 << (sequence_length - 1).bit_length())


def call(name: str, major: int, settings: dict[str, Any], keywords: dict[str, Any]) -> Any:
    """Keras 3 has no complex tensors: its transforms give the two parts."""
    if major < 3 and name == "stft" and "window_fn" not in keywords and not settings.keys() & {"window", "center"}:
        return _tensorflow_stft(**settings)
    if major < 3 and name in ("stft", "fft"):
        raise QffError(f"this tf.signal.{name} cannot be run; convert the model to TFLite")
    result = OPERATIONS[name](**settings)
    return [result.real, result.imaginary] if isinstance(result, Complex) and major > 2 else result


OPERATIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("var", "reducevariance"), _variance),
    **dict.fromkeys(("std", "reducestd"), _deviation),
    "norm": _norm,
    "rfft": _rfft,
    "fft": _fft,
    "stft": _stft,
    "real": lambda x: x.real if isinstance(x, Complex) else x,
    "imag": lambda x: x.imaginary if isinstance(x, Complex) else np.zeros(x.shape),
    "hypot": lambda x, y: apply("abs", Complex(x, y)),
    "squareddifference": lambda x, y: apply("square", apply("subtract", x, y)),
    "matmul": lambda x, y: operators.matmul(*(each if varies(each) else np.asarray(each, float) for each in (x, y))),
}
