"""The numerically stable primitives and their derivative rules, compared with mpmath."""

import math
import pickle

import mpmath as mp
import numpy as np
import pytest
from pytest import approx

from wilks.symbolic.calculus import build_derivatives
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.parse import parse_expression


@pytest.fixture(autouse=True)
def _set_precision_and_ignore_float_errors():
    with mp.workdps(60), np.errstate(all="ignore"):
        yield


def assert_derivatives_match(text, compute_reference, point, rel=(1e-12, 1e-8, 1e-6), absolute_tolerance=0.0):
    """Compare the value, gradient and Hessian at `point`, in units of each variable, on scalars and arrays."""
    names, size = list(point), len(point)
    units = [abs(value) or 1.0 for value in point.values()]
    step = mp.mpf(10) ** -18

    def evaluate_perturbed(*steps):
        shifts = [sum(direction for index, direction in steps if index == i) for i in range(size)]
        return compute_reference(
            *(mp.mpf(v) + k * step * u for v, k, u in zip(point.values(), shifts, units, strict=True))
        )

    center, forward, backward = (
        evaluate_perturbed(),
        [evaluate_perturbed((i, 1)) for i in range(size)],
        [evaluate_perturbed((i, -1)) for i in range(size)],
    )
    expected = [(center, 1.0, rel[0])]
    expected += [((forward[i] - backward[i]) / (2 * step), units[i], rel[1]) for i in range(size)]
    second_differences = {(i, i): forward[i] + backward[i] - 2 * center for i in range(size)}
    for i in range(size):
        for j in range(i):
            diagonal = evaluate_perturbed((i, 1), (j, 1)) + evaluate_perturbed((i, -1), (j, -1)) - 2 * center
            second_differences[i, j] = second_differences[j, i] = (
                diagonal - second_differences[i, i] - second_differences[j, j]
            ) / 2
    expected += [
        (-second_differences[i, j] / step**2, units[i] * units[j], rel[2]) for i in range(size) for j in range(size)
    ]
    outputs = build_derivatives(parse_expression(text, names), names)
    for values in (point, {name: np.full(2, value) for name, value in point.items()}):
        for index, (output, (expected_value, unit, tolerance)) in enumerate(zip(outputs, expected, strict=True)):
            assert evaluate_expression(output, values) * unit == approx(
                float(expected_value), rel=tolerance, abs=absolute_tolerance
            ), index


def compute_gamma_log_tail(a, x):
    """Return the logarithm of the smaller tail, by its series or Legendre's continued fraction."""
    log_prefactor = a * mp.log(x) - x - mp.loggamma(a)
    if x < a or x < 3:
        lower = log_prefactor + mp.log(mp.hyp1f1(1, a + 1, x, maxterms=10**6) / a)
        return lower if x < a else mp.log(-mp.expm1(lower))
    fraction = 0
    for k in range(1500, 0, -1):
        fraction = k * (k - a) / (x + 2 * k + 1 - a - fraction)
    return log_prefactor - mp.log(x + 1 - a - fraction)


def compute_beta_log_cdf(a, b, x):
    log_prefactor = a * mp.log(x) + b * mp.log1p(-x) - mp.log(a) - mp.log(mp.beta(a, b))
    return log_prefactor + mp.log(mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6))


@pytest.mark.parametrize(
    ("a", "ratio"),
    [(1e-6, 1e3), (1e-6, 0.5), (0.01, 1e-20), (0.7, 0.9), (2.5, 3), (2.5, 1e-200), (2.5, 400), (2.5, 4000), (30, 1e-12),
     (900, 5), (2e4, 0.99), (2e4, 0.96), (1e6, 0.994), (1e6, 1.006), (1e6, 0.5)],
)  # fmt: skip
def test_incomplete_gamma(a, ratio):
    name = "log_gammainc" if ratio < 1 else "log_gammaincc"
    if ratio < 1e-100:
        actual = evaluate_expression(parse_expression(f"{name}(a, x)", ["a", "x"]), {"a": a, "x": a * ratio})
        assert actual == approx(float(compute_gamma_log_tail(mp.mpf(a), mp.mpf(a * ratio))), rel=1e-13)
    else:
        point = {"a": a, "r": ratio}
        assert_derivatives_match(
            f"{name}(a, a * r)",
            lambda a, r: compute_gamma_log_tail(a, a * r),
            point,
            # At ratio 4000 the second derivative in r is a difference of terms near 1e8, each good to 12 digits.
            (1e-11, 1e-7, 1e-4 if ratio == 4000 else 1e-5),
            absolute_tolerance=1e-10,
        )


