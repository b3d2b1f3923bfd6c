"""Standardized log-densities of the SciPy distributions whose own code cannot be traced, or overflows in the tails.

They have SciPy's shape parameters, with loc = 0 and scale = 1. Each is smooth across the special cases of its shapes.
"""

from __future__ import annotations

_NORMAL = "-x**2 / 2 - log(2 * pi) / 2"
_DPARETO_Z = "((log(x) - u) / s)"
_KAPPA_GUMBEL_QUANTILE = "(-log(-log(q) * exprel(h * log(q))))"
_NCT_TILT = "nc * x * sqrt((df + 1) / (df + x**2))"
_JONES_FADDY_Z = "2 * arcsinh(x / sqrt(a + b))"


def _format_log_normal_mass(lower: str, upper: str) -> str:
    """Return log(Φ(upper) - Φ(lower)), which is accurate unless both limits are in the upper tail."""
    return f"log_ndtr({upper}) + log1mexp(log_ndtr({lower}) - log_ndtr({upper}))"


def _format_log_beta(a: str, b: str) -> str:
    """Return log B(a, b) in Stirling remainders: its log-gamma terms cancel as either argument tends to infinity."""
    return (
        f"(log(2 * pi * (1 / {a} + 1 / {b})) / 2 - {a} * log1p({b} / {a}) - {b} * log1p({a} / {b})"
        f" + stirling({a}) + stirling({b}) - stirling({a} + {b}))"
    )


_LOG_BETA = _format_log_beta("a", "b")
_LOG_F = (
    "dfn / 2 * log(x * dfn / dfd) - log(x) - (dfn + dfd) / 2 * log1p(x * dfn / dfd)"
    f" - {_format_log_beta('(dfn / 2)', '(dfd / 2)')}"
)

LOG_DENSITIES = {
    "betaprime": f"-a * log1p(1 / x) - b * log1p(x) - log(x) - {_LOG_BETA}",
    "burr": "log(c * d) - (c + 1) * log(x) - (d + 1) * softplus(-c * log(x))",
    "cosine": "2 * log(cos(x / 2)) - log(pi)",
    "crystalball": (
        "where(x > -beta, -x**2 / 2, -beta**2 / 2 - m * log1p(-(beta + x) * beta / m))"
        " - log(exp(-beta**2 / 2) / (beta * (1 - 1 / m)) + sqrt(2 * pi) * ndtr(beta))"
    ),
    "dpareto_lognorm": (
        f"-log(1 / a + 1 / b) - log(x) + logaddexp(a * s * (a * s / 2 - {_DPARETO_Z}) + log_ndtr({_DPARETO_Z} - a * s),"
        f" b * s * (b * s / 2 + {_DPARETO_Z}) + log_ndtr(-{_DPARETO_Z} - b * s))"
    ),
    "f": _LOG_F,
    "fisk": "log(c) - (c + 1) * log(x) - 2 * softplus(-c * log(x))",
    "gausshyper": ("(a - 1) * log(x) + (b - 1) * log1p(-x) - c * log1p(z * x) - betaln(a, b) - log_hyp2f1(c, a, b, z)"),
    "genhalflogistic": "log(2) - (1 - c) * shaped_log(-c, x) - 2 * softplus(-shaped_log(-c, x))",
    "genhyperbolic": (
        "p / 2 * log(a**2 - b**2) - log(2 * pi) / 2 - log_kve(p, sqrt(a**2 - b**2)) + sqrt(a**2 - b**2) + b * x"
        " + log_kve(p - 1 / 2, a * sqrt(1 + x**2)) - a * sqrt(1 + x**2) + (p - 1 / 2) * log(sqrt(1 + x**2) / a)"
    ),
    "geninvgauss": "(p - 1) * log(x) - b * (x - 1)**2 / (2 * x) - log(2) - log_kve(p, b)",
    "genpareto": "-(1 + c) * shaped_log(c, x)",
    "gibrat": "-log(x)**2 / 2 - log(x) - log(2 * pi) / 2",
    "jf_skew_t": (
        f"log(4) - (a + 1 / 2) * softplus(-{_JONES_FADDY_Z}) - (b + 1 / 2) * softplus({_JONES_FADDY_Z})"
        f" - {_LOG_BETA} - log(a + b) / 2"
    ),
    "kappa4": "-(1 - k) * shaped_log(-k, x) - (1 - h) * shaped_log(-h, exp(-shaped_log(-k, x)))",
    "ncf": f"{_LOG_F} - nc / 2 + log_hyp1f1((dfn + dfd) / 2, dfn / 2, nc / 2 / (1 + dfd / (dfn * x)))",
    "nct": f"t_log_density(df, x) - nc**2 / 2 + {_NCT_TILT} + chi_cgf(df + 1, {_NCT_TILT})",
    "ncx2": "(df - 2) / 4 * log(x / nc) - (sqrt(x) - sqrt(nc))**2 / 2 + log_ive(df / 2 - 1, sqrt(x * nc)) - log(2)",
    "norminvgauss": (
        "log(a / pi) + log_kve(1, a * sqrt(1 + x**2)) + b * x - a * sqrt(1 + x**2) + sqrt(a**2 - b**2)"
        " - log1p(x**2) / 2"
    ),
    "recipinvgauss": "-(1 / mu - x)**2 / (2 * x) - log(2 * pi * x) / 2",
    "skellam": "x / 2 * log(mu1 / mu2) - (sqrt(mu1) - sqrt(mu2))**2 + log_ive(abs(x), 2 * sqrt(mu1 * mu2))",
    "skewnorm": f"{_NORMAL} + log(2) + log_ndtr(a * x)",
    "trapezoid": (
        "log(2 / (1 + d - c)) + where(d < c, -inf, where(x < c, log(x / c), where(d < x, log((1 - x) / (1 - d)), 0)))"
    ),
    "triang": "log(2) + where(x < c, log(x / c), log((1 - x) / (1 - c)))",
    "truncnorm": (
        f"{_NORMAL} - where(a > 0, {_format_log_normal_mass('-b', '-a')}, {_format_log_normal_mass('a', 'b')})"
    ),
    "truncpareto": "-(b + 1) * log(x) - log(log(c) * exprel(-b * log(c)))",
    "tukeylambda": (
        "-logaddexp((1 - lam) * softplus(tukey_log_odds(x, lam)), (1 - lam) * softplus(-tukey_log_odds(x, lam)))"
    ),
}

