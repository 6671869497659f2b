"""The text form: it round-trips, and any text at all gives a module or an error with a place."""

import os
import random
import re
from pathlib import Path

import pytest
from random_ir import random_kernel
from random_lanes import random_lane_kernel

from tilewright.compiler.pipeline import optimize
from tilewright.ir.parser import parse_module
from tilewright.ir.printer import print_module
from tilewright.ir.tokens import ParseError
from tilewright.options import Options
from tilewright.passes.runner import Runner

EVERYTHING = """\
func @"a kernel"(%p: ptr<f16> {disjoint = true, divisibility = 16}, %s: ptr<u8, shared>, %n: u32) attrs {warps = 4} {
  %r = arange : i32[3] loc("dir/a \\"b\\".py":3:4 in "g" from "k.py":9:0)
  %t = cast %r {rounding = "rtz"} : f32[3]
  %m, %i = reduce %t, %r {axis = 0, combine = @first} : f32, i32
  %v = insert <2 x f32> (-0.0, nan), %m, i32 1 : <2 x f32>
  %w = shuffle %v, <2 x f32> undef {lanes = (1, 0)} : <2 x f32>
  %square = broadcast f32[1, 2] 1.5 : f32[2, 2]
  %turned = permute %square {order = (1, 0)} : f32[2, 2]
  %part = slice %turned {starts = (0, 1), steps = (1, 1)} : f32[2, 1]
  %e = math %part {fn = "exp"} : f32[2, 1]
  %token = extern {name = "x"} : !token
  print %w, f64 1e-300, f32 -inf hidden(%token) {prefix = "caf\\u00e9\\n"}
  jump ^head(u32 0)
^head(%k: u32):
  loop %k, %n, ^body, ^done {num_stages = 3}
^body:
  %old = atomic %p, f16 1.0, i1 1 {op = "add", scope = "gpu", sem = "relaxed"} : f16
  %next = add %k, u32 1 : u32
  switch %i, ^latch, ^done, ^latch {cases = (-1, 7)}
^latch:
  jump ^head(%next)
^done:
  return
}

func @first(%0: f32, %1: i32, %2: f32, %3: i32) -> (f32, i32) {
  return %0, %1
}
"""


def test_every_construct_round_trips():
    assert print_module(parse_module(EVERYTHING), locations=True) == EVERYTHING


@pytest.mark.parametrize("make", [random_kernel, random_lane_kernel])
def test_random_modules_round_trip(make):
    for seed in range(3):
        text = print_module(make(seed))
        assert print_module(parse_module(text)) == text


def test_the_example_in_the_docs_round_trips():
    text = (Path(__file__).parents[2] / "docs" / "ir.md").read_text().split("```\n")[1]
    assert print_module(parse_module(text)) == text


def test_comments_blank_lines_and_crlf():
    text = "// a kernel\r\n\r\nfunc @f() { // here\r\n\treturn\r\n}"
    assert print_module(parse_module(text)) == "func @f() {\n  return\n}\n"


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("  %a = frob %x : f32", 8, "there is no operation frob"),
        ("  %a = neg %y : f32", 12, "%y is not defined"),
        ("  %x = neg %x : f32", 3, "%x is defined twice"),
        ("  %a = neg %x : f33", 17, "expected a type, found `f33`"),
        ("  %a = neg %x", 8, "names 1 results, and gives 0 types"),
        ("  %a = neg i32 1.5 : i32", 16, "i32 needs an integer"),
        ("  %a = arange : i32[0]", 21, "expected an integer of 1 or more"),
        ("  %a = add %x, i32 1 : f32", 8, "add needs operands of its result's type"),
        ("  jump ^nowhere", 8, "^nowhere is not defined"),
        ('  print {prefix = "\\q"}', 19, "bad escape"),
    ],
)
def test_errors_give_line_and_column(line, column, message):
    with pytest.raises(ParseError, match=re.escape(f"k.ir:2:{column}: ") + ".*" + re.escape(message)) as caught:
        parse_module(f"func @f(%x: f32) {{\n{line}\n  return\n}}", "k.ir")
    assert str(caught.value).endswith(f"{line}\n{' ' * (column - 1)}^")


@pytest.mark.parametrize(
    "text", ["", "func @f() attrs {a = " + "(" * 100_000, "func @f(%x: " + "ptr<" * 100_000], ids=len
)
def test_empty_and_endless_text(text):
    with pytest.raises(ParseError):
        parse_module(text)


def mutated(generator, tokens):
    tokens = list(tokens)
    extras = [
        "0",
        "-1",
        "99999999999999999999",
        "1e999",
        "undef",
        "none",
        "true",
        '"',
        '""',
        "()",
        "{}",
        "#",
        "\0",
        "é",
    ]
    for _ in range(generator.choice((1, 1, 1, 2, 5))):
        place = generator.randrange(len(tokens))
        alike = [token for token in tokens if token[0].isdigit() == tokens[place][0].isdigit() and token.strip()]
        sigil = [token for token in tokens if token[0] == tokens[place][0]]
        replacement = [generator.choice(generator.choice((alike, sigil, extras)))]
        tokens[place : place + generator.choice((0, 1, 1, 1, 3))] = replacement * generator.choice((0, 1, 1, 1))
    return "".join(tokens)


def test_damaged_text_is_refused_or_else_is_good_for_the_passes():
    """Set TILEWRIGHT_FUZZ_COUNT for a longer run."""
    generator, accepted = random.Random(0), 0
    tokens = re.findall(r'"(?:[^"\\]|\\.)*"|[%^@]?[-\w.]+ *|. *|\n', EVERYTHING)
    for _ in range(int(os.environ.get("TILEWRIGHT_FUZZ_COUNT", 1500))):
        text = mutated(generator, tokens)
        try:
            module = parse_module(text)
        except ParseError as error:
            assert 1 <= error.line <= text.count("\n") + 1 and error.column >= 1
            continue
        accepted += 1
        printed = print_module(module, locations=True)
        assert print_module(parse_module(printed), locations=True) == printed, text
        optimize(module, Runner(Options()))
    assert accepted > 50
