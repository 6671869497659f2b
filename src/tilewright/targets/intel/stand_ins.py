"""Stand-ins for DPAS and the 2-D block instructions, so that a kernel that has them can run on an OpenCL CPU device.

They are written from the Khronos specifications, and share nothing with the lowering that they check. Layouts are
those of SPV_INTEL_subgroup_matrix_multiply_accumulate and SPV_INTEL_2d_block_io; shapes and restrictions are those of
cl_intel_subgroup_matrix_multiply_accumulate, its tf32 extension, and cl_intel_subgroup_2d_block_io.

Whatever those leave undefined fails visibly. A shape or type that they do not list is an error when the module is
rewritten. A restriction that is broken at run time sets a flag, which lasts as long as the module is loaded. From then
on, loads and products give all ones, which is NaN in every float format, and stores do nothing. The flag is how a bad
prefetch, or a bad load whose result is dropped, comes to light.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from tilewright.errors import InternalError

_NAME = r'@"?_Z\d+__spirv_Subgroup(MatrixMultiplyAccumulate|2DBlock[A-Za-z]+?)INTEL\w*"?'
_DECLARATION = re.compile(rf"^ *declare ([^@\n]*)({_NAME})\((.*)$", re.MULTILINE)
_CALL = re.compile(rf"^( *(?:%[^ =]+ *= *)?(?:tail )?call [^@\n]*)({_NAME})\((.*)$", re.MULTILINE)
_TYPE = re.compile(r"<\d+ x \w+>|\bptr addrspace\(\d+\)|\b(?:ptr|i\d+|half|float|double|void)\b")
_CONSTANT = r"i32 (?:noundef )?(\d+)"

_BLOCK_LANES = 16
_LONGEST_VECTOR = 16
_ANY_HEIGHT = (1, 2, 4, 8, 16, 32)
_LOADS = [  # element bytes, width, heights, counts
    (1, 32, _ANY_HEIGHT, (1, 2)),
    (1, 16, (8, 16, 32), (4,)),
    (2, 16, _ANY_HEIGHT, (1, 2)),
    (4, 8, _ANY_HEIGHT, (1, 2)),
    (4, 16, _ANY_HEIGHT, (1,)),
]
_SHAPES: dict[str, list[tuple[int, int, tuple[int, ...], tuple[int, ...]]]] = {
    "Load": [*_LOADS],
    "LoadTransform": [(1, 16, (32,), (1, 2, 4)), (2, 16, (16, 32), (1, 2))],
    # A height of 32 is listed too, with rows 2l and 2l + 1 for lane l. But Intel's compiler gives it rows l and l + 16.
    "LoadTranspose": [(4, 8, (16,), (1,))],
    "Store": [(size, width, (1, 2, 4, 8), (1,)) for size, width in [(1, 16), (1, 32), (2, 16), (4, 16)]],
    "Prefetch": [*_LOADS, (1, 16, (32,), (1, 2))],
}
_SHAPE = ["i32 %size", "i32 %columns", "i32 %rows", "i32 %blocks"]
_REGION = ["ptr addrspace(1) %base", "i32 %width", "i32 %height", "i32 %pitch", "<2 x i32> %coordinate"]


class _Inputs(NamedTuple):
    """The kind of a product's A and B. Each of the two texts makes `%NAME` from the low bits of `%NAME.bits`."""

    bits: int
    decode_a: str
    decode_b: str


_FP16 = """%NAME.low = trunc i32 %NAME.bits to i16
  %NAME.half = bitcast i16 %NAME.low to half
  %NAME = fpext half %NAME.half to float"""
_BF16 = "%NAME.high = shl i32 %NAME.bits, 16\n  %NAME = bitcast i32 %NAME.high to float"
_TF32 = "%NAME.high = and i32 %NAME.bits, -8192\n  %NAME = bitcast i32 %NAME.high to float"
_UINT8 = "%NAME = and i32 %NAME.bits, 255"
_INT8 = "%NAME.high = shl i32 %NAME.bits, 24\n  %NAME = ashr i32 %NAME.high, 24"
_INPUTS = {  # by the instruction's Matrix Multiply Accumulate Operands
    0x30: _Inputs(8, _UINT8, _UINT8),
    0x31: _Inputs(8, _INT8, _UINT8),
    0x32: _Inputs(8, _UINT8, _INT8),
    0x33: _Inputs(8, _INT8, _INT8),
    0x300: _Inputs(32, _TF32, _TF32),
    0xC00: _Inputs(16, _FP16, _FP16),
    0x3000: _Inputs(16, _BF16, _BF16),
}

