"""`Family`: the public class, which connects a `CoreFamily` to the algorithms that work on it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.errors import ConvergenceError
from wilks.families.core import CoreFamily
from wilks.families.definition import parse_sampling_arguments
from wilks.families.density import LEVEL as LEVEL
from wilks.families.density import Bounds as Bounds
from wilks.families.density import Values as Values
from wilks.families.recipe import attach_recipe
from wilks.families.reparametrize import reparametrize_family
from wilks.families.shortcuts import Shortcuts as Shortcuts
from wilks.families.traits import Traits
from wilks.numerics.arrays import Array, ignore_float_errors
from wilks.numerics.lazy_import import LazyModule

if TYPE_CHECKING:
    from wilks.families import exponential_form as exponential_forms
    from wilks.families import formulas, frozen
    from wilks.families import regularity as regularity_checks
else:
    exponential_forms = LazyModule("wilks.families.exponential_form")
    formulas = LazyModule("wilks.families.formulas")
    frozen = LazyModule("wilks.families.frozen")
    regularity_checks = LazyModule("wilks.families.regularity")

_BUILTIN_KEY = "built-in"
"""The cache key of a built-in family's loader and its depth in the chain of base families."""


class Family(CoreFamily):
    """An immutable family of distributions, defined by its log-density.

    Parameters
    ----------
    log_density : str, callable or SymPy expression
        The log-density in `x` and the parameters, with every normalizing constant. A callable takes `x` and then the
        parameters; it gets exact derivatives if it uses only NumPy's and `scipy.special`'s elementwise functions.
    parameters : dict of str to (float, float)
        The open range of each parameter.
    support : pair of float or str, default (-inf, inf)
        The endpoints of the support, each a number or an expression in the parameters.
    discrete : bool, default False
        Whether the support is the integers between the endpoints, inclusive.
    name : str, default "custom"
        The name shown in summaries and messages.
    columns : tuple of str, default ("x",)
        `"x"`, followed by any known quantity that each observation has, such as `"trials"`.
    shortcuts : Shortcuts, optional
        Closed forms that replace quadrature and the search for starting values.
    traits : Traits, optional
        Properties that built-in families declare, such as their probability paper.

    Raises
    ------
    DataError
        If an expression cannot be parsed, or a range or the support is empty. The first fit also checks that the
        density integrates to 1 and that its parameters are identifiable.

    Examples
    --------
    >>> import wilks
    >>> from math import inf
    >>> family = wilks.Family("log(rate) - rate * x", parameters={"rate": (0, inf)}, support=(0, inf))
    >>> round(wilks.fit([1.0, 2.0, 9.0], family).estimates["rate"], 4)
    0.25
    """

    def reparametrize(
        self,
        old: Mapping[str, str],
        parameters: Mapping[str, Bounds],
        *,
        inverse: Mapping[str, str] | None = None,
        shortcuts: Shortcuts | None = None,
        traits: Traits | None = None,
    ) -> Family:
        """Return the same model in other parameters.

        Parameters
        ----------
        old : dict of str to str
            Each replaced parameter as an expression in the new and the retained parameters.
        parameters : dict of str to (float, float)
            The open range of each new parameter.
        inverse : dict of str to str, optional
            Each new parameter in terms of the old ones. With it, fits keep the original family's starting values,
            solver coordinates and exact intervals.
        shortcuts : Shortcuts, optional
            Closed forms in the new parameters. Those not given are derived from the original family's.
        traits : Traits, optional
            Declared properties. The default is the original family's.

        Returns
        -------
        Family

        Raises
        ------
        DataError
            If `old` names no free parameter, or `inverse` is incomplete or is not the inverse of `old`.

        Examples
        --------
        >>> import wilks
        >>> from math import inf
        >>> family = wilks.family("exponential").reparametrize({"rate": "1 / mean"}, {"mean": (0, inf)})
        >>> round(wilks.fit([1.0, 2.0, 9.0], family).estimates["mean"], 4)
        4.0
        """
        family = reparametrize_family(Family, self, old, parameters, inverse, shortcuts, traits)
        options = {"inverse": inverse, "shortcuts": shortcuts, "traits": traits}
        return attach_recipe(family, "reparametrize", family=self, old=old, parameters=parameters, **options)

    @ignore_float_errors
    def sample(self, values: Mapping[str, float], size: int | tuple[int, ...], rng: Any = None) -> Array:
        """Draw a random sample.

        Parameters
        ----------
        values : dict of str to float
            The value of each free parameter, and `"trials"` for a binomial or multinomial family.
        size : int or tuple of int
            The shape of the sample. A vector family adds a last axis for the components.
        rng : int or numpy.random.Generator, optional
            The seed or the generator.

        Returns
        -------
        numpy.ndarray
            Integers for a discrete family, otherwise floats.

        Raises
        ------
        DataError
            If an argument is invalid, or the density does not integrate to 1 at `values`.
        ConvergenceError
            If the quantile function cannot be computed at `values`.

        Examples
        --------
        >>> import wilks
        >>> wilks.family("poisson").sample({"rate": 3}, (2, 5), rng=1).shape
        (2, 5)
        """
        inputs = self.complete_values_with_columns(values)
        draws = np.asarray(self.draw_variates(inputs, *parse_sampling_arguments(size, rng)))
        if np.isnan(draws).any():
            regularity_checks.build_validated_distribution(self, values)
            raise ConvergenceError(f"The quantiles of the {self.name} family could not be computed at {dict(values)}.")
        return draws.astype(np.int64) if self.discrete and (np.abs(draws * 1.0) < 2.0**63).all() else draws

    def symbolic_log_density(self) -> Any:
        """Return the log-density in textbook form.

        Returns
        -------
        sympy.Expr

        Examples
        --------
        >>> import wilks
        >>> wilks.family("poisson").symbolic_log_density()
        -rate + x*log(rate) - loggamma(x + 1)
        """
        return formulas.get_log_density(self)

    def score(self) -> Any:
        """Return the gradient of one observation's log-density in the free parameters.

        Returns
        -------
        sympy.Matrix
            A column, in the order of `parameters`.

        Examples
        --------
        >>> import wilks
        >>> wilks.family("poisson").score().subs({"x": 6, "rate": 2})
        Matrix([[2]])
        """
        return formulas.get_score(self)

    def observed_information(self) -> Any:
        """Return the negative Hessian of one observation's log-density.

        Returns
        -------
        sympy.Matrix

        Examples
        --------
        >>> import wilks
        >>> wilks.family("poisson").observed_information()
        Matrix([[x/rate**2]])
        """
        return formulas.get_observed_information(self)

    @ignore_float_errors
    def information(self, values: Mapping[str, float] | None = None) -> Any:
        """Return the Fisher information in one observation.

        Parameters
        ----------
        values : dict of str to float, optional
            The parameter values at which to compute it numerically.

        Returns
        -------
        sympy.Matrix or numpy.ndarray
            Formulas without `values`, and numbers with them.

        Raises
        ------
        NonRegularError
            If the information is infinite, or the score identities do not hold.

        Examples
        --------
        >>> import wilks
        >>> wilks.family("poisson").information()
        Matrix([[1/rate]])
        >>> wilks.family("poisson").information({"rate": 4}).round(4).tolist()
        [[0.25]]
        """
        if values is None:
            return formulas.get_expected_information(self)
        return regularity_checks.compute_fisher_information(self, values)

    @ignore_float_errors
    def exponential_form(self) -> exponential_forms.ExponentialForm | None:
        """Return the density as h(x) exp(η·T(x) - A), with the fewest statistics T.

        Returns
        -------
        ExponentialForm or None
            The formulas `statistic`, `natural`, `log_partition` and `log_base`, with the methods `mean`, `covariance`
            and `log_mgf` for T; or None if this is not an exponential family.

        Examples
        --------
        >>> import wilks
        >>> wilks.family("poisson").exponential_form().natural
        Matrix([[log(rate)]])
        """
        return exponential_forms.find_exponential_form(self)

    @ignore_float_errors
    def regularity(self, values: Mapping[str, float] | None = None) -> regularity_checks.Regularity:
        """Check the regularity conditions of standard asymptotic theory.

        Parameters
        ----------
        values : dict of str to float, optional
            The parameter values at which to check. The default is six sets of values across the ranges.

        Returns
        -------
        Regularity
            With the attributes `regular`, `reasons`, `has_information`, `score_residual` and `information_residual`.

        Raises
        ------
        DataError
            If the density does not integrate to 1.

        Examples
        --------
        >>> import wilks
        >>> wilks.family("normal").regularity().regular, wilks.family("uniform").regularity().regular
        (True, False)
        """
        return regularity_checks.assess_regularity(self, values)

    def freeze_distribution(self, values: Values) -> Any:
        """Return the distribution at `values` as a frozen distribution of `scipy.stats`."""
        return frozen.freeze_distribution(self, values)

    @ignore_float_errors
    def validate_definition(self) -> None:
        """Raise if a user's family is not a density, or is not identifiable. Each check runs once."""
        if self.known_columns or self.predictor:
            # The density is the base family's, and only the rows can show whether coefficients are identifiable.
            assert self.base is not None
            shared = {name: value for name, value in self.fixed_parameters.items() if name in self.base.ranges}
            replaced = (name for name, expr in self.to_base.items() if expr.free_names != {name})
            typical = {name: self.base.ranges[name].typical_value for name in replaced}
            self.base.fix(**shared | typical).validate_definition()
        elif _BUILTIN_KEY not in self._cache and self.parameters and "x" in self.columns:
            self.get_cached(("validated", *self.fixed_parameters), lambda: regularity_checks.validate_family(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        if builtin := self._cache.get(_BUILTIN_KEY):
            return _restore_builtin_family, (*builtin, self.fixed_parameters)
        return object.__new__, (type(self),), {**vars(self), "_cache": {}}


def register_builtin_family(family: Family, load: Callable[[], Family], depth: int = 0) -> None:
    """Exempt `family` and its bases from validation, and pickle them as `load`, since their shortcuts are lambdas."""
    family.get_cached(_BUILTIN_KEY, lambda: (load, depth))
    if family.base is not None:
        register_builtin_family(family.base, load, depth + 1)


def get_builtin_name(family: Family) -> str | None:
    """Return the name of a built-in family, or None for its base family and for a user's."""
    load, depth = family._cache.get(_BUILTIN_KEY, (None, 1))
    return None if depth else str(load().name)


def _restore_builtin_family(load: Callable[[], Family], depth: int, fixed_parameters: Mapping[str, float]) -> Family:
    family = load()
    for _ in range(depth):
        family = family.base or family
    return family.fix(**fixed_parameters)
