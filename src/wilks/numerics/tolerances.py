"""Tolerances that several packages share. One that a single module uses is defined there."""

LOGLIK_ROUNDING = 1e-7
"""Changes in a log-likelihood below this may be rounding error in the sum over rows."""
LOGLIK_RELATIVE_ROUNDING = 1e-13
"""The rounding error of a large log-likelihood, relative to its magnitude."""
LOGLIK_TOLERANCE = 1e-6
"""A maximum must exceed another by this to count as higher: ten times the rounding error."""
TINY = 1e-300
"""Stands for 0 under a logarithm or in a denominator, with room for a factor of 1e8 before underflow."""
NEGLIGIBLE_SHAPE, INFINITE_SHAPE = 1e-100, 1e100
"""Stand for a shape of 0 or infinity, where a formula has a limit but would evaluate to 0 / 0 or inf / inf."""
INFINITE_COORDINATE = 1e100
"""Stands for an infinite coordinate, at which 0 * inf would give NaN."""
INFINITY_THRESHOLD = 1e90
"""A value beyond this, computed at `INFINITE_COORDINATE`, is infinite."""