_LANE = "@_Z22get_sub_group_local_idv"
_BROADCAST = "@_Z19sub_group_broadcastjj"
_BALLOT = "@_Z16sub_group_balloti"
_BUILTINS = {
    _LANE: "i32 {}()",
    _BROADCAST: "i32 {}(i32, i32) convergent",
    _BALLOT: "<4 x i32> {}(i32) convergent",
}


def define_stand_ins(text: str, sub_group: int) -> str:
    """The LLVM module, with each of these instructions replaced by a call of a function for its shape."""
    signatures = {
        name: _TYPE.findall(f"{result} {parameters}") for result, name, _, parameters in _DECLARATION.findall(text)
    }
    functions: dict[str, str] = {}

    def redirect(call: re.Match[str]) -> str:
        start, name, instruction, operands = call.groups()
        if instruction.startswith("2DBlock"):
            name, body = _block_io(instruction.removeprefix("2DBlock"), signatures[name], operands, sub_group)
        else:
            name, body = _product(signatures[name], operands, sub_group)
        functions[name] = body
        return f"{start}{name}({operands}"

    text = _CALL.sub(redirect, _DECLARATION.sub("", text))
    if not functions:
        return text
    missing = [name for name in _BUILTINS if not re.search(rf'^ *declare [^@\n]*@"?{name[1:]}"?\(', text, re.MULTILINE)]
    declarations = [f"declare spir_func {_BUILTINS[name].format(name)}" for name in missing]
    return "\n".join([text, *declarations, _checks(sub_group), *functions.values()])


def _checks(sub_group: int) -> str:
    """`sound` says whether a whole sub-group is here with `%holds` true, and nothing has gone wrong before.

    `allowed` adds the restrictions on a 2-D region. The pitch's upper limit is not in the specification: it is the size
    of the hardware's field, by Intel's Triton.
    """
    operands = ["base.low", "base.high", "width", "height", "pitch", "x", "y"]
    differences = "\n  ".join(
        f"""%{name}.first = call spir_func i32 {_BROADCAST}(i32 %{name}, i32 0)
  %{name}.differs = xor i32 %{name}, %{name}.first
  %faults.{index + 1} = or i32 %faults.{index}, %{name}.differs"""
        for index, name in enumerate(operands)
    )
    return f"""
@stand_in.failed = internal addrspace(1) global i32 0

define internal spir_func i1 @stand_in.sound(i1 %holds) convergent {{
  %vote = zext i1 %holds to i32
  %votes = call spir_func <4 x i32> {_BALLOT}(i32 %vote)
  %lanes = extractelement <4 x i32> %votes, i32 0
  %all = icmp eq i32 %lanes, {2**sub_group - 1}
  br i1 %all, label %look, label %fail
look:
  %failed = load volatile i32, ptr addrspace(1) @stand_in.failed
  %sound = icmp eq i32 %failed, 0
  ret i1 %sound
fail:
  store volatile i32 1, ptr addrspace(1) @stand_in.failed
  ret i1 false
}}

define internal spir_func i1 @stand_in.allowed(i32 %size, {", ".join(_REGION)}) convergent noinline {{
  %address = ptrtoint ptr addrspace(1) %base to i64
  %shifted = lshr i64 %address, 32
  %base.low = trunc i64 %address to i32
  %base.high = trunc i64 %shifted to i32
  %x = extractelement <2 x i32> %coordinate, i32 0
  %y = extractelement <2 x i32> %coordinate, i32 1
  %x.bytes = mul i32 %x, %size
  %in.dwords = or i32 %x.bytes, %width
  %past.dword = and i32 %in.dwords, 3
  %past.line = and i32 %base.low, 63
  %past.pitch = and i32 %pitch, 15
  %misaligned = or i32 %past.dword, %past.line
  %faults.0 = or i32 %misaligned, %past.pitch
  {differences}
  %no.faults = icmp eq i32 %faults.{len(operands)}, 0
  %last.row = sub i32 %height, 1
  %height.fits = icmp ult i32 %last.row, {2**24}
  %wide.enough = icmp uge i32 %width, 64
  %width.fits = icmp ule i32 %width, %pitch
  %pitch.fits = icmp ule i32 %pitch, {2**24}
  %holds.1 = and i1 %no.faults, %height.fits
  %holds.2 = and i1 %holds.1, %wide.enough
  %holds.3 = and i1 %holds.2, %width.fits
  %holds = and i1 %holds.3, %pitch.fits
  %sound = call spir_func i1 @stand_in.sound(i1 %holds)
  ret i1 %sound
}}
"""


