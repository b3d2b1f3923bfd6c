"""Suggestions in the error for an unknown name."""

import pytest

from wilks.errors import make_unknown_name_error

CHOICES = [
    "mean",
    "floor",
    "geometric",
    "weibull",
    "weibull3",
    "normal",
    "negative_binomial",
    "binomial",
    "sin",
    "minimum",
    "log",
    "qq",
    "mu",
    "x",
]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Weibull", "weibull"),
        ("weibul", "weibull"),
        ("wiebul", "weibull"),
        ("maen", "mean"),
        ("nornal", "normal"),
        ("Negative Binomial", "negative_binomial"),
        ("neg_binomial", "negative_binomial"),
        ("norm", "normal"),
        ("min", "minimum"),
        ("q-q", "qq"),
        ("um", "mu"),
        ("X", "x"),
        ("xx", "x"),
    ],
)
def test_plausible_match_is_suggested(name, expected):
    assert f"Did you mean {expected!r}?" in str(make_unknown_name_error("name", name, CHOICES))


@pytest.mark.parametrize("name", ["median", "factor", "gompertz", "y", "logsumexp", "lognormal", "", "?", None])
def test_unrelated_name_gets_no_suggestion(name):
    assert "Did you mean" not in str(make_unknown_name_error("name", name, CHOICES))


def test_choices_that_differ_only_in_case_are_all_listed():
    assert "x, X." in str(make_unknown_name_error("column", "time", ["x", "X"]))
