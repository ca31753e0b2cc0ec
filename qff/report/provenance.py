"""What is being signed: the files, and how to make the model again."""

import hashlib
import shlex
from pathlib import Path
from typing import NamedTuple

from qff import recipe
from qff.importers import source_files
from qff.model import Model
from qff.reference import Original, remembered_import_options
from qff.report.wording import Table
from qff.rows import Rows


class Files(NamedTuple):
    model: Path
    float_model: Path
    rows: Path
    labels: Path | None


class Provenance(NamedTuple):
    hashes: Table
    facts: list[str]
    command: str | None  # A file of version 1 remembers no options.
    options: str


def provenance(model: Model, files: Files, original: Original, rows: Rows) -> Provenance:
    named = [("float model", path) for path in source_files(files.float_model)] + [("rows", files.rows)]
    named += [("labels", files.labels)] if files.labels else []
    hashes = [["", "file", "SHA-256"], ["quantized", files.model.name, hashlib.sha256(model.data).hexdigest()]]
    hashes += [[role, path.name, _sha256(path)] for role, path in named]
    reporter = f"This report is by qff {recipe.qff_version()}."
    if not (origin := model.contents.origin):
        return Provenance(hashes, [f"The file does not remember how it was made. {reporter}"], None, "")
    is_calibration = bool(origin.calibration) and rows.digest().startswith(origin.calibration)
    calibration = f"These are not its calibration rows, whose numbers have the digest {origin.calibration}."
    if is_calibration:
        calibration = "These rows are its calibration rows, so others may show a larger error."
    facts = [
        f"The file was made by qff {origin.qff}. {reporter}",
        f"The float model {'answers' if original.is_same else 'does not answer'} as the one that was quantized.",
        calibration if origin.calibration else "It was made without calibration rows.",
    ]
    options = recipe.as_toml(recipe.options_of(model.contents))
    takes_the_options = remembered_import_options(model).keys() <= original.options.keys()
    if original.is_same and not takes_the_options:
        facts.append(
            "This float model needs fewer options than the one that was quantized, so the command is for that."
        )
    words = ["qff", "quantize", files.float_model.name if original.is_same and takes_the_options else "FLOAT_MODEL"]
    words += ["--calibration", files.rows.name if is_calibration else "CALIBRATION_ROWS"] * bool(origin.calibration)
    words += ["--options", "options.toml"] * bool(options)
    return Provenance(hashes, facts, shlex.join([*words, "-o", files.model.name]), options)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
