"""Reads the functions of stages.py into trees. Anything outside the language is a SyntaxError."""

import ast
import builtins
import functools
import inspect
import itertools
import textwrap
import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tools.kernels import language
from tools.kernels.compiler import tree
from tools.kernels.compiler.tree import Block, Expression, Variable, binary
from tools.kernels.language import InlineAssembly, Machine, Record, Replacements
from tools.kernels.records import Header, State

HEADER = Variable("header")  # A stage finds its own header here, and leaves the next.
OP = Variable("op")

_SYMBOLS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_BUILTINS = (language.unsigned, language.low_word, language.wrapped, language.leading_zeros)


class _Value(NamedTuple):
    expression: Expression
    pointee: Record | None = None


@dataclass
class _Call:
    """One inlined call."""

    function: Callable[..., Any]
    values: dict[str, _Value]  # What each of its names stands for now.
    homes: dict[str, Variable]  # The variable that a name is assigned to.


@functools.cache
def _definition(function: Callable[..., Any]) -> ast.FunctionDef:
    lines, first_line = inspect.getsourcelines(function)
    definition = ast.parse(textwrap.dedent("".join(lines))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    if ast.get_docstring(definition):
        del definition.body[0]
    return ast.increment_lineno(definition, first_line - 1)


def _changed_names(definition: ast.FunctionDef) -> set[str]:
    names = set()
    for node in ast.walk(definition):
        match node:
            case ast.Name(name, ast.Store()):
                names.add(name)
            case ast.For(iter=ast.Call(ast.Name("advancing"), [_, *pointers])):
                names.update(map(ast.unparse, pointers))
    return names


def _names(node: ast.expr) -> list[str | None]:
    """Of each part of a tuple, or of a lone expression; None for what is not a name."""
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    return [part.id if isinstance(part, ast.Name) else None for part in parts]


class Reader:
    """Makes one tree. It reads a function's replacement in place of the function."""

    def __init__(self, machine: Machine, replacements: Replacements | None = None) -> None:
        self._machine, self._replacements = machine, replacements or {}
        self._numbers = itertools.count()
        self._statements: list[tree.Statement] = []
        self._call: _Call

    def stage(self, function: language.Stage, op: int | Variable) -> Block:
        arguments = [_Value(op), _Value(HEADER, Header), _Value(0, State)]
        (following,) = self._replaced(function, arguments, [])
        return (*self._statements, tree.Assign(HEADER, following.expression))

    def run(self, function: Callable[..., int]) -> tuple[Block, Expression]:
        (result,) = self._inline(function, [_Value(0, State)], [])
        return tuple(self._statements), result.expression

    def _refusal(self, node: ast.stmt | ast.expr, why: str = "this is outside the kernels' language") -> SyntaxError:
        place = (inspect.getfile(self._call.function), node.lineno, 0, ast.unparse(node))
        return SyntaxError(why, place)

    def _fresh(self, name: str) -> Variable:
        return Variable(f"{name}.{next(self._numbers)}")

    def _constant(self, node: ast.expr) -> Any:
        """The value of an expression that names no variable, else None."""
        known = {name: value.expression for name, value in self._call.values.items()}
        for name in (part.id for part in ast.walk(node) if isinstance(part, ast.Name)):
            if name in known and (not isinstance(known[name], int) or self._call.values[name].pointee):
                return None
        if any(isinstance(part, ast.Call) and ast.unparse(part.func) != "range" for part in ast.walk(node)):
            return None
        scope = vars(builtins) | self._call.function.__globals__ | {"MACHINE": self._machine} | known
        try:
            return eval(compile(ast.Expression(node), "<kernel>", "eval"), scope)
        except NameError as error:
            raise self._refusal(node, str(error)) from None

    def _expression(self, node: ast.expr) -> _Value:
        if isinstance(constant := self._constant(node), int):
            return _Value(int(constant))
        match node:
            case ast.Name(name) if name in self._call.values:
                return self._call.values[name]
            case ast.BinOp(left, operator, right):
                return self._arithmetic(node, _SYMBOLS.get(type(operator)), self._expression(left), right)
            case ast.Attribute(pointer, name):
                address, pointee = self._expression(pointer)
                if pointee and name in pointee.names:
                    field = tree.StateField(name) if pointee is State else tree.memory(address, *pointee.fields[name])
                    return _Value(field)
            case ast.Subscript(pointer, index):
                address, pointee = self._arithmetic(node, "+", self._expression(pointer), index)
                if pointee and not pointee.names:
                    return _Value(tree.memory(address, 0, pointee.format))
            case ast.Call():
                (value,) = self._results(node, [])
                return value
        raise self._refusal(node)

    def _arithmetic(self, node: ast.expr, symbol: str | None, left: _Value, right_node: ast.expr) -> _Value:
        right = self._expression(right_node)
        if symbol in (None, "%") or right.pointee or (left.pointee and symbol != "+"):
            raise self._refusal(node)
        assert symbol
        scaled = binary("*", right.expression, left.pointee.size) if left.pointee else right.expression
        return _Value(binary(symbol, left.expression, scaled), left.pointee)

    def _results(self, node: ast.expr, targets: Sequence[Variable | None]) -> list[_Value]:
        """Of a call or any other expression. ``targets`` are the variables that are about to receive them."""
        if isinstance(node, ast.Tuple):
            return [self._expression(part) for part in node.elts]
        if not isinstance(node, ast.Call):
            return [self._expression(node)]
        function, arguments = self._constant(node.func), [self._expression(part) for part in node.args]
        if node.keywords:
            raise self._refusal(node)
        if function is int or isinstance(function, Record):
            return [_Value(arguments[0].expression, function if isinstance(function, Record) else None)]
        if function in _BUILTINS:
            if isinstance(assembly := self._replacements.get(function), InlineAssembly):
                return self._assembly(assembly, arguments, [None])
            return [_Value(tree.Builtin(function.__name__, arguments[0].expression))]
        if function is language.run_stage and list(targets) == [header := arguments[0].expression]:
            assert isinstance(header, Variable)
            self._statements.append(tree.RunStage(header))
            return arguments[:1]
        if isinstance(function, InlineAssembly):
            return self._assembly(function, arguments, [None] * function.constraints.count("="))
        if not inspect.isfunction(function) or function.__module__ == language.__name__:
            raise self._refusal(node)
        return self._replaced(function, arguments, targets)

    def _replaced(
        self, function: Callable[..., Any], arguments: list[_Value], targets: Sequence[Variable | None]
    ) -> list[_Value]:
        chosen = self._replacements.get(function, self._replacements.get(function.__name__, function))
        if not isinstance(chosen, InlineAssembly):
            return self._inline(chosen, arguments, targets)
        # The source's own function is read too, for the number and the kinds of its results.
        results = Reader(self._machine)._inline(function, arguments, [])
        return self._assembly(chosen, arguments, [result.pointee for result in results])

    def _assembly(self, assembly: InlineAssembly, arguments: list[_Value], kinds: list[Record | None]) -> list[_Value]:
        results = tuple(self._fresh("result") for _ in kinds)
        self._statements.append(tree.ByHand(assembly, tuple(value for value, _ in arguments), results))
        return [_Value(result, kind) for result, kind in zip(results, kinds, strict=True)]

    def _inline(
        self, function: Callable[..., Any], arguments: list[_Value], targets: Sequence[Variable | None]
    ) -> list[_Value]:
        definition = _definition(function)
        given = dict(zip((parameter.arg for parameter in definition.args.args), arguments, strict=True))
        *body, last = definition.body
        returned = last.value if isinstance(last, ast.Return) else None
        call = _Call(function, {}, {})
        # Viper keeps every copy, so a result is computed in its target unless another argument still needs that.
        for name, target in zip(_names(returned) if returned else [], targets, strict=False):
            others = tuple(value.expression for parameter, value in given.items() if parameter != name)
            if name and target and target not in tree.walk(others):
                call.homes[name] = target
        caller, self._call = getattr(self, "_call", call), call
        for name, value in given.items():
            is_steady = isinstance(value.expression, int | Variable) or not body
            if is_steady and name not in _changed_names(definition):
                call.values[name] = value
            else:
                self._assign_name(last, name, value)
        for statement in body if returned else definition.body:
            self._statement(statement)
        results = self._results(returned, []) if returned else []
        self._call = caller
        return results

    def _home(self, name: str) -> Variable:
        if name not in self._call.homes:
            self._call.homes[name] = self._fresh(name)
        return self._call.homes[name]

    def _assign_name(self, node: ast.stmt | ast.expr, name: str, value: _Value) -> None:
        if self._call.values.get(name, value).pointee != value.pointee:
            raise self._refusal(node, f"{name} changes its type")
        home = self._home(name)
        self._call.values[name] = _Value(home, value.pointee)
        if value.expression != home:
            self._statements.append(tree.Assign(home, value.expression))

    def _assign(self, target: ast.expr, value: _Value) -> _Value:
        if isinstance(target, ast.Name):
            self._assign_name(target, target.id, value)
            return self._call.values[target.id]
        place = self._expression(_loading(target)).expression
        if not isinstance(place, tree.StateField | tree.Memory):
            raise self._refusal(target)
        self._statements.append(tree.Assign(place, value.expression))
        return _Value(place)

    def _tests(self, node: ast.expr) -> Iterator[tree.Test | bool]:
        """Those that must all pass."""
        if (constant := self._constant(node)) is not None:
            yield bool(constant)
            return
        before = len(self._statements)
        match node:
            case ast.BoolOp(ast.And(), parts):
                for part in parts:
                    yield from self._tests(part)
            case ast.UnaryOp(ast.Not(), operand):
                yield tree.Test("==", self._expression(operand).expression, 0)
            case ast.Compare(left, [operator], [right]) if type(operator) in _SYMBOLS:
                sides = (self._expression(side).expression for side in (left, right))
                yield tree.Test(_SYMBOLS[type(operator)], *sides)
            case _:
                yield tree.Test("!=", self._expression(node).expression, 0)
        if len(self._statements) != before:
            raise self._refusal(node, "a condition cannot call a function that has statements")

    def _block(self, statements: list[ast.stmt]) -> Block:
        outer, self._statements = self._statements, []
        for statement in statements:
            self._statement(statement)
        block, self._statements = tuple(self._statements), outer
        return block

    def _if(self, node: ast.If) -> None:
        match node.test:
            case ast.Call(ast.Name("seldom"), [condition]):
                seldom = True
            case condition:
                seldom = False
        tests = [test for test in self._tests(condition) if test is not True]
        if False in tests:
            self._statements += self._block(node.orelse)
            return
        block = self._block(node.body)
        otherwise = self._block(node.orelse) if tests else ()
        for test in reversed(tests):
            block = (tree.If(typing.cast(tree.Test, test), block, otherwise, seldom),)
        self._statements += block

    def _advancing(self, count: ast.expr, names: list[ast.expr], body: list[ast.stmt]) -> None:
        first, end = self._expression(names[0]), self._fresh("end")
        self._statements.append(tree.Assign(end, self._arithmetic(count, "+", first, count).expression))
        steps = ast.parse("".join(f"{ast.unparse(name)} += 1;" for name in names)).body
        loop = self._block(body + steps)
        self._statements.append(tree.While(tree.Test("!=", first.expression, end), loop, at_least_once=True))

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Call() as call):
                self._results(call, [])
            case ast.Assign([ast.Tuple(targets) as names], ast.Call() as call):
                homes = [self._home(name) if name else None for name in _names(names)]
                values = self._results(call, homes)
                for index, (target, value) in enumerate(zip(targets, values, strict=True)):
                    if any(home in tree.walk(value.expression) for home in homes[:index] if home):
                        raise self._refusal(node, "a result needs the old value of an earlier target")
                    self._assign(target, value)
            case ast.Assign([first, *_] as targets, source) if not isinstance(source, ast.Tuple):
                (value,) = self._results(source, [self._home(first.id)] if isinstance(first, ast.Name) else [])
                value = self._assign(first, value)
                for target in targets[1:]:
                    self._assign(target, value)
            case ast.AugAssign(target, operator, operand):
                current = self._expression(_loading(target))
                self._assign(target, self._arithmetic(target, _SYMBOLS.get(type(operator)), current, operand))
            case ast.If():
                self._if(node)
            case ast.While(condition, body, []):
                match list(self._tests(condition)):
                    case [tree.Test() as test]:
                        self._statements.append(tree.While(test, self._block(body)))
                    case _:
                        raise self._refusal(condition, "a loop needs one test of a variable")
            case ast.For(_, ast.Call(ast.Name("advancing"), [count, *names]), body, []):
                self._advancing(count, names, body)
            case ast.For(ast.Name(name), items, body, []) if (constants := self._constant(items)) is not None:
                for constant in constants:
                    self._call.values[name] = _Value(constant)
                    self._statements += self._block(body)
                self._call.values.pop(name, None)
            case ast.Break():
                self._statements.append(tree.Break())
            case _:
                raise self._refusal(node)


def _loading(target: ast.expr) -> ast.expr:
    """The target of an assignment, as an expression that reads it."""
    return ast.increment_lineno(ast.parse(ast.unparse(target), mode="eval").body, target.lineno - 1)
