"""The typing rule of each shared operation. A rule returns what is wrong, or None."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.ir.graph import Function, Operation
from tilewright.ir.types import F32, F64, I1, I32, TileType, Type, VectorType, tile_of, vector_of, wrap_integer
from tilewright.ir.values import Value

# Each has the meaning of the C function of its name, or of CUDA's where C has none. `sqrt` may be approximate on a
# GPU, and `precise_sqrt` is correctly rounded.
MATH_FUNCTIONS = dict.fromkeys(
    "sqrt precise_sqrt rsqrt cbrt floor ceil trunc rint round exp exp2 exp10 expm1 log log2 log10 log1p logb "  # noqa: SIM905
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc tgamma lgamma j0 j1 y0 y1".split(),
    1,
) | dict.fromkeys(("pow", "atan2", "hypot", "copysign", "nextafter", "remainder"), 2)
ATOMIC_OPS = ("add", "min", "max", "and", "or", "xor", "xchg")
_CHOICES = {
    "sem": ("relaxed", "acquire", "release", "acq_rel"),
    "scope": ("cta", "gpu", "sys"),
    "precision": ("ieee", "tf32", "tf32x3"),
}


def attribute(name: str, value: object) -> str | None:
    """The rule for an attribute of this name, on whichever operation."""
    if name in _CHOICES:
        return _unless(value in _CHOICES[name], f"needs a {name} among {_CHOICES[name]}")
    if name in ("order", "starts", "steps", "lanes", "cases"):
        fits = isinstance(value, tuple) and all(isinstance(number, int) for number in value)
        return _unless(fits, f"needs a tuple of integers for {name}")
    if name in ("axis", "align", "count", "pack"):
        return _unless(isinstance(value, int), f"needs an integer for {name}")
    return _unless(not isinstance(value, dict | list), f"needs an attribute {name} that cannot change")


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _unless(holds: object, complaint: str) -> str | None:
    return None if holds else complaint


def _has_axis(op: Operation, type: Type) -> bool:
    return isinstance(type, TileType) and op.attrs["axis"] in range(len(type.shape))


def anything(op: Operation) -> str | None:
    return None


def unchanged(op: Operation) -> str | None:
    return _unless(all(type is op.result.type for type in _types(op.operands)), "needs operands of its result's type")


def one_shape(op: Operation) -> str | None:
    shapes = {value.type.shape for value in (*op.operands, *op.results)}
    return _unless(len(shapes) <= 1, "needs operands and results of one shape")


def _computes(type: Type) -> bool:
    return type.is_integer or (type.is_float and type.bits > 8)


def numeric(op: Operation) -> str | None:
    return unchanged(op) or _unless(_computes(op.result.type), "needs integers, or floats of 16 bits or more")


def integral(op: Operation) -> str | None:
    return unchanged(op) or _unless(op.result.type.is_integer, "needs integers")


def floating(op: Operation) -> str | None:
    return numeric(op) or _unless(op.result.type.is_float, "needs floats")


def math_function(op: Operation) -> str | None:
    if MATH_FUNCTIONS.get(op.attrs["fn"]) != len(op.operands):
        return f"has no function {op.attrs['fn']!r} of {len(op.operands)} operands"
    return unchanged(op) or _unless(op.result.type.element in (F32, F64), "needs f32 or f64")


def comparison(op: Operation) -> str | None:
    left, right = _types(op.operands)
    fits = left is right and (_computes(left) or left.is_pointer) and op.result.type is left.with_element(I1)
    return _unless(fits, "needs two numbers or pointers of one type, and gives booleans of their shape")


def select(op: Operation) -> str | None:
    condition, chosen, other = _types(op.operands)
    fits = chosen is other is op.result.type and condition is chosen.with_element(I1)
    return _unless(fits, "needs booleans, then two values of its result's type, all of one shape")


def cast(op: Operation) -> str | None:
    source, result = op.operands[0].type, op.result.type
    if source.with_element(result.element) is not result or not source.bits or not result.bits:
        return "changes the element type alone"
    if (source.is_pointer or result.is_pointer) and not (source.is_integer or result.is_integer):
        return "converts a pointer only to or from an integer"
    return _unless(op.attrs.get("rounding") in (None, "rtz"), 'knows only the rounding "rtz"')


def bitcast(op: Operation) -> str | None:
    source, result = op.operands[0].type, op.result.type
    if source.is_pointer or result.is_pointer:
        fits = source.is_pointer and result.is_pointer and source.with_element(result.element) is result
    elif isinstance(source, TileType) or isinstance(result, TileType):
        fits = source.bits == result.bits and source.with_element(result.element) is result
    else:
        fits = source.bits * source.size == result.bits * result.size > 0
    return _unless(fits, "needs types of one size, and both pointers or neither")


def addptr(op: Operation) -> str | None:
    pointer, offset = _types(op.operands)
    fits = pointer.is_pointer and offset.is_integer and offset.with_element(pointer.element) is pointer
    return _unless(fits and op.result.type is pointer, "needs pointers and integers of one shape")


def arange(op: Operation) -> str | None:
    return _unless(op.result.type is TileType((op.result.type.size,), I32), "gives an i32 tile of rank one")


def splat(op: Operation) -> str | None:
    result = op.result.type
    return _unless(result.shape and op.operands[0].type is result.element, "spreads a scalar over a tile or vector")


def _same_rank_tiles(op: Operation) -> bool:
    source, result = op.operands[0].type, op.result.type
    both_tiles = isinstance(source, TileType) and isinstance(result, TileType)
    return both_tiles and source.element is result.element and len(source.shape) == len(result.shape)


def broadcast(op: Operation) -> str | None:
    sizes = zip(op.operands[0].type.shape, op.result.type.shape, strict=False)
    return _unless(_same_rank_tiles(op) and all(old in (1, new) for old, new in sizes), "only stretches axes of size 1")


def reshape(op: Operation) -> str | None:
    source, result = op.operands[0].type, op.result.type
    fits = result is tile_of(result.shape, source.element) and source.size == result.size
    return _unless(fits, "keeps the element type and the number of elements")


def permute(op: Operation) -> str | None:
    source, order = op.operands[0].type, op.attrs["order"]
    if sorted(order) != list(range(len(source.shape))):
        return "needs an order that names each axis once"
    expected = TileType(tuple(source.shape[axis] for axis in order), source.element)
    return _unless(op.result.type is expected, f"gives {expected}")


def slice_(op: Operation) -> str | None:
    shape, starts, steps = op.operands[0].type.shape, op.attrs["starts"], op.attrs["steps"]
    if not _same_rank_tiles(op) or not len(shape) == len(starts) == len(steps):
        return "keeps the rank and the element type, and needs a start and a step for each axis"
    axes = zip(shape, starts, steps, op.result.type.shape, strict=True)
    inside = all(step and 0 <= start < size and 0 <= start + (n - 1) * step < size for size, start, step, n in axes)
    return _unless(inside, "reaches outside its operand")


def concat(op: Operation) -> str | None:
    first, second = _types(op.operands)
    axis = op.attrs["axis"]
    if not _has_axis(op, first) or len(second.shape) != len(first.shape):
        return "needs two tiles of one rank, and an axis of theirs"

    def resized(size: int) -> Type:
        return TileType((*first.shape[:axis], size, *first.shape[axis + 1 :]), first.element)

    fits = second is resized(second.shape[axis]) and op.result.type is resized(first.shape[axis] + second.shape[axis])
    return _unless(fits, "needs tiles that differ only along its axis")


def gather(op: Operation) -> str | None:
    source, indices = _types(op.operands)
    if not _has_axis(op, source) or len(indices.shape) != len(source.shape) or not indices.is_integer:
        return "needs a tile, one of its axes, and integer indices of its rank"
    others_match = all(
        a == b or k == op.attrs["axis"] for k, (a, b) in enumerate(zip(source.shape, indices.shape, strict=True))
    )
    return _unless(others_match and op.result.type is indices.with_element(source.element), "has mismatched shapes")


def histogram(op: Operation) -> str | None:
    values, mask = _types(op.operands)
    fits = isinstance(values, TileType) and len(values.shape) == 1 and values.is_integer
    return arange(op) or _unless(fits and mask is values.with_element(I1), "needs integers of rank one and a mask")


def _combines(op: Operation) -> str | None:
    types, combine = _types(op.operands), op.attrs["combine"]
    if not types or not _has_axis(op, types[0]) or any(type.shape != types[0].shape for type in types):
        return "needs tiles of one shape, and an axis of theirs"
    elements = [type.element for type in types]
    fits = isinstance(combine, Function) and _types(combine.parameters) == elements * 2
    return _unless(fits and combine.result_types == elements, "has a combining function of the wrong type")


def reduce(op: Operation) -> str | None:
    if complaint := _combines(op):
        return complaint
    shape, axis = op.operands[0].type.shape, op.attrs["axis"]
    expected = [tile_of(shape[:axis] + shape[axis + 1 :], type.element) for type in _types(op.operands)]
    return _unless(_types(op.results) == expected, f"gives {expected}")


def scan(op: Operation) -> str | None:
    return _combines(op) or _unless(_types(op.results) == _types(op.operands), "gives its operands' types")


def dot(op: Operation) -> str | None:
    a, b, c = _types(op.operands)
    if not len(a.shape) == len(b.shape) == len(c.shape) in (2, 3) or op.result.type is not c:
        return "needs tiles of rank two or three, and gives its accumulator's type"
    if a.shape[:-1] != c.shape[:-1] or b.shape != (*c.shape[:-2], a.shape[-1], c.shape[-1]):
        return "has mismatched shapes"
    one_family = a.element is b.element or (a.bits == b.bits == 8 and a.is_float == b.is_float)
    return _unless(one_family and a.is_float == c.is_float and c.bits >= max(a.bits, 16), "has mismatched elements")


def _access(pointer: Type, value: Type, mask: Type) -> str | None:
    if not pointer.is_pointer or value.element is not pointer.pointee or value.element is I1:
        return "needs pointers to its values' type, which cannot be i1"
    consecutive = isinstance(value, VectorType) and not pointer.shape
    if not consecutive and pointer is not value.with_element(pointer.element):
        return "needs pointers and values of one shape"
    return _unless(mask is value.with_element(I1) or (consecutive and mask is I1), "needs a mask of its values' shape")


def load(op: Operation) -> str | None:
    pointer, mask, other = _types(op.operands)
    return _access(pointer, other, mask) or _unless(op.result.type is other, "gives the type of its `other`")


def store(op: Operation) -> str | None:
    return _access(*_types(op.operands))


def atomic(op: Operation) -> str | None:
    pointer, value, mask = _types(op.operands)
    allowed = ATOMIC_OPS if value.is_integer else ("add", "min", "max", "xchg")
    fits = op.attrs["op"] in allowed and op.result.type is value
    return _access(pointer, value, mask) or _unless(fits, f"does one of {allowed} and gives its value's type")


def cas(op: Operation) -> str | None:
    pointer, expected, value, mask = _types(op.operands)
    return _access(pointer, value, mask) or _unless(expected is value is op.result.type, "needs values of one type")


def grid_query(op: Operation) -> str | None:
    return _unless(op.attrs["axis"] in (0, 1, 2) and op.result.type is I32, "takes axis 0, 1 or 2 and gives i32")


def assertion(op: Operation) -> str | None:
    return _unless(op.operands[0].type.element is I1, "needs booleans")


def _names_lane(vector: Type, lane: Type) -> bool:
    return isinstance(vector, VectorType) and lane.is_integer and not lane.shape


def extract(op: Operation) -> str | None:
    vector, lane = _types(op.operands)
    return _unless(_names_lane(vector, lane) and op.result.type is vector.element, "needs a vector and a lane")


def insert(op: Operation) -> str | None:
    vector, scalar, lane = _types(op.operands)
    fits = _names_lane(vector, lane) and scalar is vector.element and op.result.type is vector
    return _unless(fits, "needs a vector, an element and a lane")


def shuffle(op: Operation) -> str | None:
    first, second = _types(op.operands)
    lanes = op.attrs["lanes"]
    fits = isinstance(first, VectorType) and first is second and all(0 <= lane < 2 * first.size for lane in lanes)
    fits = fits and len(lanes) > 1 and op.result.type is vector_of(len(lanes), first.element)
    return _unless(fits, "needs two vectors of one type, and two or more lanes of theirs")


def gives_pointer(op: Operation) -> str | None:
    return _unless(op.result.type.is_pointer and not op.result.type.shape, "gives one pointer")


def call(op: Operation) -> str | None:
    callee = op.attrs["callee"]
    fits = isinstance(callee, Function) and _types(callee.parameters) == _types(op.operands)
    return _unless(fits and callee.result_types == _types(op.results), "doesn't match its callee's types")


def jump(op: Operation) -> str | None:
    return _unless(_types(op.operands) == _types(op.successors[0].arguments), "doesn't match its target's arguments")


def _passes_nothing(op: Operation) -> str | None:
    return _unless(not any(block.arguments for block in op.successors), "cannot lead to a block with arguments")


def branch(op: Operation) -> str | None:
    return _passes_nothing(op) or _unless(op.operands[0].type is I1, "needs one boolean")


def switch(op: Operation) -> str | None:
    selector, cases = op.operands[0].type, op.attrs["cases"]
    fits = selector.is_integer and not selector.shape and len(set(cases)) == len(cases) == len(op.successors) - 1
    fits = fits and all(wrap_integer(case, selector) == case for case in cases)
    return _passes_nothing(op) or _unless(fits, "needs one integer, distinct cases of its type, and a default")


def loop(op: Operation) -> str | None:
    counter, count = _types(op.operands)
    fits = counter is count and counter.kind == "unsigned" and not counter.shape
    return _passes_nothing(op) or _unless(fits, "needs two unsigned scalars of one type")


def return_(op: Operation) -> str | None:
    expected = op.block.function.result_types if op.block else []
    return _unless(_types(op.operands) == expected, f"must give {expected}")
