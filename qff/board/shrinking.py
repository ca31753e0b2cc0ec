"""Spares the board's heap. Bytecode stays there, and each name that it mentions takes about 25 bytes for good."""

import ast
import importlib
import itertools
import re
import string
from collections import Counter
from collections.abc import Collection, Mapping

import uqff
from qff.board.merging import is_viper

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_PUBLIC_FUNCTIONS = ("load", "predict")
_ONLY_OF_KIND = {"": ("chain",), "_graph": ("graph", "graph_reader", "has_bytes")}


def _constants_of(module: str) -> dict[str, int | str | bytes]:
    known = vars(importlib.import_module(f"uqff.{module}"))
    return {name: value for name, value in known.items() if name.isupper() and type(value) in (int, str, bytes)}


_CONSTANTS = {module: _constants_of(module) for module in ("layout", "graph", "net")}


class _ConstantsInPlace(ast.NodeTransformer):
    """Writes the format's constants where they are used. Only those that users may ask for are still defined."""

    def __init__(self, module: str) -> None:
        self._constants = dict(_CONSTANTS.get(module, {}))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
        theirs = _CONSTANTS.get(node.module or "", {}) if node.level else {}
        self._constants |= {
            alias.asname or alias.name: theirs[alias.name] for alias in node.names if alias.name in theirs
        }
        node.names = [alias for alias in node.names if alias.name not in theirs or alias.name in uqff.__all__]
        return node if node.names else None

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        names = {each.id for each in ast.walk(node.targets[0]) if isinstance(each, ast.Name)}
        return None if names and names <= self._constants.keys() - uqff.__all__ else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        is_constant = isinstance(node.ctx, ast.Load) and node.id in self._constants
        return ast.Constant(self._constants[node.id]) if is_constant else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        theirs = _CONSTANTS.get(ast.unparse(node.value), {})
        return ast.Constant(theirs[node.attr]) if node.attr in theirs else self.generic_visit(node)


def with_constants_in_place(module: str, tree: ast.Module) -> ast.Module:
    return _ConstantsInPlace(module).visit(tree)


class _Without(ast.NodeTransformer):
    """Takes these names and attributes to be None, so that what tests for them has one answer."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def _is_one(self, name: str, use: ast.expr_context) -> bool:
        return name in self._names and type(use) is ast.Load

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return ast.Constant(None) if self._is_one(node.attr, node.ctx) else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(None) if self._is_one(node.id, node.ctx) else node

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        return None if ast.unparse(node.targets[0]) in self._names else self.generic_visit(node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        node.names = [alias for alias in node.names if alias.name not in self._names]
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        return node.values[0] if type(node.op) is ast.And and _is_none(node.values[0]) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        return node.orelse if _is_none(node.test) else node

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        if _imports(node.orelse, self._names):
            return node.body
        return node.orelse or [ast.Pass()] if _is_none(node.test) or _imports(node.body, self._names) else node


def _is_none(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _imports(branch: list[ast.stmt], modules: Collection[str]) -> bool:
    """A branch that starts by importing a module that is left out is never taken."""
    return any(isinstance(node, ast.ImportFrom) and node.module in modules for node in branch[:1])


def drop_what_is_never_reached(trees: Mapping[str, ast.Module], kinds: Collection[str]) -> None:
    """That which serves a copy of the sources, or a kind of model that is not among these."""
    absent = ["FROM_SOURCES", *(name for kind, names in _ONLY_OF_KIND.items() if kind not in kinds for name in names)]
    for tree in trees.values():
        _Without(absent).visit(tree)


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


def shorten_private_names(trees: Mapping[str, ast.Module]) -> None:
    """Those that uqff itself defines, so not ``sys.implementation._mpy``."""
    places = [
        (node, field)
        for tree in trees.values()
        for node in ast.walk(tree)
        for field in ("id", "attr", "name", "arg")
        if re.fullmatch(r"_[A-Za-z]\w*", getattr(node, field, None) or "")
    ]
    own = [getattr(node, field) for node, field in places if not isinstance(getattr(node, "ctx", None), ast.Load)]
    short = dict(zip(dict.fromkeys(own), _LETTERS, strict=False))
    for node, field in places:
        if letter := short.get(getattr(node, field)):
            setattr(node, field, f"_{letter}")
