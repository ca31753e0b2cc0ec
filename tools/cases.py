"""Reads a folder of benchmark cases.

A case is a folder with a ``case.json`` that names its ``models``, their ``flags``, its ``calibration`` and ``test``
rows, and what its ``peers`` reached. Without one, it is a ``model.json`` that states its ranges, and a ``test.csv``.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qff.arrays import Floats
from qff.errors import QffError
from qff.importers import ImportOptions, load_network
from qff.network import Network
from qff.rows import read_rows

_PLAIN_CASE = {"models": ["model.json"], "test": "test.csv"}


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    model: Path
    options: ImportOptions
    network: Network
    calibration: Floats | None
    test: Floats
    peers: dict[str, dict[str, float]]


def case_folders(folder: Path, names: Sequence[str] = ()) -> list[Path]:
    """The cases in ``folder`` by name, or only those in ``names``."""
    found = {path.parent.name for file in ("case.json", "model.json") for path in folder.glob(f"*/{file}")}
    if missing := sorted(set(names) - found):
        raise QffError(f"{folder} has no case named {', '.join(missing)}")
    if not found:
        raise QffError(f"{folder} has no cases: each is a folder with a case.json or a model.json")
    return [folder / name for name in names or sorted(found)]


def read_cases(folder: Path, names: Sequence[str] = ()) -> Iterator[Case]:
    return map(read_case, case_folders(folder, names))


def _about(folder: Path) -> dict[str, Any]:
    path = folder / "case.json"
    return json.loads(path.read_bytes()) if path.exists() else _PLAIN_CASE


def command_lines(folder: Path) -> dict[str, list[str]]:
    """For each of a case's models, the arguments of ``qff quantize``."""
    about = _about(folder)
    rows = ["--calibration", str(folder / about["calibration"])] if "calibration" in about else []
    return {model: [str(folder / model), *rows, *about.get("flags", {}).get(model, [])] for model in about["models"]}


def rows_to_test(folder: Path) -> Path:
    return folder / str(_about(folder)["test"])


def read_case(folder: Path) -> Case:
    """Reads the first of the case's models."""
    about = _about(folder)
    model = about["models"][0]
    flags = about.get("flags", {}).get(model, [])
    given: dict[str, list[str]] = {}
    for flag, value in zip(flags[::2], flags[1::2], strict=True):
        given.setdefault(flag.removeprefix("--").replace("-", "_"), []).append(value)
    settings: dict[str, Any] = {name: ",".join(values) for name, values in given.items()}
    if "state" in given:
        settings["state"] = dict(pair.split("=") for pair in given["state"])
    options = ImportOptions(**settings)
    network = load_network(folder / model, options)

    def rows(key: str) -> Floats:
        read = read_rows(folder / about[key], network.inputs, network.input_names, stepwise=bool(network.next_state))
        return read.in_sequences()[0] if network.next_state else read.values

    calibration = rows("calibration") if "calibration" in about else None
    return Case(folder.name, folder / model, options, network, calibration, rows("test"), about.get("peers", {}))