@pytest.mark.parametrize("z", [-30, -6, -1, 0.5, 6, 30])
def test_incomplete_gamma_with_very_large_shape(z):
    a, names = 1e13, ["a", "r"]
    ratio = 1 + z / math.sqrt(a)

    def compute_reference(a):
        root = mp.sqrt(2 * a * (mp.mpf(ratio) - 1 - mp.log(ratio))) * np.sign(z)
        # Barndorff-Nielsen's formula, whose relative error is of the order of 1 / a here.
        return mp.log(mp.ncdf(-np.sign(z) * (root + mp.log(mp.sqrt(a) * (mp.mpf(ratio) - 1) / root) / root)))

    text = "log_gammainc(a, a * r)" if z < 0 else "log_gammaincc(a, a * r)"
    value, derivative, _ = (
        evaluate_expression(e, {"a": a, "r": ratio}) for e in build_derivatives(parse_expression(text, names), ["a"])
    )
    assert value == approx(float(compute_reference(mp.mpf(a))), rel=1e-8)
    assert derivative == approx(float(mp.diff(compute_reference, a)), rel=1e-5, abs=0)


@pytest.mark.parametrize(
    ("a", "b", "x"),
    [(2, 3, 0.3), (2, 3, 0.99), (1e-4, 2e-4, 0.2), (0.5, 800, 1e-4), (40, 7, 1e-9), (3000, 2000, 0.2), (3e3, 0.5, 0.7)],
)
def test_incomplete_beta(a, b, x):
    point = {"a": a, "b": b, "x": x}
    # A mixed derivative is a difference in a shape, good to 1e-10 of the value, times a derivative of the value's size.
    absolute_tolerance = 1e-9 + 2e-10 * float(compute_beta_log_cdf(mp.mpf(a), mp.mpf(b), mp.mpf(x))) ** 2
    assert_derivatives_match(
        "log_betainc(a, b, x)", compute_beta_log_cdf, point, (1e-11, 1e-7, 1e-4), absolute_tolerance
    )
    mirrored = evaluate_expression(parse_expression("log_betaincc(b, a, 1 - x)", list(point)), point)
    assert mirrored == approx(float(compute_beta_log_cdf(mp.mpf(a), mp.mpf(b), mp.mpf(x))), rel=1e-11)


@pytest.mark.parametrize(
    ("a", "b", "ratio"),
    [(1e-7, 5, 2), (1e-5, 3e-6, 0.1), (0.01, 40, 1e-30), (1e-5, 9, 1e-150), (1e6, 14, 0.7), (80, 60, 0.95), (3, 1, 1)],
)
def test_beta_shape_derivatives_at_extreme_shapes(a, b, ratio):
    def compute_reference(a, b):
        x = ratio * a / (ratio * a + b)
        log_tail = compute_beta_log_cdf(a, b, x) if x < 0.5 else compute_beta_log_cdf(b, a, 1 - x)
        return (log_tail - mp.log(-mp.expm1(log_tail))) * (1 if x < 0.5 else -1)

    text = f"beta_log_odds(a, b, {ratio})"
    assert_derivatives_match(text, compute_reference, {"a": a, "b": b}, (1e-10, 1e-9, 1e-8), absolute_tolerance=1e-10)


@pytest.mark.parametrize(
    ("df", "z"), [(4, 0.0), (4, 1e-9), (4, -2), (0.1, -50), (3, 5), (30, -1e12), (1e4, -60), (1e9, -3)]
)
def test_t_tail(df, z):
    def compute_reference(df, z):
        if abs(z) > 10:
            return compute_beta_log_cdf(df / 2, mp.mpf(0.5), df / (df + z * z)) - mp.log(2)
        constant = mp.exp(mp.loggamma((df + 1) / 2) - mp.loggamma(df / 2)) / mp.sqrt(mp.pi * df)
        return mp.log(0.5 + z * constant * mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -z * z / df))

    with mp.workdps(80):
        assert_derivatives_match("log_stdtr(df, z)", compute_reference, {"df": df, "z": z}, absolute_tolerance=2e-9)


