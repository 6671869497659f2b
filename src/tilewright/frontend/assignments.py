"""Binds variables. Nothing changes in place: assigning to an item or a field makes a new tuple or object."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

from tilewright.errors import CompilationError
from tilewright.frontend.expressions import OPERATORS, Expressions
from tilewright.frontend.python_builtins import materialized
from tilewright.ir.values import Constant
from tilewright.language.constants import constexpr, like_tuple, unwrap
from tilewright.language.source import children
from tilewright.language.structures import Aggregate
from tilewright.language.tensors import describe, known, static_int, tensor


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
    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        self.locate(node)
        for target in node.targets:
            self.assign(target, value if isinstance(target, ast.Attribute) else materialized(value))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is None:
            return
        value = self.visit(node.value)
        self.locate(node)
        self.assign(node.target, _constant(value) if self._is_constexpr(node.annotation) else materialized(value))

    def _is_constexpr(self, annotation: ast.expr) -> bool:
        if isinstance(annotation, ast.Name) and self.function.captured(annotation.id) is constexpr:
            return True
        return "constexpr" in (annotation.attr if isinstance(annotation, ast.Attribute) else ast.unparse(annotation))

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        old, operand = self.visit(node.target), self.visit(node.value)
        self.locate(node)
        self.assign(node.target, materialized(OPERATORS[type(node.op)](old, operand)))

    def visit_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Name):
                raise CompilationError("only a variable can be deleted")
            self.visit(target)
            self.variables.pop(target.id, None)

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            if isinstance(value, tensor) and value.handle.name is None and not isinstance(value.handle, Constant):
                value.handle.name = target.id
            self.variables[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, tuple(map(unwrap, value)))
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

    def _unpack(self, targets: list[ast.expr], values: tuple[Any, ...]) -> None:
        stars = [index for index, target in enumerate(targets) if isinstance(target, ast.Starred)]
        if stars and len(values) >= len(targets) - 1:
            start, stop = stars[0], stars[0] + len(values) - len(targets) + 1
            values = (*values[:start], values[start:stop], *values[stop:])
        if len(values) != len(targets):
            raise CompilationError(f"{len(values)} values cannot be unpacked into {len(targets)} variables")
        for target, value in zip(targets, values, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, value)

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


def _constant(value: Any) -> Any:
    return like_tuple(value, map(_constant, value)) if isinstance(value, tuple) else known(value)
