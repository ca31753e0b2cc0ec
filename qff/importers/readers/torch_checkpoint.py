"""PyTorch's own files, through its loader of weights, which calls only what is on a list."""

import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

from qff.errors import QffError
from qff.importers.readers.archives import check_archive
from qff.importers.readers.inert_pickle import numbers
from qff.importers.refusals import first_line, reader


# These stand in for NumPy's own, and make nothing but numbers.
class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = state[1]


class StoredArray:
    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, by_column, data = state
        self.array = numbers(data, dtype.code, dtype.byte_order).reshape(shape, order="F" if by_column else "C")


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    if dtype.code.startswith(("U", "S")):  # Text is passed over, so it need not be decoded.
        return ""
    return numbers(data, dtype.code, dtype.byte_order).item()


_STAND_INS = [
    (_Dtype, "numpy.dtype"),
    (StoredArray, "numpy.ndarray"),
    *((StoredArray, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *((_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
]


def load(path: Path) -> Any:
    if zipfile.is_zipfile(path):
        check_archive(path)
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise QffError(
                    "this is TorchScript, which is code, so qff does not open it. If you trust it, pass "
                    "torch.jit.load(path) to qff.quantize, or export it to ONNX"
                )
    torch = reader("torch", "torch")
    try:
        with torch.serialization.safe_globals(_STAND_INS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL (\S+)", str(error))
        raise QffError(
            f"this is a pickle of more than weights ({found[1] if found else first_line(error.__context__ or error)}), "
            "which can run any code, so qff does not open it. Where it was made, save the weights alone:\n"
            "  torch.save(model.state_dict(), 'weights.pt')"
        ) from None
