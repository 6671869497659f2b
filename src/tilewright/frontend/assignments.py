"""Binds variables. Nothing changes in place: assigning to an item or a field makes a new tuple or object."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

from tilewright.errors import CompilationError
from tilewright.frontend.expressions import Expressions
from tilewright.frontend.operators import OPERATORS
from tilewright.frontend.python_builtins import materialized
from tilewright.ir.values import Constant
from tilewright.language.constants import constexpr, like_tuple, unwrap
from tilewright.language.source import children
from tilewright.language.structures import Aggregate
from tilewright.language.tensors import describe, static_int, tensor


def assigned_names(nodes: Iterable[ast.AST]) -> list[str]:
    """The variables that the statements may bind, in order."""
    names: dict[str, None] = {}
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            root = node
            while isinstance(root, ast.Attribute | ast.Subscript):
                root = root.value
            if isinstance(root, ast.Name):
                names[root.id] = None
        elif isinstance(node, ast.MatchAs) and node.name:
            names[node.name] = None
        if not isinstance(node, ast.Name | ast.Constant | ast.comprehension):
            pending += reversed(children(node))
    return list(names)


class Assignments(Expressions):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._declared_constexprs: set[str] = set()  # annotated so, and not yet given their value

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        self.locate(node)
        for target in node.targets:
            self.bind(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        value = node.value and self.visit(node.value)
        if isinstance(node.target, ast.Name) and self._is_constexpr(node.annotation):
            self._declared_constexprs.add(node.target.id)
        if node.value:
            self.locate(node)
            self.bind(node.target, value)

    def _is_constexpr(self, annotation: ast.expr) -> bool:
        if isinstance(annotation, ast.Name) and self.function.captured(annotation.id) is constexpr:
            return True
        return "constexpr" in (annotation.attr if isinstance(annotation, ast.Attribute) else ast.unparse(annotation))

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        self.bind(node.target, self.visit(node.value))
        return self.visit(node.target)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        old, operand = self.visit(node.target), self.visit(node.value)
        self.locate(node)
        self.bind(node.target, OPERATORS[type(node.op)](old, operand))

    def visit_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Name):
                raise CompilationError("only a variable can be deleted")
            self.visit(target)
            self.variables.pop(target.id, None)

    def bind(self, target: ast.expr, value: Any) -> None:
        """As `assign`, but a number becomes a scalar unless its variable was declared a constexpr."""
        if isinstance(target, ast.Tuple | ast.List):
            for part, item in _unpacked(target.elts, value):
                self.bind(part, item)
        elif isinstance(target, ast.Name) and target.id in self._declared_constexprs:
            self._declared_constexprs.remove(target.id)
            self.assign(target, value)
        else:
            self.assign(target, value if isinstance(target, ast.Attribute) else materialized(value))

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            if isinstance(value, tensor) and value.handle.name is None and not isinstance(value.handle, Constant):
                value.handle.name = target.id
            self.variables[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            for part, item in _unpacked(target.elts, value):
                self.assign(part, item)
        elif isinstance(target, ast.Subscript):
            self.assign(target.value, self._with_item(target, value))
        elif isinstance(target, ast.Attribute):
            owner = self.visit(target.value)
            if not isinstance(owner, Aggregate) or self.function.__name__ != "__init__":
                raise CompilationError(
                    f"an attribute of {describe(owner)} cannot be assigned",
                    hint="an aggregate's fields are set in its __init__; tl.aggregate_replace makes a changed copy",
                )
            self.assign(target.value, owner.with_fields([(target.attr, value)]))
        else:
            raise CompilationError("only a variable, or an item of one, can be assigned")

    def _with_item(self, target: ast.Subscript, value: Any) -> tuple[Any, ...]:
        owner, index = self.visit(target.value), self.visit(target.slice)
        self.locate(target)
        if not isinstance(owner, tuple):
            raise CompilationError(
                f"an item of {describe(owner)} cannot be assigned",
                hint="write to memory with tl.store, or make a changed tile with tl.where",
            )
        items = list(owner)
        items[static_int(index, "the index into a tuple")] = value
        return like_tuple(owner, items)


def _unpacked(targets: list[ast.expr], whole: Any) -> Iterable[tuple[ast.expr, Any]]:
    """Each target with its part of a sequence."""
    values = tuple(map(unwrap, whole))
    stars = [index for index, target in enumerate(targets) if isinstance(target, ast.Starred)]
    if stars and len(values) >= len(targets) - 1:
        start, stop = stars[0], stars[0] + len(values) - len(targets) + 1
        values = (*values[:start], values[start:stop], *values[stop:])
    if len(values) != len(targets):
        raise CompilationError(f"{len(values)} values cannot be unpacked into {len(targets)} variables")
    return zip((target.value if isinstance(target, ast.Starred) else target for target in targets), values, strict=True)