def _block_io(kind: str, signature: list[str], operands: str, sub_group: int) -> tuple[str, str]:
    """The name and the definition of a load, store or prefetch.

    Only this inlined part sees the lane's array, so the array stays in registers. Were its address passed to a real
    call, each use would be a gather, and the runtime would take three times as long to build a matmul.
    """
    constants = re.match(r", *".join([_CONSTANT] * 4) + ",", operands)
    if not constants:
        raise InternalError(f"the shape of a 2-D block {kind} must be constant: {operands}")
    size, width, height, count = map(int, constants.groups())
    listed = any(row[:2] == (size, width) and height in row[2] and count in row[3] for row in _SHAPES.get(kind, []))
    if not listed or sub_group != _BLOCK_LANES:
        raise InternalError(
            f"there is no 2-D block {kind} of {count} blocks of {height} rows by {width} elements of {size} bytes, "
            f"for a sub-group of {sub_group}"
        )
    after_shape = {"Store": ["ptr %data", *_REGION], "Prefetch": _REGION}.get(kind, [*_REGION, "ptr %data"])
    parameters = ", ".join(_SHAPE + after_shape)
    if signature != ["void", *_TYPE.findall(parameters)]:
        raise InternalError(f"a 2-D block {kind} is declared with the wrong types: {', '.join(signature)}")
    name, region = f"@stand_in.{kind}.{size}.{width}.{height}.{count}", ", ".join(_REGION)
    lines, mover = [f"%sound = call spir_func i1 @stand_in.allowed(i32 {size}, {region})"], ""
    if kind != "Prefetch":
        elements = count * max(width * height // sub_group, 1)
        length = min(elements, _LONGEST_VECTOR)
        part, mover = _vector(length, f"i{8 * size}"), _mover(f"{name}.part", kind, size, width, height, length)
        for first in range(0, elements, length):
            call = f"call spir_func {part} {name}.part(i1 %sound, i32 {first}, {region}, {part}"
            own = f"ptr %own{first}, align {size}"
            lines.append(f"%own{first} = getelementptr i{8 * size}, ptr %data, i32 {first}")
            if kind == "Store":
                lines += [f"%part{first} = load {part}, {own}", f"{call} %part{first})"]
            else:
                lines += [f"%part{first} = {call} zeroinitializer)", f"store {part} %part{first}, {own}"]
    header = f"define internal spir_func void {name}({parameters}) convergent alwaysinline"
    return name, f"{header} {{\n  {_joined(lines)}\n  ret void\n}}\n{mover}"


def _mover(name: str, kind: str, size: int, width: int, height: int, length: int) -> str:
    """A function that loads or stores `length` of a lane's elements, from element `%first`, one at a time."""
    element, per_block = f"i{8 * size}", max(width * height // _BLOCK_LANES, 1)
    part = _vector(length, element)
    parameters = f"i1 %sound, i32 %first, {', '.join(_REGION)}, {part} %given"
    if kind == "Store":
        own = _component(part, "%given", "%place")
        access = f"%moved = {own}\n  store {element} %moved, ptr addrspace(1) %address"
    else:
        access = f"%moved = load {element}, ptr addrspace(1) %address"
    insert = f"insertelement {part} %part, {element} %value, i32 %place" if length > 1 else f"add {part} %value, 0"
    return f"""define internal spir_func {part} {name}({parameters}) convergent noinline {{
entry:
  %lane = call spir_func i32 {_LANE}()
  %x = extractelement <2 x i32> %coordinate, i32 0
  %y = extractelement <2 x i32> %coordinate, i32 1
  %region.columns = udiv i32 %width, {size}
  br label %element
element:
  %place = phi i32 [0, %entry], [%place.next, %next]
  %part = phi {part} [%given, %entry], [%part.next, %next]
  %index = add i32 %first, %place
  %block = udiv i32 %index, {per_block}
  %item = urem i32 %index, {per_block}
  {_place_in_block(kind, width)}
  %block.x = mul i32 %block, {width}
  %across = add i32 %block.x, %column
  %region.x = add i32 %x, %across
  %region.y = add i32 %y, %row
  %in.block = icmp ult i32 %row, {height}
  %defined = and i1 %sound, %in.block
  %x.inside = icmp ult i32 %region.x, %region.columns
  %y.inside = icmp ult i32 %region.y, %height
  %inside = and i1 %x.inside, %y.inside
  %touches = and i1 %defined, %inside
  %filling = select i1 %defined, {element} 0, {element} -1
  br i1 %touches, label %access, label %next
access:
  %wide.y = zext i32 %region.y to i64
  %wide.pitch = zext i32 %pitch to i64
  %row.offset = mul i64 %wide.y, %wide.pitch
  %row.start = getelementptr i8, ptr addrspace(1) %base, i64 %row.offset
  %address = getelementptr {element}, ptr addrspace(1) %row.start, i32 %region.x
  {access}
  br label %next
next:
  %value = phi {element} [%filling, %element], [%moved, %access]
  %part.next = {insert}
  %place.next = add i32 %place, 1
  %more = icmp ult i32 %place.next, {length}
  br i1 %more, label %element, label %done
done:
  ret {part} %part.next
}}
"""


def _place_in_block(kind: str, width: int) -> str:
    """Text that finds the `%row` and `%column`, as they lie in memory, of element `%item` of `%lane`."""
    if kind == "LoadTranspose":
        return "%row = add i32 %lane, 0\n  %column = add i32 %item, 0"
    # Lanes take runs of elements in turn, in row-major order. A transform's block is as wide as the sub-group, so a
    # lane has one column, and packing its rows into dwords from the low bits up leaves their bytes in the same order.
    run = max(width // _BLOCK_LANES, 1)
    return f"""%turn = udiv i32 %item, {run}
  %in.run = urem i32 %item, {run}
  %runs.before = mul i32 %turn, {_BLOCK_LANES}
  %run = add i32 %runs.before, %lane
  %run.start = mul i32 %run, {run}
  %position = add i32 %run.start, %in.run
  %row = udiv i32 %position, {width}
  %column = urem i32 %position, {width}"""


def _vector(length: int, element: str) -> str:
    return f"<{length} x {element}>" if length > 1 else element


def _product_types(flags: int, sub_group: int) -> dict[tuple[str, str, str], tuple[int, str, str]]:
    """For each valid (A, B, C): the number of rows, and the types of a component of A and of C."""
    bits = _INPUTS[flags].bits
    if sub_group not in ((16,) if bits == 32 else (8, 16)):
        return {}
    a, b = ("float", "float") if bits == 32 else (f"i{256 // sub_group}", "i32")
    sums = ["i32"] if bits == 8 else ["float", "half"] if (flags, sub_group) == (0xC00, 16) else ["float"]
    return {
        (_vector(-(-rows // 2) if bits == 32 else rows, a), _vector(8, b), _vector(rows, c)): (rows, a, c)
        for rows in (1, 2, 4, 8)
        for c in sums
    }


def _product(signature: list[str], operands: str, sub_group: int) -> tuple[str, str]:
    """The name and the definition of a DPAS. Each trip of its loop adds one k's products to the lane's column."""
    constants = re.match(rf"{_CONSTANT},.*, *{_CONSTANT}\)", operands)
    if not constants or len(signature) != 6:
        raise InternalError(f"a DPAS must have a constant K, three matrices and constant flags: {operands}")
    depth, flags = map(int, constants.groups())
    result, _, a, b, c, _ = signature
    inputs = _INPUTS.get(flags)
    valid = inputs and depth * inputs.bits == 256 and result == c and _product_types(flags, sub_group).get((a, b, c))
    if not inputs or not valid:
        raise InternalError(
            f"there is no stand-in for a DPAS of {a} by {b} plus {c} into {result}, "
            f"with K = {depth} and flags {flags:#x}, for a sub-group of {sub_group}"
        )
    rows, a_component, c_component = valid
    total, multiply, add, zero = ("i32", "mul", "add", "0") if inputs.bits == 8 else ("float", "fmul", "fadd", "0.0")
    in_dword = 32 // inputs.bits
    in_component = max(depth // sub_group, 1)
    lines = []
    for row in range(rows):
        # A's components are dealt to the lanes in row-major order. Only tf32 has rows shorter than the sub-group.
        component, first_lane = divmod(row * depth // in_component, sub_group)
        lines += [
            f"%a{row}.own = {_component(a, '%a', component)}",
            f"%a{row}.dword = {'zext' if a_component == 'i16' else 'bitcast'} {a_component} %a{row}.own to i32",
            f"%a{row}.lane = add i32 %a.lane, {first_lane}",
            f"%a{row}.packed = call spir_func i32 {_BROADCAST}(i32 %a{row}.dword, i32 %a{row}.lane)",
            f"%a{row}.bits = lshr i32 %a{row}.packed, %a.shift",
            inputs.decode_a.replace("NAME", f"a{row}"),
            f"%product{row} = {multiply} {total} %a{row}, %b.k",
            f"%sum{row}.next = {add} {total} %sum{row}, %product{row}",
        ]
    sums = [f"%sum{row} = phi {total} [{zero}, %entry], [%sum{row}.next, %step]" for row in range(rows)]
    widen, narrow = ("fpext", "fptrunc") if c_component == "half" else ("bitcast", "bitcast")
    poison = {"i32": "-1", "float": "0xFFFFFFFFE0000000", "half": "0xHFFFF"}[c_component]
    ending, built = [], "poison"
    for row in range(rows):
        ending += [
            f"%c{row} = {_component(c, '%c', row)}",
            f"%c{row}.wide = {widen} {c_component} %c{row} to {total}",
            f"%d{row}.wide = {add} {total} %c{row}.wide, %sum{row}.next",
            f"%d{row}.right = {narrow} {total} %d{row}.wide to {c_component}",
            f"%d{row} = select i1 %sound, {c_component} %d{row}.right, {c_component} {poison}",
        ]
        if rows > 1:
            ending.append(f"%result{row} = insertelement {c} {built}, {c_component} %d{row}, i32 {row}")
        built = f"%result{row}" if rows > 1 else "%d0"
    name = f"@stand_in.dpas.{flags:x}.{rows}.{c_component}"
    parameters = f"i32 %depth, {a} %a, {b} %b, {c} %c, i32 %flags"
    body = f"""define internal spir_func {c} {name}({parameters}) convergent noinline {{
entry:
  %sound = call spir_func i1 @stand_in.sound(i1 true)
  %b.dwords = bitcast {b} %b to <8 x i32>
  br label %step
step:
  %k = phi i32 [0, %entry], [%k.next, %step]
  {_joined(sums)}
  %a.lane = udiv i32 %k, {in_component}
  %a.place = urem i32 %k, {in_component}
  %a.shift = mul i32 %a.place, {inputs.bits}
  %b.index = udiv i32 %k, {in_dword}
  %b.place = urem i32 %k, {in_dword}
  %b.shift = mul i32 %b.place, {inputs.bits}
  %b.packed = extractelement <8 x i32> %b.dwords, i32 %b.index
  %b.k.bits = lshr i32 %b.packed, %b.shift
  {inputs.decode_b.replace("NAME", "b.k")}
  {_joined(lines)}
  %k.next = add i32 %k, 1
  %more = icmp ult i32 %k.next, {depth}
  br i1 %more, label %step, label %done
done:
  {_joined(ending)}
  ret {c} {built}
}}
"""
    return name, body


def _component(type: str, value: str, index: int | str) -> str:
    return f"extractelement {type} {value}, i32 {index}" if "<" in type else f"bitcast {type} {value} to {type}"


def _joined(lines: list[str]) -> str:
    return "\n  ".join(lines)
