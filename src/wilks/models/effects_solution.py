"""`EffectsSolution`: the predictions that the solution of a `SupportsRandomEffects` offers, and their types."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeGuard, TypeVar, cast

from wilks.data.designs.specification import EncodedRows
from wilks.data.table import Table
from wilks.models.capabilities import SupportsRandomEffects, require_capability
from wilks.models.solution import RowSolution, Solution
from wilks.numerics.arrays import Array, Numeric
from wilks.symbolic.graph import Expr

_ModelT = TypeVar("_ModelT", bound=SupportsRandomEffects, covariant=True)


class FactorRows(NamedTuple):
    """The level of each row in one factor, or -1, and the covariates of its effects with shape (effects, rows)."""

    codes: Array
    design: Array

    def select_rows(self, rows: Array | slice) -> FactorRows:
        return FactorRows(self.codes[rows], self.design[:, rows])


class LevelEffects(NamedTuple):
    """The effects of one factor, with a row for each level in each group. The last three are (levels, effects)."""

    effect_names: tuple[str, ...]
    groups: Array
    labels: Array
    modes: Array
    sds: Array
    """Conditional on the data and the estimates."""
    errors: Array
    """The root mean squared errors of `modes`, with the error of the estimates (Booth and Hobert, 1998).

    An sd that is estimated near 0 would make them far too small, so they are computed at inflated variances.
    """


class EffectPoints(Protocol):
    """Rows that are conditional on their fitted levels, and integrated over the effects of any others."""

    @property
    def solution(self) -> EffectsSolution[Any]: ...

    @property
    def groups(self) -> Array: ...

    @property
    def columns(self) -> Mapping[str, Array]:
        """The family's auxiliary columns, such as `trials`."""

    @property
    def is_fitted(self) -> Array:
        """(factors, rows): whether the row is conditional on a fitted level."""

    @property
    def population_rows(self) -> EncodedRows:
        """The rows without their levels, as `at` of a target."""

    def select_points(self, indices: Array | slice, /) -> Self: ...

    def with_solution(self, solution: EffectsSolution[Any], /) -> Self:
        """Return the same rows in a result of `refit_with_dispersions`."""

    def compute_values(
        self,
        expr: Expr,
        values: Mapping[str, Numeric] | None = None,
        variance_factor: Numeric = 1.0,
        added_variance: Numeric = 0.0,
    ) -> Array:
        """Return `expr` in each row, given the `values` of further symbols.

        The variance of new levels' effects is multiplied by `variance_factor`. One linear predictor also takes
        `added_variance`.
        """

    def differentiate_values(self, expr: Expr) -> Array:
        """Return the gradient of `expr`, (coordinates, rows), including the movement of the modes."""

    def compute_gradients(self, quantity: Any, /) -> Array:
        """Return `differentiate_values` of `quantity.expr`, for the interpolation of limits."""

    def compute_conditional_variances(self, expr: Expr) -> Array:
        """Return the variance of `expr` from the fitted levels' effects, given the data and the estimates."""

    def compute_value_and_se(self, expr: Expr) -> tuple[Array, Array]:
        """Return the prediction in each row, and its error from both the estimates and the fitted levels' effects."""

    def compute_predictor_errors(self) -> Array | None:
        """Return the error of the linear predictor that has the effects, or None unless there is exactly one."""


class EffectsSolution(Solution[_ModelT, Any], ABC):
    """The solution of every model that has the capability `SupportsRandomEffects`."""

    @abstractmethod
    def condition_on_modes(self) -> RowSolution:
        """Return the solution of the rows that are in memory, with the effects at their conditional modes."""

    @abstractmethod
    def predict_level_effects(self) -> dict[str, LevelEffects]:
        """Return the effects of each factor's levels."""

    @abstractmethod
    def encode_levels(self, table: Table | None) -> list[FactorRows]:
        """Return each factor's rows in `table`, with one row for a constant column; for None, in the dataset."""

    @abstractmethod
    def build_points(
        self, rows: EncodedRows, groups: Array, columns: Mapping[str, Array], levels: Sequence[FactorRows]
    ) -> EffectPoints:
        """Return `rows`, each with its group, the family's auxiliary `columns` and its `levels`."""

    @abstractmethod
    def predict_at_level(self, expr: Expr, at: Mapping[str, Any]) -> tuple[Array, Array]:
        """Return the value and the standard error in each group, for the single row `at` that names a level."""

    @abstractmethod
    def predict_row_sum(self, expr: Expr, indices: Array, columns: Mapping[str, Array]) -> tuple[Array, Array]:
        """Return the conditional mean given the data, and its error, of the sum of `expr` over the rows `indices`.

        `expr` is in one row's parameters and in `columns`, which have a value for each index.
        """

    @abstractmethod
    def list_studies(self) -> tuple[Array, Array, Array]:
        """In a meta-analysis, return each row's level, its response on the scale of the mean, and its known sd."""

    @abstractmethod
    def refit_with_dispersions(self, dispersions: Array) -> EffectsSolution[_ModelT]:
        """Return the quasi-likelihood fit, in which the rows' log-likelihood is divided by each group's dispersion."""


def has_effects(solution: Solution[Any, Any]) -> TypeGuard[EffectsSolution[SupportsRandomEffects]]:
    """Return whether the solution's model is a `SupportsRandomEffects`."""
    return isinstance(solution.model, SupportsRandomEffects)


def require_effects(solution: Solution[Any, Any], feature: str) -> EffectsSolution[SupportsRandomEffects]:
    """Return `solution` if its model has random effects; otherwise raise DataError, naming `feature`."""
    require_capability(solution.model, SupportsRandomEffects, feature)
    return cast("EffectsSolution[SupportsRandomEffects]", solution)
