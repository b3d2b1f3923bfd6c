"""`ExponentialFamily`: a family declared by h, T and A."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from wilks.errors import DataError
from wilks.families.definition import Endpoint, parse_ranges, read_expression
from wilks.families.family import Bounds, Family
from wilks.families.ranges import REAL
from wilks.families.recipe import attach_recipe
from wilks.symbolic.graph import Expr, make_symbol, sum_expressions


class ExponentialFamily(Family):
    """The family with log-density `log_base` + `natural` · `statistic` - `log_partition`.

    Parameters
    ----------
    log_base : str or float
        The logarithm of the base measure h, as an expression in `x`.
    statistic : str or sequence of str
        The sufficient statistics T, as expressions in `x`.
    log_partition : str
        The log-partition function A, as an expression in the parameters.
    parameters : dict of str to (float, float)
        The open range of each parameter.
    support : pair of float, default (-inf, inf)
        The endpoints of the support.
    discrete : bool, default False
        Whether the support is the integers between the endpoints, inclusive.
    natural : sequence of str, optional
        The natural parameters as expressions in `parameters`. The default is `parameters` themselves, in order.
    name : str, default "custom"
        The name shown in summaries and messages.

    Raises
    ------
    DataError
        If the numbers of statistics and natural parameters differ, or the support depends on a parameter.

    Examples
    --------
    >>> import wilks
    >>> from math import inf
    >>> poisson = wilks.ExponentialFamily("-lgamma(x + 1)", "x", "exp(eta)", {"eta": (-inf, inf)}, (0, inf), True)
    >>> round(wilks.fit([3, 5, 2, 6], poisson).estimates["eta"], 4)
    1.3863
    """

    def __init__(
        self,
        log_base: str | float,
        statistic: str | Sequence[str],
        log_partition: str,
        parameters: Mapping[str, Bounds],
        support: tuple[Endpoint, Endpoint] = REAL,
        discrete: bool = False,
        *,
        natural: Sequence[str] | None = None,
        name: str = "custom",
    ) -> None:
        names = list(parse_ranges(parameters, ("x",)))
        statistics = _read_expressions(statistic, ["x"])
        naturals = _read_expressions(natural or map(make_symbol, names), names)
        if len(statistics) != len(naturals):
            raise DataError(
                f"Each natural parameter needs one statistic, but there are {len(naturals)} for {len(statistics)}."
            )
        base, partition = read_expression(log_base, ["x"]), read_expression(log_partition, names)
        inner_product = sum_expressions(eta * term for eta, term in zip(naturals, statistics, strict=True))
        super().__init__(base + inner_product - partition, parameters, support, discrete, name=name)
        if self.support_parameters:
            raise DataError("The support of an exponential family cannot depend on its parameters. Use wilks.Family.")
        vars(self).update(exponential_components=(base, statistics, naturals, partition))
        formulas = {"log_base": log_base, "statistic": statistic, "log_partition": log_partition, "natural": natural}
        attach_recipe(
            self, "ExponentialFamily", **formulas, parameters=parameters, support=support, discrete=discrete, name=name
        )


def _read_expressions(formulas: Any, names: Collection[str]) -> tuple[Expr, ...]:
    is_sequence = isinstance(formulas, Iterable) and not isinstance(formulas, str)
    return tuple(read_expression(formula, names) for formula in (formulas if is_sequence else [formulas]))
