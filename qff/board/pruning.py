"""Takes the stages that no model uses out of a generated back end."""

import ast
import base64
import io
from collections.abc import Collection

from qff.board.inner_ops import NEEDED_BY

_FROM_OWN_FILE = """
def CODE():
    with open(__import__(__name__.split(".")[0]).__path__ + "/{name}", "rb") as file:
        file.seek(-{size}, 2)
        while piece := file.read(64):
            yield piece
CODE = CODE()
"""


def _with_inner_ops(ops: Collection[int]) -> set[int]:
    return {*ops, *(inner for inner, user in NEEDED_BY.items() if user in ops)}


def _value_of(tree: ast.Module, name: str) -> ast.Assign:
    (found,) = (node for node in tree.body if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name)
    return found


def prune_machine_code(tree: ast.Module, ops: Collection[int], own_file: str = "") -> bytes:
    """The code becomes plain bytes in the module. Or it is returned, to be put at the end of the module's own file,
    from where it is read straight into the memory that it runs in.
    """
    table, pieces = _value_of(tree, "BLOCKS"), _value_of(tree, "CODE")
    whole = io.BytesIO(b"".join(eval(ast.unparse(pieces.value), {"decode": base64.b64decode})))
    wanted, blocks, code = _with_inner_ops(ops), [], b""
    for own, size in ast.literal_eval(table.value):
        block = whole.read(size)
        if (used := tuple(op for op in own if op in wanted)) or not own:
            blocks.append((used, size))
            code += block
    table.value = ast.parse(repr(tuple(blocks)), mode="eval").body
    text = _FROM_OWN_FILE.format(name=own_file, size=len(code)) if own_file else f"CODE = ({code!r},)"
    at = tree.body.index(pieces)
    tree.body[at : at + 1] = ast.parse(text).body
    tree.body = [node for node in tree.body if not (isinstance(node, ast.ImportFrom) and node.module == "binascii")]
    return code if own_file else b""


def _only_branches_for(ops: set[int], statements: list[ast.stmt]) -> list[ast.stmt]:
    """Of a chain of ``if`` and ``elif`` on ``op``."""
    if not ops:
        return [ast.Break()]
    match statements:
        case [ast.If(test, body, others)] if _asks_for_op(statements[0]):
            taken = {op for op in ops if eval(ast.unparse(test), {"op": op})}
            rest = _only_branches_for(ops - taken, others)
            return [ast.If(test, body, rest)] if taken else rest
    return statements


def _asks_for_op(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and {each.id for each in ast.walk(node.test) if type(each) is ast.Name} == {"op"}


def prune_viper(tree: ast.Module, ops: Collection[int]) -> None:
    listed = _value_of(tree, "OPS")
    wanted = _with_inner_ops(ops) & set(ast.literal_eval(listed.value))
    listed.value = ast.Constant(bytes(sorted(wanted)))
    loop = next(node for node in ast.walk(tree) if isinstance(node, ast.While))  # The outermost, over the stages.
    (at,) = (index for index, node in enumerate(loop.body) if _asks_for_op(node))
    loop.body[at : at + 1] = _only_branches_for(wanted, [loop.body[at]])
