"""The settings and the weights in a Stable-Baselines3 ``.zip``."""

import base64
import io
import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.importers.readers import inert_pickle
from qff.importers.readers.archives import check_archive
from qff.importers.readers.inert_pickle import STORED, Call, Name

_STORAGES = {"torch.FloatStorage": "f4", "torch.DoubleStorage": "f8", "torch.HalfStorage": "f2"}


class Archive:
    def __init__(self, path: Path) -> None:
        check_archive(path)
        with zipfile.ZipFile(path) as archive:
            if not {"data", "policy.pth"} <= set(archive.namelist()):
                raise QffError(
                    "qff reads a .zip only as Stable-Baselines3 saves it, with 'data' and 'policy.pth' at its top; "
                    "unpack this one, and give qff the model in it"
                )
            self._data, policy = json.loads(archive.read("data")), io.BytesIO(archive.read("policy.pth"))
        if not zipfile.is_zipfile(policy):
            raise QffError("its policy.pth is damaged, or from before PyTorch 1.6; load the agent and save it again")
        self._policy = zipfile.ZipFile(policy)
        size = sum(entry.file_size for entry in self._policy.infolist())
        limits.check_limit(size, limits.MAX_MODEL_BYTES, "bytes in the unpacked policy.pth")
        self._folder = self._policy.namelist()[0].partition("/")[0]
        self._tensors = inert_pickle.entries(inert_pickle.described(self._member("data.pkl")))
        limits.check_limit(len(self._tensors), limits.MAX_OPERATORS, "arrays")

    def has(self, name: str) -> bool:
        return self._data.get(name) is not None

    def setting(self, name: str) -> Any:
        """From its pickle, since the text beside that has arrays as NumPy prints them: rounded, or shortened."""
        if not self.has(name):
            raise QffError(f"the agent was saved without its {name}")
        value = self._data[name]
        is_pickled = isinstance(value, dict) and ":serialized:" in value
        return inert_pickle.described(base64.b64decode(value[":serialized:"])) if is_pickled else value

    @property
    def tensor_names(self) -> list[str]:
        return list(self._tensors)

    def tensor(self, name: str) -> np.ndarray:
        match self._tensors.get(name):
            case Call(
                Name("torch._utils._rebuild_tensor_v2"),
                (Call(source, ("storage", Name(kind), str(key), *_)), int(start), shape, strides, *_),
            ) if source == STORED and kind in _STORAGES and all(isinstance(size, int) for size in (*shape, *strides)):
                limits.check_limit(math.prod(shape), limits.MAX_WEIGHTS, f"values in {name!r}")
                is_big = f"{self._folder}/byteorder" in self._policy.namelist() and self._member("byteorder") == b"big"
                stored = inert_pickle.numbers(self._member(f"data/{key}"), _STORAGES[kind], ">" if is_big else "<")
                steps = (stride * index for stride, index in zip(strides, np.indices(shape, sparse=True), strict=True))
                return stored[sum(steps, start)]
        raise QffError(f"its policy.pth has no tensor of floats named {name!r}")

    def _member(self, name: str) -> bytes:
        return self._policy.read(f"{self._folder}/{name}")
