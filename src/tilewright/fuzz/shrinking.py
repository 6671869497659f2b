"""Makes a failing kernel smaller, a step at a time, for as long as it still fails."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from tilewright.fuzz.tree import Case, Expression, Statement, constant

Body = tuple[Statement, ...]

# These move a program to its own part of an array. Without them there would be a race.
_SLAB_MOVE = re.compile(r"\w+ \+= pid \* \w+")
_NUMBERED_NAME = re.compile(r"(?<![.\w])(?:v|p|i|k|mask|offsets|weights|opcode)\d+\b|\bpid\b")
_DEFINITION = re.compile(r"(\w+)(?: = | in )")


def shrink(case: Case, still_fails: Callable[[Case], bool]) -> Case:
    tried = {case.source()}
    for edits in (_with_fewer_statements, _with_simpler_expressions) * 2 + (_with_fewer_statements,):
        position = 0
        while position < len(candidates := list(edits(case))):
            candidate = candidates[position]
            source = candidate.source()
            if source not in tried and _defines_its_names(source) and still_fails(candidate):
                case = candidate
            else:
                position += 1
            tried.add(source)
    return case


def _defines_its_names(source: str) -> bool:
    return set(_NUMBERED_NAME.findall(source)) <= set(_DEFINITION.findall(source))


def _with_fewer_statements(case: Case) -> Iterator[Case]:
    if case.grid != (1,):
        yield case._replace(grid=(1,), body=tuple(line for line in case.body if not _is_slab_move(line)))
    for body in _deletions(case.body):
        yield case._replace(body=body)
    for name in re.findall(r"(\w+) \+= pid \*", case.source()):
        yield case._replace(body=tuple(line for line in case.body if not _only_moves(line, name, case)))


def _is_slab_move(statement: Statement) -> bool:
    return bool(_SLAB_MOVE.fullmatch(statement.template))


def _only_moves(statement: Statement, name: str, case: Case) -> bool:
    """Whether the statement is the slab move of an array that the kernel does not otherwise use."""
    if not _is_slab_move(statement) or not statement.template.startswith(f"{name} "):
        return False
    return sum(bool(re.search(rf"\b{name}\b", line)) for other in case.body for line in other.lines()) == 1


def _deletions(body: Body) -> Iterator[Body]:
    """Last first, since a definition can go only after its uses."""
    for index in reversed(range(len(body))):
        statement = body[index]
        if _is_slab_move(statement):
            continue
        replacements: list[Body] = [()]
        if statement.body is not None:
            replacements += [statement.body, statement.otherwise]
            replacements += [(statement._replace(otherwise=inner),) for inner in _deletions(statement.otherwise)]
            replacements += [(statement._replace(body=inner),) for inner in _deletions(statement.body)]
        for replacement in replacements:
            yield body[:index] + replacement + body[index + 1 :]


def _with_simpler_expressions(case: Case) -> Iterator[Case]:
    return (case._replace(body=body) for body in _simplifications(case.body))


def _simplifications(body: Body) -> Iterator[Body]:
    for index in reversed(range(len(body))):
        statement = body[index]
        variants = [statement._replace(children=children) for children in _simpler_children(statement.children)]
        variants += [statement._replace(body=inner) for inner in _simplifications(statement.body or ())]
        variants += [statement._replace(otherwise=inner) for inner in _simplifications(statement.otherwise)]
        for variant in variants:
            yield (*body[:index], variant, *body[index + 1 :])


def _simpler_children(children: tuple[Expression, ...]) -> Iterator[tuple[Expression, ...]]:
    for index, child in enumerate(children):
        for simpler in _simpler(child):
            yield (*children[:index], simpler, *children[index + 1 :])


def _simpler(value: Expression) -> Iterator[Expression]:
    if not value.template.startswith("tl.full"):
        yield constant(value.dtype, value.shape, int(value.bound >= 1))._replace(bound=value.bound)
    for inner in _descendants(value):
        if (inner.dtype, inner.shape) == (value.dtype, value.shape) and inner.bound <= value.bound:
            yield inner
    for children in _simpler_children(value.children):
        yield value._replace(children=children)


def _descendants(value: Expression) -> Iterator[Expression]:
    for child in value.children:
        yield child
        yield from _descendants(child)
