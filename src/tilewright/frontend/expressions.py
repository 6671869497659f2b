"""Evaluates expressions. A constexpr is a plain Python value, and Python's own operators compute with it."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Iterator
from types import MethodType, ModuleType
from typing import TYPE_CHECKING, Any

from tilewright.errors import CompilationError, Location, UnsupportedLanguageConstruct
from tilewright.frontend import debugging, python_builtins
from tilewright.frontend.merging import Join, Mismatch, Unusable, Variables
from tilewright.frontend.operators import OPERATORS, connect
from tilewright.language.constants import unwrap
from tilewright.language.diagnostics import static_assert
from tilewright.language.function import KernelFunction
from tilewright.language.shapes import item
from tilewright.language.tensors import describe, known, static, tensor, to_tensor, truth
from tilewright.language.watches import MISSING

if TYPE_CHECKING:
    from tilewright.frontend.translation import Translation

_UNSUPPORTED = {
    "FunctionDef": ("a nested `def`", "define it outside the kernel with @jit, or use a lambda"),
    "ClassDef": ("`class`", "define it outside the kernel, with @tl.aggregate"),
    "Import": ("`import`", "import it outside the kernel"),
    "ImportFrom": ("`import`", "import it outside the kernel"),
    "Global": ("`global`", "a kernel reads globals without it, and cannot assign them"),
    "Nonlocal": ("`nonlocal`", "a kernel reads enclosing variables without it, and cannot assign them"),
    "Try": ("`try`", "test with `if`, tl.static_assert or tl.device_assert"),
    "Set": ("a set", "use a tuple"),
    "SetComp": ("a set", "use a tuple"),
    "Dict": ("a dictionary", "use a tuple or a named tuple"),
    "DictComp": ("a dictionary", "use a tuple or a named tuple"),
}
_LISTS_ARE_TUPLES = "a list in a kernel is a tuple, and never changes: write `items = items + [item]`"


class Expressions:
    """The part of a function's frame that gives expressions their values."""

    def __init__(
        self, translation: Translation, function: KernelFunction, variables: Variables, caller: Location | None
    ) -> None:
        self.translation = translation
        self.builder = translation.builder
        self.function = function
        self.variables = variables
        self._caller = caller

    def locate(self, node: ast.stmt | ast.expr | ast.pattern) -> None:
        """Operations and errors belong to `node` from now on."""
        self.builder.location = self.function.source.locate(node, self.function.__name__, self._caller)

    def visit(self, node: ast.stmt | ast.expr) -> Any:
        return getattr(self, f"visit_{type(node).__name__}", self.unsupported)(node)

    def unsupported(self, node: ast.stmt | ast.expr | ast.pattern) -> None:
        self.locate(node)
        kind = type(node).__name__
        what, hint = _UNSUPPORTED.get(kind, (f"Python's `{kind.lower()}`", ""))
        raise UnsupportedLanguageConstruct(f"{what} is not supported in a kernel", hint=hint)

    def assign(self, target: ast.expr, value: Any) -> None:
        raise NotImplementedError

    def condition(self, node: ast.expr) -> Any:
        """A Python boolean, or a boolean scalar if it is not known yet."""
        value = self.visit(node)
        self.locate(node)
        if not isinstance(value, tensor):
            return bool(value)
        if value.numel > 1:
            raise CompilationError(
                f"a condition must be a scalar, but this is a tile of type {value}",
                hint="choose element by element with tl.where, or reduce it with tl.max or tl.min",
            )
        return known(truth(item(value)))

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def visit_Name(self, node: ast.Name) -> Any:
        name = node.id
        value = self.variables.get(name, MISSING)
        if isinstance(value, Unusable):
            self.locate(node)
            raise CompilationError(f"{name} {value.reason}", hint=value.hint)
        if value is not MISSING:
            return value
        value = self.function.captured(name)
        if value is MISSING:
            value = getattr(builtins, name, MISSING)
        if value is MISSING:
            self.locate(node)
            raise CompilationError(f"{name} is not defined", hint=_suggestion(name, self.variables))
        return unwrap(value)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner, name = self.visit(node.value), node.attr
        if not isinstance(owner, ModuleType):
            self.locate(node)
            _refuse_array(owner)
        value = getattr(owner, name, MISSING)
        if isinstance(value, KernelFunction) and isinstance(owner, tuple) and name not in getattr(owner, "_fields", ()):
            return MethodType(value, owner)
        if value is not MISSING:
            return unwrap(value)
        # In Triton a constexpr is a wrapper with a `value`, and a tuple one with `values`.
        if name == ("values" if isinstance(owner, tuple) else "value") and not isinstance(known(owner), tensor):
            return known(owner)
        if isinstance(owner, int | float) and hasattr(tensor, name):
            return getattr(to_tensor(owner), name)
        self.locate(node)
        what = ast.unparse(node.value) if isinstance(owner, ModuleType) else describe(owner)
        is_change = isinstance(owner, tuple) and hasattr(list, name)
        hint = _LISTS_ARE_TUPLES if is_change else _suggestion(name, dir(owner))
        raise CompilationError(f"{what} has no attribute {name}", hint=hint)

    def visit_Tuple(self, node: ast.Tuple | ast.List) -> tuple[Any, ...]:
        return tuple(self.spread(node.elts))

    visit_List = visit_Tuple

    def spread(self, nodes: list[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += self.visit(node.value)
            else:
                values.append(self.visit(node))
        return values

    def visit_Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        owner, index = self.visit(node.value), self.visit(node.slice)
        self.locate(node)
        if isinstance(owner, tensor | int | float):
            return to_tensor(owner)[index]
        _refuse_array(owner)
        return unwrap(owner[static(index, f"the index into {describe(owner)}")])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.visit(node.operand)
        self.locate(node)
        return OPERATORS[type(node.op)](operand)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):  # a long sum nests to the left
            chain.append(chain[-1].left)
        self.translation.count_items(len(chain))
        value = self.visit(chain[-1].left)
        for link in reversed(chain):
            right = self.visit(link.right)
            self.locate(link)
            value = OPERATORS[type(link.op)](value, right)
        return value

    def visit_Compare(self, node: ast.Compare) -> Any:
        def comparisons() -> Iterator[Any]:
            left = self.visit(node.left)
            for op, comparator in zip(node.ops, node.comparators, strict=True):
                right = self.visit(comparator)
                self.locate(node)
                yield unwrap(OPERATORS[type(op)](left, right))
                left = right

        return self._combine(node, comparisons(), is_and=True)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        return self._combine(node, map(self.visit, node.values), is_and=isinstance(node.op, ast.And))

    def _combine(self, node: ast.expr, operands: Iterator[Any], is_and: bool) -> Any:
        """Only a constexpr cuts `and` or `or` short. Tensors are combined element by element."""
        value = last = next(operands)
        while isinstance(last, tensor) or bool(last) == is_and:
            if (last := next(operands, MISSING)) is MISSING:
                break
            self.locate(node)
            value = connect(value, last, is_and) if isinstance(value, tensor) else last
        return value

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        condition = self.condition(node.test)
        if not isinstance(condition, tensor):
            return self.visit(node.body if condition else node.orelse)
        builder, before = self.builder, self.variables
        join, arms = Join(builder, "chosen"), (builder.new_block("then"), builder.new_block("else"))
        builder.branch(condition.handle, *arms)
        for block, arm in zip(arms, (node.body, node.orelse), strict=True):
            builder.move_to(block)
            self.variables = dict(before)
            join.arrive(self.visit(arm))
        self.variables = before
        self.locate(node)
        try:
            return join.merge_value()
        except Mismatch as mismatch:
            raise CompilationError(
                f"a conditional expression gives {mismatch.first} or {mismatch.second}, which must be of one type",
                hint="convert one side, or use tl.where, which promotes and broadcasts",
            ) from None

    def visit_JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> str:
        return self.formatted(node, self.visit(node.value))

    def formatted(self, node: ast.FormattedValue, value: Any) -> str:
        value = known(value)
        if node.conversion != -1:
            value = {"s": str, "r": repr, "a": ascii}[chr(node.conversion)](value)
        return format(value, self.visit(node.format_spec) if node.format_spec else "")

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> tuple[Any, ...]:
        def values(clauses: list[ast.comprehension]) -> Iterator[Any]:
            self.builder.step()
            if not clauses:
                yield self.visit(node.elt)
                return
            items = self.visit(clauses[0].iter)
            self.locate(clauses[0].iter)
            for value in items:
                self.builder.step()
                self.assign(clauses[0].target, unwrap(value))
                if all(static(self.condition(test), "a comprehension's condition") for test in clauses[0].ifs):
                    yield from values(clauses[1:])

        outer, self.variables = self.variables, dict(self.variables)
        result = tuple(values(node.generators))
        self.variables = outer
        return result

    visit_GeneratorExp = visit_ListComp

    def visit_Lambda(self, node: ast.Lambda) -> Callable[..., Any]:
        if node.args.posonlyargs or node.args.vararg or node.args.kwonlyargs or node.args.kwarg:
            self.locate(node)
            raise UnsupportedLanguageConstruct("a lambda in a kernel takes only plain parameters", hint="use @jit")
        names, defaults = [argument.arg for argument in node.args.args], self.spread(node.args.defaults)
        captured, required = dict(self.variables), len(names) - len(defaults)

        def function(*args: Any) -> Any:
            if not required <= len(args) <= len(names):
                raise CompilationError(f"this lambda takes {len(names)} arguments, but was given {len(args)}")
            given = zip(names, (*args, *defaults[len(args) - required :]), strict=True)
            location, variables = self.builder.location, captured | dict(given)
            self.builder.step()
            result = type(self)(self.translation, self.function, variables, self._caller).visit(node.body)
            self.builder.location = location
            return result

        return function

    def visit_Call(self, node: ast.Call) -> Any:
        function = self.visit(node.func)
        if function is print:
            return debugging.print_values(self, node)
        args = self.spread(node.args[:1])
        if function is static_assert and args and known(args[0]) is True:
            return None  # as in Triton, a message that is not shown need not make sense
        args += self.spread(node.args[1:])
        kwargs = self.keywords(node)
        self.locate(node)
        if function is breakpoint:
            return debugging.stop_at_breakpoint(self.variables)
        if not callable(function) and not hasattr(function, "run"):
            raise CompilationError(f"{describe(function)} cannot be called")
        return self.translation.call(python_builtins.in_kernels(function), args, kwargs)

    def keywords(self, call: ast.Call) -> dict[str, Any]:
        kwargs: dict[str, Any] = {}
        for keyword in call.keywords:
            value = self.visit(keyword.value)
            kwargs |= {keyword.arg: value} if keyword.arg else value
        return kwargs


def _refuse_array(value: Any) -> None:
    """What was read from it would be compiled in, and no later change would be noticed."""
    if hasattr(type(value), "__dlpack__"):
        raise CompilationError(
            "a kernel cannot look into an array that it captures, or is given as a constexpr",
            hint="pass it as a plain argument, and read it with tl.load",
        )


def _suggestion(name: str, candidates: Any) -> str:
    import difflib

    close = difflib.get_close_matches(name, [candidate for candidate in candidates if candidate[0] != "_"], 1)
    return f"did you mean {close[0]}?" if close else ""
