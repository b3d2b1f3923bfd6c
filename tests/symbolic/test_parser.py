"""The parser evaluates arithmetic as Python does, and rejects everything else without executing it."""

import ast
import math
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wilks
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr
from wilks.symbolic.parse import parse_expression

VALUES = {"x": 0.7, "a": 1.9, "lambda": -0.4}
DETERMINISTIC = settings(max_examples=150, deadline=None, derandomize=True, database=None)
OPERATIONS = [
    ("({} + {})", lambda a, b: a + b),
    ("({} - {})", lambda a, b: a - b),
    ("({}) * ({})", lambda a, b: a * b),
    ("({}) / (1 + ({})**2)", lambda a, b: a / (1 + b**2)),
    ("sin({}) * -tanh({})", lambda a, b: math.sin(a) * -math.tanh(b)),
    ("(1 + abs({}))**cos({})", lambda a, b: (1 + abs(a)) ** math.cos(b)),
    ("log1p(exp(sin({})) + ({})**2)", lambda a, b: math.log1p(math.exp(math.sin(a)) + b**2)),
    ("maximum({}, {})", max),
]
FORMULAS = st.recursive(
    st.sampled_from(list(VALUES.items())) | st.integers(0, 40).map(lambda k: (repr(k / 8), k / 8)),
    lambda inner: st.builds(
        lambda operation, a, b: (operation[0].format(a[0], b[0]), operation[1](a[1], b[1])),
        st.sampled_from(OPERATIONS),
        inner,
        inner,
    ),
    max_leaves=8,
)
TOKENS = "x a lambda 1 0 9 1e308 .5 + - * ** / ( ) , . [ ] : ` ' < == if else log exp where polygamma __class__ @ ; 1j"


@DETERMINISTIC
@given(FORMULAS)
def test_values_match_python(formula):
    text, value = formula
    assert evaluate_expression(parse_expression(text, VALUES), VALUES) == pytest.approx(value, rel=1e-9, abs=1e-9)


@DETERMINISTIC
@given(
    st.lists(st.integers(0, 0x10FFFF).map(chr), max_size=40).map("".join)
    | st.lists(st.sampled_from(TOKENS.split()), max_size=12).map(" ".join)
)
def test_arbitrary_text_parses_or_raises_data_error(text):
    try:
        expr = parse_expression(text, VALUES)
    except wilks.DataError:
        return
    assert isinstance(expr, Expr)
    assert expr.free_names <= VALUES.keys()


@pytest.mark.parametrize(
    "template",
    [
        "open({!r}, 'w')",
        "__import__('pathlib').Path({!r}).touch()",
        "(lambda: open({!r}, 'w'))()",
        "[open({!r}, 'w') for _ in (1,)]",
        "x.__class__",
        "x[0]",
        "log(x, base=2)",
        "(a := 2)",
        "x if a else a",
    ],
)
def test_code_is_rejected_without_execution(template, tmp_path):
    with pytest.raises(wilks.DataError):
        wilks.Family(template.format(str(tmp_path / "made")), {"a": (0, 1)})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "x+" * 5000 + "x",
        "(" * 101 + "x" + ")" * 101,
        "-" * 5000 + "x",
        "exp(" * 150 + "x" + ")" * 150,
        "9**9**9",
        "9" * 9000,
    ],
    ids=["long", "brackets", "signs", "calls", "tower", "digits"],
)
def test_input_over_a_limit_is_rejected_quickly(text):
    start = time.process_time()
    with pytest.raises(wilks.DataError):
        parse_expression(text, VALUES)
    assert time.process_time() - start < 1


@pytest.mark.parametrize("text", ["1if x else 2", "1.5or x", "0x1for x", r"log('\d')"])
def test_rejected_text_emits_no_warning(text, recwarn):
    with pytest.raises(wilks.DataError, match="only numbers"):
        parse_expression(text, VALUES)
    assert not recwarn.list


@pytest.mark.parametrize("text", ["1e-3", "1_000.5E+2", ".5", "2.", "0x1f", "1.e1"])
def test_number_literals(text):
    assert parse_expression(text, VALUES).value == ast.literal_eval(text)


def test_unknown_function_error_lists_only_documented_functions():
    with pytest.raises(wilks.DataError, match="lgamma") as error:
        parse_expression("bessel(x)", VALUES)
    assert not re.search("remainder|logmxp1|mills|stirling|shaped_log|von_mises", str(error.value))