SUPPORTS: dict[str, tuple[float | str, float | str]] = {
    "genpareto": (0, "where(c < 0, -1 / c, inf)"),
    "kappa4": (
        "where(h > 0, log(h) * exprel(-k * log(h)), where(k < 0, 1 / k, -inf))",
        "where(k > 0, 1 / k, inf)",
    ),
    "tukeylambda": ("where(lam > 0, -1 / lam, -inf)", "where(lam > 0, 1 / lam, inf)"),
}
"""The supports that SciPy's code does not declare in a traceable form."""

_Z = "(x - loc) / scale"
SHORTCUTS: dict[str, dict[str, str]] = {
    "beta": {"quantile": "loc + scale * betaincinv(a, b, q)"},
    "betaprime": {"quantile": "loc + scale * betaincinv(a, b, q) / betaincinv(b, a, 1 - q)"},
    "exponweib": {"quantile": "loc + scale * (-log1mexp(log(q) / a))**(1 / c)"},
    "genpareto": {
        "log_survival": f"-shaped_log(c, {_Z})",
        "quantile": "loc - scale * log1p(-q) * exprel(-c * log1p(-q))",
    },
    "kappa4": {
        "log_cdf": f"-shaped_log(-h, exp(-shaped_log(-k, {_Z})))",
        "quantile": f"loc + scale * {_KAPPA_GUMBEL_QUANTILE} * exprel(-k * {_KAPPA_GUMBEL_QUANTILE})",
    },
    "truncnorm": {
        "quantile": (
            "loc + scale * where(a > 0, -ndtri((1 - q) * ndtr(-a) + q * ndtr(-b)),"
            " ndtri((1 - q) * ndtr(a) + q * ndtr(b)))"
        ),
    },
    "truncpareto": {"quantile": "loc + scale * exp(shaped_log(-b, q * log(c) * exprel(-b * log(c))))"},
    "tukeylambda": {
        "quantile": "loc + scale * (log(q) * exprel(lam * log(q)) - log1p(-q) * exprel(lam * log1p(-q)))",
    },
}
"""Closed forms, with loc and scale, where quadrature is too slow for the bootstrap or at a conditional endpoint."""
