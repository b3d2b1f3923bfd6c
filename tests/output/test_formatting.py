"""Numbers and result records as text."""

import numpy as np
import pytest

import wilks
from wilks.output.formatting import format_estimate_with_limits, format_loglik, format_number, format_pvalue


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (2.10206, 0.3286, "2.102"),
        (29655.2, 12000.0, "29655"),
        (1.003, 0.5, "1.003"),
        (9.99996, 1.0, "10.00"),
        (1e9 + 0.12345, 0.0123, "1000000000.123"),
        (1.23456e-9, 2.2e-11, "1.235e-09"),
        (6.02214e23, 3e20, "6.0221e+23"),
        (0.0004, 0.5, "0.0004000"),
        (-0.0, 0.5, "0"),
        (1234.5678, np.nan, "1235"),
        (-np.inf, np.nan, "-inf"),
        (np.nan, 1.0, "-"),
    ],
)
def test_format_number(value, error, expected):
    assert format_number(value, error) == expected


def test_estimates_and_limits_keep_four_digits_at_any_scale():
    rng = np.random.default_rng(0)
    for lower, value, upper in np.sort(rng.choice([-1, 1], (500, 3)) * 10 ** rng.uniform(-5, 5, (500, 3))):
        scale = 10 ** rng.uniform(-100, 100)
        numbers = scale * np.array([value, abs(value) * 10 ** rng.uniform(-3, 3), lower, upper])
        assert list(map(float, format_estimate_with_limits(*numbers))) == pytest.approx(numbers, rel=5e-4, abs=0)


def test_extreme_limits_never_print_as_zero():
    assert format_estimate_with_limits(5.0, 3e30, 1.234e-200, 8.76543e250) == [
        "5.000",
        "3.000e+30",
        "1.234e-200",
        "8.765e+250",
    ]
    assert format_estimate_with_limits(2.5, 1e20, -1e21, 1e21)[0] == "2.500"


def test_narrow_interval_adds_digits():
    assert format_estimate_with_limits(0.999987, np.nan, 0.99991, 0.9999992)[2:] == ["0.999910", "0.9999992"]


def test_pvalue_and_loglik():
    assert list(map(format_pvalue, [0.04996, 1e-9, np.nan])) == ["0.04996", "<0.0001", "-"]
    assert list(map(format_loglik, [-123456.789, -1e-9, -np.inf])) == ["-123456.79", "0.00", "-inf"]


def test_scalar_records_print_on_one_line():
    interval = wilks.Interval("scale", np.float64(29655.2), 1.003, np.inf, 0.9, np.str_("rstar"))
    assert repr(interval) == str(interval) == "scale: 29655, 90% interval [1.003, inf] (rstar)"
    test = wilks.HypothesisTest("shape", 1.0, 2.0, 0.02275, "wald", "greater")
    assert str(test) == "shape = 1 against shape > 1: statistic 2.000, p-value 0.02275 (wald)"
    assert str(wilks.Estimate("a\nb", 1 / 3, 0.25)) == r"a\nb: 0.3333, std. error 0.2500"


def test_array_records_print_abridged_rows():
    values = np.r_[np.nan, np.arange(1.0, 1000)]
    lines = str(wilks.Interval("mu", values, values - 1, values + 1, 0.95, "exact")).splitlines()
    assert lines[:3] == ["mu:", "  [0] -, no interval", "  [1] 1.000, 95% interval [0, 2.000] (exact)"]
    assert (len(lines), lines[-1]) == (12, "  [999] 999.0, 95% interval [998.0, 1000.0] (exact)")
