"""The files of uqff, whole or made to measure for one board and its models."""

import ast
import subprocess
import tempfile
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import mpy_cross

from qff.board import merging, pruning, shrinking
from qff.board.needs import Needs
from qff.errors import QffError
from uqff.graph import BYTES_IN, BYTES_OUT
from uqff.targets import ARCHS

MPY_VERSION = 6  # What mpy-cross writes, and MicroPython loads from 1.19 on.
_HELPERS = ("in_ram", "frames")
_PARSERS = {"": "chain", "_graph": "graph_reader"}

Files = dict[str, bytes]


def library() -> Files:
    return {item.name: item.read_bytes() for item in files("uqff").iterdir() if item.name.endswith(".py")}


def _bytecode(module: str, source: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.py")
        path.write_text(source, encoding="utf-8")
        compiler = mpy_cross.run("-O3", "-s", f"uqff/{module}", str(path), stderr=subprocess.PIPE)
        if complaint := compiler.communicate()[1]:
            raise QffError(f"mpy-cross could not compile uqff: {complaint.decode().strip()}")
        return path.with_suffix(".mpy").read_bytes()


def _imported_by(tree: ast.Module) -> Iterator[str]:
    """At once, and not inside a function."""
    for node in merging.at_top_level(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            yield from [node.module] if node.module else [alias.name for alias in node.names]


def _parse(sources: Files, module: str) -> ast.Module:
    return shrinking.with_constants_in_place(module, merging.parse(sources[f"{module}.py"]))


def _parse_alone(sources: Files, module: str) -> ast.Module:
    """With copies of the helpers that only such modules need, so that these leave the heap, or never reach it, too."""
    tree = _parse(sources, module)
    for index, node in reversed(list(enumerate(tree.body))):
        if isinstance(node, ast.ImportFrom) and node.module in _HELPERS:
            tree.body[index : index + 1] = _parse(sources, node.module).body
    return tree


def _with_imports(sources: Files, modules: list[str], found: dict[str, ast.Module]) -> dict[str, ast.Module]:
    """Adds these to ``found``, each after those that it imports."""
    for module in modules:
        if module not in found:
            tree = _parse(sources, module)
            _with_imports(sources, list(_imported_by(tree)), found)[module] = tree
    return found


def tailored(sources: Files, backend: str, needs: Needs, mpy: int, as_one_file: bool = False) -> Files:
    """This back end with only the stages that are needed, and the Python one behind it unless all must be one file.

    Otherwise a back end is a file of its own, which leaves the heap once its code is executable. ``mpy`` is the
    board's ``sys.implementation._mpy``.
    """
    kernels = {backend + kind: ops for kind, ops in needs.ops.items()}
    parsers = [_PARSERS[kind] for kind in needs.ops]
    for_bytes = ["net_bytes"] * bool(needs.ops.get("_graph", frozenset()) & {BYTES_IN, BYTES_OUT})
    optional = ["decide", *["decide_viper"] * (needs.decides and backend != "python"), *kernels]
    if not as_one_file:
        optional += ["python", *["python_graph"] * ("_graph" in needs.ops)]
    apart = {} if as_one_file else {module: _parse_alone(sources, module) for module in optional}
    wanted = [*parsers, merging.INIT, *["xtensa_chips"] * (mpy >> 10 & 15 in ARCHS["xtensa"]), *for_bytes]
    wanted += [module for tree in apart.values() for module in _imported_by(tree)] + optional
    merged = _with_imports(sources, [module for module in wanted if module not in apart], {})
    endings = {}
    for module, ops in kernels.items():
        tree = (merged | apart)[module]
        if backend in ARCHS:
            endings[module] = pruning.prune_machine_code(tree, ops, "" if as_one_file else f"{module}.mpy")
        elif backend == "viper":
            pruning.prune_viper(tree, ops)
    shrinking.drop_what_is_never_reached(merged, needs.ops)
    shrinking.shorten_parameters(merged | apart)
    shrinking.shorten_private_names(merged | apart)
    asked_for = [module for module in (*for_bytes, *optional) if module in merged]
    made = {}
    for module, tree in merging.merge(merged, apart, asked_for, f"KINDS = {tuple(needs.ops)}").items():
        text = merging.text_of(tree)
        if mpy & 0xFF == MPY_VERSION and not merging.has_viper(tree):
            made[f"{module}.mpy"] = _bytecode(module, text) + endings.get(module, b"")
        else:
            made[f"{module}.py"] = text.encode()
    return made
