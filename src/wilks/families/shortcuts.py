"""`Shortcuts`: closed forms that a family may declare in addition to its log-density."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from wilks.families.initialization_data import InitializationData
from wilks.numerics.arrays import Numeric
from wilks.numerics.frozen_dict import FrozenDict
from wilks.symbolic.graph import Expr


@dataclass(frozen=True)
class Shortcuts:
    """Closed forms for a family. Each is optional, and is otherwise computed from the log-density.

    They are not validated against the log-density. Callables take the parameters by name, as numbers or arrays.

    Parameters
    ----------
    log_cdf : str, optional
        log P(X ≤ x), as an expression in `x` and the parameters.
    log_survival : str, optional
        log P(X > x), as an expression in `x` and the parameters.
    quantile : str, optional
        The quantile function in the probability `q`, or in `level` if a parameter is named q.
    mean : str, optional
        The mean, as an expression in the parameters.
    sd : str, optional
        The standard deviation, as an expression in the parameters.
    start : callable, optional
        `start(data)` returns a dict of starting values. `data.x` has one sample on its last axis.
    draw : callable, optional
        `draw(rng, size, **parameters)` returns random draws.
    scipy : callable, optional
        `scipy(scipy.stats, **parameters)` returns the equivalent frozen distribution.
    pivots : dict of str to callable, optional
        For each parameter with an exact interval, the function that builds its pivot.
    regression : str, optional
        The parameter that a regression formula models. The default is a location or scale, or else the first.
    circular : bool, default False
        Whether x is an angle, so that the density has period 2π on the real line.

    Examples
    --------
    >>> import wilks
    >>> from math import inf
    >>> shortcuts = wilks.Shortcuts(log_survival="-rate * x", mean="1 / rate")
    >>> family = wilks.Family("log(rate) - rate * x", {"rate": (0, inf)}, (0, inf), shortcuts=shortcuts)
    >>> round(wilks.fit([1.0, 2.0, 9.0], family, event=[1, 1, 0]).estimate("mean()").value, 4)
    6.0
    """

    log_cdf: str | Expr | None = None
    log_survival: str | Expr | None = None
    quantile: str | None = None
    mean: str | Expr | None = None
    sd: str | Expr | None = None
    start: Callable[[InitializationData], Mapping[str, Numeric] | None] | None = None
    draw: Callable[..., Numeric] | None = None
    scipy: Callable[..., Any] | None = None
    pivots: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    regression: str | None = None
    circular: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "pivots", FrozenDict(self.pivots))