def test_t_tail_tends_to_the_normal():
    z = np.array([-200, -40, -3, 0, 2.0])
    actual = evaluate_expression(parse_expression("log_stdtr(df, z)", ["df", "z"]), {"df": 1e25, "z": z})
    assert actual == approx([float(mp.log(mp.ncdf(value))) for value in z], rel=1e-12)


@pytest.mark.parametrize(("a", "q"), [(0.05, 0.3), (3, 1e-9), (3, 0.999), (3e5, 1e-7)])
def test_gamma_quantile(a, q):
    start = float(evaluate_expression(parse_expression("gammaincinv(a, q)", ["a", "q"]), {"a": a, "q": q}))

    def compute_reference(a, q):
        required, x = mp.log(q if start < a else 1 - q), mp.mpf(start)
        for _ in range(4):
            tail = compute_gamma_log_tail(a, x)
            x -= (tail - required) * mp.exp(tail - (a - 1) * mp.log(x) + x + mp.loggamma(a)) * (1 if start < a else -1)
        return x

    assert_derivatives_match("gammaincinv(a, q)", compute_reference, {"a": a, "q": q}, (1e-12, 1e-7, 1e-5))


@pytest.mark.parametrize(("a", "b", "q"), [(60, 900, 1e-12), (3000, 2000, 0.4), (800, 700, 0.5)])
def test_beta_quantile_with_large_shapes(a, b, q):
    point = {"a": a, "b": b, "q": q}
    x = evaluate_expression(parse_expression("betaincinv(a, b, q)", point), point)
    assert float(compute_beta_log_cdf(mp.mpf(a), mp.mpf(b), mp.mpf(x))) == approx(math.log(q), abs=1e-11)


def test_beta_quantile():
    def compute_reference(a, b, q):
        return mp.findroot(lambda x: compute_beta_log_cdf(a, b, x) - mp.log(q), 0.2)

    assert_derivatives_match("betaincinv(a, b, q)", compute_reference, {"a": 2.5, "b": 4.0, "q": 0.15})


@pytest.mark.parametrize("z", [-2000, -40, -1, 0.5, 3, 5])
def test_gumbel_log_survival(z):
    with mp.workdps(150):
        assert_derivatives_match(
            "log1mexp(-exp(z))", lambda z: mp.log(-mp.expm1(-mp.exp(z))), {"z": z}, absolute_tolerance=1e-9 * (z < 0)
        )


def test_tails_that_round_to_one_have_zero_derivatives():
    for text, extreme in (("log1mexp(-exp(z))", 5000.0), ("log1mexp(z)", -5000.0), ("log_ndtr(z)", 100.0)):
        assert [
            evaluate_expression(output, {"z": extreme})
            for output in build_derivatives(parse_expression(text, ["z"]), ["z"])
        ] == [0, 0, 0]


@pytest.mark.parametrize("z", [-1e7, -25, -19, 0.3, 6])
def test_normal_tail(z):
    assert_derivatives_match("log_ndtr(z)", lambda z: mp.log(mp.ncdf(z)), {"z": z}, (1e-13, 1e-12, 1e-11))


@pytest.mark.parametrize("shape", [0.0, 1e-12, -1e-5, 1.9e-3, 2.1e-3, -0.02, 1.5])
@pytest.mark.parametrize("z", [-0.5, 3, 40])
def test_shaped_log(shape, z):
    def compute_reference(shape, z):
        return mp.log1p(shape * z) / shape if shape else z

    with mp.workdps(90):
        assert_derivatives_match("shaped_log(s, z)", compute_reference, {"s": shape, "z": z}, (1e-14, 1e-11, 1e-8))


@pytest.mark.parametrize("x", [0.0, 1e-9, -0.19, 0.21, -30, 12])
def test_exprel(x):
    with mp.workdps(90):
        assert_derivatives_match("exprel(x)", lambda x: mp.expm1(x) / x if x else 1, {"x": x}, (1e-14, 1e-13, 1e-12))


@pytest.mark.parametrize("t", [1e-10, -0.009, 0.011, 0.021, -0.4, 6])
def test_lgamma_second_difference(t):
    def compute_reference(t):
        return (mp.loggamma(1 + 2 * t) - 2 * mp.loggamma(1 + t)) / t**2

    with mp.workdps(110):
        assert_derivatives_match("lgamma_second_difference(t)", compute_reference, {"t": t}, (1e-11, 1e-9, 1e-7))


