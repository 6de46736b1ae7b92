"""Reading the values in a Python config file without running it."""

import ast
import copy
import operator
import warnings
from dataclasses import dataclass
from typing import Any

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import CONFIG_VALUES, require_modest

ARITHMETIC: dict[type, Any] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Pow: operator.pow, ast.USub: operator.neg, ast.UAdd: operator.pos},
}
CONVERSIONS: dict[str, Any] = {"int": int, "float": float, "list": list, "tuple": list}
HARMLESS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Pass)
LARGEST = 1e30
# What Python itself would raise on a line that can be read, and is wrong.
MISTAKES = (LookupError, TypeError, ValueError, ArithmeticError, AttributeError)


@dataclass(frozen=True)
class Layer:
    """Stands for a call such as nn.Tanh()."""

    name: str


class PythonConfig:
    """Understands assignments of dicts, lists, numbers, text, names and arithmetic."""

    def __init__(self, text: str) -> None:
        self.names: dict[str, Any] = {}
        self.entry_arguments: dict[str, Any] = {}  # keywords under `if __name__ == "__main__"`
        self.skipped: dict[str, str] = {}  # what was passed over there
        self._unreadable: dict[str, UserError] = {}  # names that matter only if they are used
        try:
            with warnings.catch_warnings(action="ignore"):  # of odd escapes in its strings
                module = ast.parse(text)
            for statement in module.body:
                self._read(statement)
        except SyntaxError as error:
            raise UserError(f"line {error.lineno or 1}: not valid Python: {error.msg}.") from None
        except (RecursionError, MemoryError):
            raise UserError("It is nested too deeply to be read.") from None
        except UserError:
            raise
        except ValueError as error:
            raise UserError(f"It is not valid Python: {error}.") from None

    def require(self, name: str) -> Any:
        if name not in self.names:
            raise self._unreadable.get(name) or UserError(f"It does not set {name}.")
        return self.names[name]

    def _read(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(target, value)
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__")), orelse=[]):
                self._read_entry(statement)
            case ast.Expr(value=ast.Constant() | ast.Call(func=ast.Name(id="print"))):
                pass
            case _ if not isinstance(statement, HARMLESS):
                raise _needs_running(statement)

    def _read_entry(self, block: ast.If) -> None:
        """Launchers take arguments and loop over seeds, so what cannot be read is only noted."""
        nodes = [node for node in ast.walk(block) if isinstance(node, ast.Assign | ast.keyword)]
        for node in sorted(nodes, key=lambda node: node.lineno):
            try:
                if isinstance(node, ast.Assign):
                    self._read(node)
                elif node.arg in ("seed", "max_env_step"):
                    self.entry_arguments[node.arg] = self._value(node.value)
                elif node.arg == "max_train_iter":
                    raise _needs_running(node.value)
            except UserError:
                self.skipped[f"line {node.lineno}"] = ast.unparse(node)[:80]

    def _assign(self, target: ast.expr, node: ast.expr) -> None:
        if isinstance(target, ast.Name):
            try:
                self.names[target.id] = self._value(node)
            except UserError as error:
                self.names.pop(target.id, None)
                self._unreadable[target.id] = error
            return
        if not isinstance(target, ast.Attribute | ast.Subscript):
            raise _needs_running(target)
        holder = self._value(target.value)
        key = self._key(target)
        value = self._value(node)
        try:
            holder[key] = value
        except MISTAKES as error:
            raise _mistake(target, error) from None

    def _key(self, node: ast.Attribute | ast.Subscript) -> Any:
        return node.attr if isinstance(node, ast.Attribute) else self._value(node.slice)

    def _value(self, node: ast.expr) -> Any:
        try:
            value = self._evaluate(node)
        except UserError:
            raise
        except MISTAKES as error:
            raise _mistake(node, error) from None
        require_modest(value, f"line {node.lineno}: the value")
        return value

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=bool() | int() | float() | str() | None as value):
                return value
            case ast.Name(id=name) if name in self.names or name in self._unreadable:
                return self.require(name)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._value(item) for item in items]
            case ast.Dict(keys=keys, values=values):
                return self._dict(
                    [(key and self._value(key), v) for key, v in zip(keys, values, strict=True)]
                )
            case ast.Attribute() | ast.Subscript():
                return self._value(node.value)[self._key(node)]
            case ast.UnaryOp(op=op, operand=operand) if type(op) in ARITHMETIC:
                return _calculate(op, self._value(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in ARITHMETIC:
                return _calculate(op, self._value(left), self._value(right))
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return self._value(body if self._value(test) else otherwise)
            case ast.JoinedStr(values=pieces):
                return _short("".join(str(self._value(piece)) for piece in pieces))
            case ast.FormattedValue(value=inner, format_spec=None):
                return self._value(inner)
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                return self._call(name, node)
        raise _needs_running(node)

    def _call(self, name: str, call: ast.Call) -> Any:
        if name in ("dict", "EasyDict"):
            made = self._dict([(None, given) for given in call.args])
            made |= self._dict([(keyword.arg, keyword.value) for keyword in call.keywords])
            return copy.deepcopy(made) if name == "EasyDict" else made
        if len(call.args) == 1 and name in (*CONVERSIONS, "deepcopy") and not call.keywords:
            return CONVERSIONS.get(name, copy.deepcopy)(self._value(call.args[0]))
        if not call.args and ast.unparse(call.func) in (f"nn.{name}", f"torch.nn.{name}"):
            return Layer(name)
        raise _needs_running(call)

    def _dict(self, items: list[tuple[Any, ast.expr]]) -> dict[Any, Any]:
        """A key of None stands for **."""
        made: dict[Any, Any] = {}
        for key, node in items:
            made.update(self._value(node) if key is None else {key: self._value(node)})
        return made


def _calculate(op: ast.AST, *operands: Any) -> Any:
    """Nothing may grow without bound."""
    numbers = [each for each in operands if isinstance(each, int | float)]
    if len(numbers) < len(operands):
        is_repeat = isinstance(op, ast.Mult) and all(abs(count) <= 100 for count in numbers)
        if not (is_repeat or isinstance(op, ast.Add)):
            raise ValueError("that is not arithmetic that a config needs")
        return _short(ARITHMETIC[type(op)](*operands))
    estimate = ARITHMETIC[type(op)](*map(float, operands))
    if isinstance(estimate, complex) or not abs(estimate) < LARGEST:
        raise ValueError("the result is out of range")
    return ARITHMETIC[type(op)](*operands)


def _short(value: Any) -> Any:
    if len(value) > CONFIG_VALUES:
        raise ValueError("the result is too long")
    return value


def _needs_running(node: ast.stmt | ast.expr) -> UserError:
    return UserError(
        f"line {node.lineno}: `{ast.unparse(node).splitlines()[0][:60]}` cannot be read without"
        " running the file, which import never does. Write its value out."
    )


def _mistake(node: ast.expr, error: Exception) -> UserError:
    return UserError(f"line {node.lineno}: `{ast.unparse(node)[:60]}` fails: {error!r}.")
