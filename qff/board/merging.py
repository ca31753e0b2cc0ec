"""Makes one module of several of uqff's, as each file takes a block of flash, and each module some heap."""

import ast
import io
import re
import tokenize
from collections import Counter
from collections.abc import Iterator, Mapping

INIT = "__init__"
_ASKED_OF_A_MODULE = ("bind", "address", "OPS", "kernel", "CODE", "BytesNet")  # By callers of if_supported.
_AFTER_A_COLLECTION = ("net",)  # What they keep then fills the gaps that the growing table of globals has left.
_WORD_GAP = re.compile(r"""[\w'"]{2}""")

Modules = Mapping[str, ast.Module]


class _OnlyWhatRuns(ast.NodeTransformer):
    """Drops docstrings, and what is there for the type checker."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_If(self, node: ast.If) -> ast.AST | None:
        return None if ast.unparse(node.test) == "TYPE_CHECKING" else self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        return None if ast.unparse(node.targets[0]) == "TYPE_CHECKING" else node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node.value and ast.Assign([node.target], node.value, lineno=0)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        self.generic_visit(node)
        node.body = node.body or [ast.Pass()]
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self.generic_visit(node)
        if not is_viper(node):  # Whose annotations count.
            node.returns = None
            for argument in ast.walk(node.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
        node.body = node.body or [ast.Pass()]
        return node


def is_viper(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and "micropython.viper" in map(ast.unparse, node.decorator_list)


def has_viper(tree: ast.Module) -> bool:
    """Only the board can compile that, as native code suits one release of one firmware."""
    return any(map(is_viper, ast.walk(tree)))


def parse(source: bytes) -> ast.Module:
    return _OnlyWhatRuns().visit(ast.parse(source))


def text_of(tree: ast.Module) -> str:
    """With one space for each level of indentation, and others only between words."""
    source = ast.unparse(ast.fix_missing_locations(tree))
    lines = []
    words: list[str] = []
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.NEWLINE:
            lines.append("".join(words) + "\n")
            words = []
        elif token.string.strip():
            if not words:
                words.append(" " * (token.start[1] // 4))
            elif _WORD_GAP.fullmatch(words[-1][-1] + token.string[0]):
                words.append(" ")
            words.append(token.string)
    return "".join(lines)


def at_top_level(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if isinstance(child, ast.Try | ast.ExceptHandler | ast.If | ast.Assign | ast.Tuple):
            yield from at_top_level(child)


def _globals_of(module: str, tree: ast.Module) -> dict[str, tuple[str, str]]:
    """The origin of each: the module that it is from, with a dot if that is uqff's, and its name there."""
    found: list[tuple[str, tuple[str, str]]] = []
    for node in at_top_level(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                found.append((name, (f".{module}", name)))
            case ast.Import(names):
                found += [(alias.asname or alias.name, (alias.name, "")) for alias in names]
            case ast.ImportFrom(source, names, level):
                found += [(alias.asname or alias.name, ("." * level + (source or ""), alias.name)) for alias in names]
    times = Counter(name for name, _ in found)
    return {name: origin if times[name] == 1 else (f".{module}", name) for name, origin in found}


def _merged_names(modules: Modules) -> dict[str, dict[str, str]]:
    """For each module, what its globals are called once merged. The first to want a name keeps it."""
    origins = {module: _globals_of(module, tree) for module, tree in modules.items()}
    names: dict[tuple[str, str], str] = {}

    def name_of(module: str, name: str) -> str:
        source, original = origin = origins[module][name]
        if source[1:] in origins and source != f".{module}" and source.startswith("."):
            return name_of(source[1:], original)
        return names.setdefault(origin, f"{name}_{module}" if name in names.values() else name)

    return {module: {name: name_of(module, name) for name in own} for module, own in origins.items()}


class _Relinked(ast.NodeTransformer):
    """Makes a module refer to the merged ones by their new names."""

    def __init__(self, module: str, names: dict[str, dict[str, str]]) -> None:
        self._names, self._own = names, names.get(module, {})
        self._is_merged = module in names

    def relink(self, tree: ast.Module) -> ast.Module:
        for node in at_top_level(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                node.name = self._own.get(node.name, node.name)
        return self.visit(tree)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(self._own.get(node.id, node.id), node.ctx)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(self._own.get(node.arg, node.arg), node.annotation)

    def visit_alias(self, node: ast.alias) -> ast.AST:
        name = node.asname or node.name
        return _alias(node.name, self._own.get(name, name))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | list[ast.stmt]:
        if not node.level or (node.module or node.names[0].name) not in self._names:
            return self.generic_visit(node)
        if not node.module:  # A merged module is the package itself.
            wanted = [self._own.get(alias.name, alias.name) for alias in node.names]
            return ast.parse(f"{' = '.join(wanted)} = __import__(__name__.split('.')[0])").body
        theirs = self._names[node.module]
        pairs = [(theirs[alias.name], alias.asname or alias.name) for alias in node.names]
        if not self._is_merged:
            return ast.ImportFrom(None, [_alias(*pair) for pair in pairs], 1)
        copies = [f"{own} = {name}" for name, local in pairs if (own := self._own.get(local, local)) != name]
        return ast.parse("\n".join(copies) or "pass").body


def _alias(name: str, known_as: str) -> ast.alias:
    return ast.alias(name, None if name == known_as else known_as)


def _stand_in(names: dict[str, str]) -> str:
    attributes = ", ".join(f"{name!r}: {names[name]}" for name in _ASKED_OF_A_MODULE if name in names)
    return f"type('', (), {{{attributes}}})" if attributes else "True"


def merge(merged: Modules, apart: Modules, optional: list[str], ending: str) -> dict[str, ast.Module]:
    """``merged`` become the package, in this order, and ``apart`` stay modules that import from it.

    ``optional`` are those of the first that uqff asks for by name, and ``ending`` is run after them all.
    """
    names = _merged_names(merged)
    trees = {module: _Relinked(module, names).relink(tree) for module, tree in {**merged, **apart}.items()}
    package = trees[INIT]
    (imports,) = (node for node in package.body if isinstance(node, ast.Try))  # It cleans up after a failure.
    imports.body, seen = [], set()
    for module in merged:
        imports.body += ast.parse("gc.collect()" * (module in _AFTER_A_COLLECTION)).body
        if has_viper(trees[module]):
            imports.body += ast.parse(f"exec({text_of(trees[module])!r})").body
        elif module != INIT:
            for node in trees[module].body:
                if not (isinstance(node, ast.Import | ast.ImportFrom) and ast.unparse(node) in seen):
                    imports.body.append(node)
                seen.add(ast.unparse(node))
    stand_ins = ", ".join(f"{module!r}: {_stand_in(names[module])}" for module in optional)
    package.body += ast.parse(f"MERGED = {{{stand_ins}}}\n{ending}").body
    return {module: trees[module] for module in (INIT, *apart)}
