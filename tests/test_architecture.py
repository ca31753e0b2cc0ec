"""Imports run one way, as docs/architecture.md shows."""

import ast

import pytest

from tools.environment import ROOT

# A part may import those before it, unless it is to stay apart from them.
ORDER = [
    *("errors", "arrays", "gather", "limits", "atomic", "phrases", "verdict", "origin"),
    *("counted_cycles", "graph_work", "cost", "names", "option_text", "option_file"),
    *("network", "program", "per_value", "rows", "stream_rows", "importers", "float_model", "fingerprint"),
    *("quantizer", "proof", "tuning", "format"),
    *("recipe", "model", "reference", "source", "byte_fields", "pipeline"),
    *("testing", "report", "board", "cli", "__main__"),
]
APART = {"network": {"program"}, "program": {"network"}, "importers": {"program"}, "proof": {"quantizer", "importers"}}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def imports_of(folder):
    paths = [folder.with_suffix(".py")] if folder.with_suffix(".py").exists() else list(folder.rglob("*.py"))
    assert paths
    return {name for path in paths for name in imported(path)}


def test_every_part_has_its_place():
    parts = {path.stem for path in (ROOT / "qff").iterdir() if path.suffix == ".py" or (path / "__init__.py").exists()}
    assert parts == {"__init__", *ORDER}


@pytest.mark.parametrize("part", ORDER)
def test_a_part_imports_only_earlier_ones(part):
    names = imports_of(ROOT / "qff" / part)
    allowed = set(ORDER[: ORDER.index(part) + 1]) - APART.get(part, set())
    assert {name.split(".")[1] for name in names if name.startswith("qff.")} <= allowed
    assert not any(name.startswith(("tools.", "tests.")) for name in names)


def test_the_sound_part_of_the_proof_needs_no_heuristic():
    assert not any("heuristics" in name for name in imports_of(ROOT / "qff" / "proof" / "sound"))


def test_the_board_never_imports_the_host():
    assert not any(name.split(".")[0] in ("qff", "numpy", "tools") for name in imports_of(ROOT / "device" / "uqff"))
