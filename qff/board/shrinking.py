"""Spares the board's heap. Bytecode stays there, and each name that it mentions takes about 25 bytes for good."""

import ast
import importlib
import itertools
import string
from collections import Counter
from collections.abc import Mapping

import uqff
from qff.board.merging import is_viper

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_PUBLIC_FUNCTIONS = ("load", "predict")
_NONE_FOR_A_CHAIN = ("graph", "as_bytes", "_bytes_in", "_bytes_out")


def _numbers_of(module: str) -> dict[str, int]:
    known = vars(importlib.import_module(f"uqff.{module}"))
    return {name: value for name, value in known.items() if name.isupper() and type(value) is int}


_NUMBERS = {module: _numbers_of(module) for module in ("layout", "graph")}


class _NumbersInPlace(ast.NodeTransformer):
    """Writes the format's constants as numbers. Only those that users may ask for are still defined."""

    def __init__(self, module: str) -> None:
        self._numbers = dict(_NUMBERS.get(module, {}))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
        theirs = _NUMBERS.get(node.module or "", {}) if node.level else {}
        self._numbers |= {
            alias.asname or alias.name: theirs[alias.name] for alias in node.names if alias.name in theirs
        }
        node.names = [alias for alias in node.names if alias.name not in theirs or alias.name in uqff.__all__]
        return node if node.names else None

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        names = {each.id for each in ast.walk(node.targets[0]) if isinstance(each, ast.Name)}
        return None if names and names <= self._numbers.keys() - uqff.__all__ else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        is_number = isinstance(node.ctx, ast.Load) and node.id in self._numbers
        return ast.Constant(self._numbers[node.id]) if is_number else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        theirs = _NUMBERS.get(ast.unparse(node.value), {})
        return ast.Constant(theirs[node.attr]) if node.attr in theirs else self.generic_visit(node)


def with_numbers_in_place(module: str, tree: ast.Module) -> ast.Module:
    return _NumbersInPlace(module).visit(tree)


class _WithoutGraphs(ast.NodeTransformer):
    """Where every model is a chain, what tests for a graph's parts has one answer."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return ast.Constant(None) if _is_of_a_graph(node.attr, node.ctx) else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(None) if _is_of_a_graph(node.id, node.ctx) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        return node.values[0] if type(node.op) is ast.And and _is_none(node.values[0]) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        return node.orelse if _is_none(node.test) else node

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        imports_graph = isinstance(node.body[0], ast.ImportFrom) and node.body[0].module == "graph"
        return node.orelse or [ast.Pass()] if imports_graph or _is_none(node.test) else node


def _is_of_a_graph(name: str, use: ast.expr_context) -> bool:
    return name in _NONE_FOR_A_CHAIN and type(use) is ast.Load


def _is_none(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def drop_what_only_graphs_reach(trees: Mapping[str, ast.Module]) -> None:
    for tree in trees.values():
        _WithoutGraphs().visit(tree)


def _outermost_functions(node: ast.AST) -> list[ast.FunctionDef]:
    if isinstance(node, ast.FunctionDef):
        return [node]
    return [function for child in ast.iter_child_nodes(node) for function in _outermost_functions(child)]


def shorten_parameters(trees: Mapping[str, ast.Module]) -> None:
    """Bytecode names a function's parameters, though not its other locals. All then share a few letters."""
    by_keyword = {node.arg for tree in trees.values() for node in ast.walk(tree) if isinstance(node, ast.keyword)}
    for function in itertools.chain.from_iterable(map(_outermost_functions, trees.values())):
        if function.name in _PUBLIC_FUNCTIONS:
            continue
        inside = [*ast.walk(function.args), *(node for each in function.body for node in ast.walk(each))]
        used = {node.id for node in inside if isinstance(node, ast.Name)}
        used |= {node.arg for node in inside if isinstance(node, ast.arg)}
        kept = (
            by_keyword | {"self"} | {name for node in inside if isinstance(node, ast.Nonlocal) for name in node.names}
        )
        parameters = [each.arg for each in function.args.args if each.arg not in kept]
        if is_viper(function):  # It stays source, where every letter counts.
            names = [node for node in inside if isinstance(node, ast.Name)]
            own = {node.id for node in names if type(node.ctx) is ast.Store}.difference(parameters)
            parameters += [name for name, _ in Counter(node.id for node in names).most_common() if name in own]
        letters = dict(zip(parameters, (each for each in _LETTERS if each not in used), strict=False))
        defaults = {id(node) for default in function.args.defaults for node in ast.walk(default)}
        for node in inside:
            if isinstance(node, ast.arg):
                node.arg = letters.get(node.arg, node.arg)
            elif isinstance(node, ast.Name) and id(node) not in defaults:
                node.id = letters.get(node.id, node.id)
