"""Each rule of `simplify`, and what must be left alone."""

import pytest
from irtext import check_pass, check_unchanged

from tilewright.passes.dead_code import dead_code
from tilewright.passes.simplify import simplify

KERNEL = """
func @f(%out: ptr<{element}>, %ints: ptr<i32>, %floats: ptr<f32>, %i: i32, %j: i32, %u: u32, %x: f32, %h: f16, %c: i1) {{
  %lanes = arange : i32[4]
  %ints.0 = splat %ints : ptr<i32>[4]
  %p = addptr %ints.0, %lanes : ptr<i32>[4]
  %t = load %p, i1[4] 1, i32[4] 0 : i32[4]
  %m = gt %t, i32[4] 2 : i1[4]
  {body}
  %kept = cast {result} : {kept}
  %flat = reshape %kept : {element}[{size}]
  %places = arange : i32[{size}]
  %out.0 = splat %out : ptr<{element}>[{size}]
  %targets = addptr %out.0, %places : ptr<{element}>[{size}]
  store %targets, %flat, i1[{size}] 1
  return
}}
func @sum(%a: i32, %b: i32) -> (i32) {{
  %sum = add %a, %b : i32
  return %sum
}}
"""


def kernel(lines):
    """Lines with `; ` between them. The last is the value to store and its type, or defines it as %r."""
    *body, last = lines.split("; ")
    result, type = last.split(" : ")
    if " = " in last:
        body, result = [*body, last], "%r"
    shape = type[type.find("[") :] if "[" in type else ""
    size = eval(shape.strip("[]").replace(",", "*") or "1")
    return KERNEL.format(body="\n".join(body), result=result, kept="f64" + shape, element="f64", size=size)


def check_rule(before, after):
    check_pass([simplify, dead_code], kernel(before), kernel(after), tidy=[dead_code])