@pytest.mark.parametrize(
    ("x", "mean", "size"),
    [(0, 3, 2), (7, 3, 0.01), (4, 5, 1e7), (3e8, 2e8, 5), (0, 1e9, 0.1), (200_020_000, 2e8, 1e10), (2, 1e-8, 3)],
)
def test_negative_binomial_log_density(x, mean, size):
    def compute_reference(mean, size):
        choose = mp.loggamma(x + size) - mp.loggamma(size) - mp.loggamma(x + 1)
        return choose - size * mp.log1p(mean / size) - x * mp.log1p(size / mean)

    text = f"log_rising_remainder({x}, k) - mixed_deviance({x}, m, k) - log_factorial_remainder({x})"
    with mp.workdps(80):
        assert_derivatives_match(
            text, compute_reference, {"m": mean, "k": size}, absolute_tolerance=1e-14 if x < 1e6 else 1e-11
        )


@pytest.mark.parametrize("kappa", [1e-8, 0.7, 39, 41, 1e5, 1e15])
def test_scaled_bessel(kappa):
    with mp.workdps(90):
        assert_derivatives_match(
            "log_i0e(k)", lambda k: mp.log(mp.besseli(0, k)) - k, {"k": kappa}, (1e-7, 1e-12, 1e-11)
        )


@pytest.mark.parametrize(("kappa", "angle"), [(1e-3, 2.0), (2, 0.1), (19, 0.2), (19, 3.1), (600, 2.5), (1e12, 3e-6)])
def test_von_mises_tail_and_quantile(kappa, angle):
    with mp.workdps(25):
        breakpoints = sorted(
            {min(mp.pi, angle + 3**k / (kappa * math.sin(angle) + kappa**0.5)) for k in range(5)} | {mp.pi}
        )
        log_scale = 2 * kappa * mp.sin(mp.mpf(angle) / 2) ** 2
        area = mp.quad(lambda t: mp.exp(log_scale - 2 * kappa * mp.sin(t / 2) ** 2), [angle, *breakpoints])
        tail = area * mp.exp(-log_scale) / (2 * mp.pi * mp.besseli(0, kappa) * mp.exp(-kappa))
    point = {"k": kappa, "t": angle, "q": float(tail)}
    assert evaluate_expression(parse_expression("von_mises_log_odds(k, t)", point), point) == approx(
        float(mp.log(1 / tail - 1)), rel=1e-11
    )
    if point["q"]:
        assert evaluate_expression(parse_expression("von_mises_quantile(k, q)", point), point) == approx(
            -angle, rel=1e-10
        )


@pytest.mark.parametrize(("kappa", "angle"), [(1e-3, 2.0), (2, -0.1), (19, 2.5), (45, -0.3)])
def test_von_mises_concentration_derivatives(kappa, angle):
    def compute_reference(kappa):
        series = sum(mp.besseli(j, kappa) * mp.sin(j * mp.mpf(angle)) / j for j in range(1, 140))
        cdf = (mp.pi + angle + 2 * series / mp.besseli(0, kappa)) / (2 * mp.pi)
        return mp.log(cdf / (1 - cdf))

    with mp.workdps(70):
        assert_derivatives_match(
            f"von_mises_log_odds(k, {angle})", compute_reference, {"k": kappa}, (1e-11, 1e-10, 1e-8)
        )


def test_tables_of_counts_equal_the_direct_values():
    counts, sizes = np.array([0.0, 1, 5, 40]), np.array([[1e-6], [2.5], [1e5]])
    for output in build_derivatives(
        parse_expression("log_rising_remainder(x, k) + log_factorial_remainder(x)", ["x", "k"]), ["k"]
    ):
        expected = np.array([[evaluate_expression(output, {"x": x, "k": k}) for x in counts] for k in sizes[:, 0]])
        assert evaluate_expression(output, {"x": counts, "k": sizes}) == approx(expected, rel=1e-9, abs=1e-18)
        assert evaluate_expression(output, {"x": counts, "k": 2.5}) == approx(expected[1], rel=1e-12)


def test_derivatives_are_interned_after_pickling():
    text = "log_betainc(a, b, x) + gammaincinv(a, x) + shaped_log(a, x) + log_i0e(b) + log1mexp(-exp(a))"
    outputs = build_derivatives(parse_expression(text, ["a", "b", "x"]), ["a", "b"])
    assert all(
        restored is output for restored, output in zip(pickle.loads(pickle.dumps(outputs)), outputs, strict=True)
    )
