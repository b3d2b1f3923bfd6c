"""`Model`: the interface through which estimation, inference, studies and output see any likelihood."""

from __future__ import annotations

from abc import ABCMeta, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol, Self

import numpy as np

from wilks.errors import DataError, format_list, make_unknown_name_error
from wilks.families.ranges import Range
from wilks.models.parametrization import ParameterSpace
from wilks.models.target import Target
from wilks.numerics.arrays import Array
from wilks.optimize.objective import ObjectiveEvaluation, stack_outputs
from wilks.symbolic.graph import Expr, Symbol


class _ModelType(ABCMeta):
    """Capabilities are inherited, never registered, so `isinstance` can skip the slow search of virtual subclasses."""

    __instancecheck__ = type.__instancecheck__


class Model(metaclass=_ModelType):
    """A batch of log-likelihoods, one for each group, in unconstrained coordinates. It is an `Objective`.

    This much suffices for Wald and profile intervals and tests, `Fit` and the summary. Other methods need one of the
    capabilities in `wilks.models.capabilities`.
    """

    names: tuple[str, ...]
    """The reported parameters."""
    max_step: Array
    """(coordinates, 1): the longest Newton step in each coordinate."""
    covariate_parameters: tuple[str, ...] = ()
    """The distribution's parameters that depend on covariates, and are reported as coefficients."""
    eliminated_count: int = 0
    """The number of nuisance parameters that each evaluation maximizes over, and that have no coordinate."""
    design_size: int = 0
    """The number of elements in the matrices that one evaluation multiplies, which decides the use of BLAS threads."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The model's name in messages and output, such as "weibull". No behavior may depend on it."""

    @property
    @abstractmethod
    def ranges(self) -> Mapping[str, Range]:
        """The open range of each of `names`."""

    @property
    @abstractmethod
    def fixed_parameters(self) -> Mapping[str, float]:
        """The values that the user fixed. A target may refer to them by name."""

    @property
    @abstractmethod
    def observation_counts(self) -> Array:
        """(groups,): the number of observations, or 0 if it is unknown."""

    @property
    def group_count(self) -> int:
        """The size of the batch."""
        return len(self.observation_counts)

    @property
    def notes(self) -> tuple[str, ...]:
        """Notes that apply to every fit of this model."""
        return ()

    @property
    def has_parameter_dependent_support(self) -> bool:
        """Whether a free parameter moves an endpoint of the support, so that the model may be non-regular."""
        return False

    @property
    def constrained_parameter_count(self) -> int:
        """The number of estimated parameters that an active constraint determines, and that have no coordinate."""
        return 0

    @abstractmethod
    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        """Return the log-likelihood, score and observed information at each column of `point`, in `groups`."""

    def compute_loglik(self, point: Array, groups: Array) -> Array:
        """Return the log-likelihood alone. A model whose derivatives are costly overrides this."""
        return self(point, groups).value

    @abstractmethod
    def select_groups(self, groups: Array) -> Self:
        """Return the model of `groups`, in that order and in the same coordinates. A group may be repeated."""

    @abstractmethod
    def compute_parameters(self, point: Array) -> tuple[Array, Array]:
        """Return the reported parameters, (names, groups), and their Jacobian, (names, coordinates, groups)."""

    @abstractmethod
    def compute_coordinates(self, values: Mapping[str, float]) -> Array:
        """Return the point in each group at which the reported parameters equal `values`, after validating them."""

    def validate_value_names(self, values: Mapping[str, Any]) -> None:
        """Raise DataError unless `values` has every one of `names`, and otherwise only fixed parameters."""
        fixed_parameters = self.fixed_parameters
        if unknown_names := [name for name in values if name not in self.names and name not in fixed_parameters]:
            raise make_unknown_name_error("coefficient or parameter", unknown_names[0], self.names)
        if missing_names := [name for name in self.names if name not in values]:
            raise DataError(f"A value is needed for {format_list(missing_names)}.")

    @abstractmethod
    def compile_target(self, expr: Expr, at: Mapping[str, Any] | None = None) -> Target:
        """Return `expr`, an expression in the parameters at the covariates `at`, as a function of the coordinates."""

    def express_in_parameters(self, form: Array) -> tuple[Array, Array, Array]:
        """Return one group's parameters at coordinates of 0, their multipliers in a linear `form`, and their scales."""
        values, jacobian = self.compute_parameters(np.zeros((len(form), 1)))
        return values[:, 0], np.linalg.solve(jacobian[..., 0].T, form), np.linalg.norm(jacobian[..., 0], axis=1)

    def compute_eliminated_log_factor(self, point: Array, base_point: Array | None = None) -> Array | float:
        """Return the log of the eliminated parameters' factor of u in r*, for the maximum or for `base_point`."""
        return 0.0

    def release_constraints(self) -> Model:
        """Return the model in which every reported parameter has a coordinate."""
        return self


class TargetSpecification(Protocol):
    """A target in no particular coordinates."""

    def compile_target(self, model: Model) -> Target:
        """Return the target as a function of the coordinates of `model`."""


class ParametrizedModel(Model):
    """A model whose coordinates are steps, on each parameter's link, from `reference_values`: (parameters, groups)."""

    parametrization: ParameterSpace
    reference_values: Array

    @property
    def group_count(self) -> int:
        return int(self.reference_values.shape[1])

    def compute_parameters(self, point: Array) -> tuple[Array, Array]:
        kernel, group_count = self.parametrization.reported_kernel, point.shape[1]
        if group_count == 1:
            packed = np.array(kernel(self.reference_values.flat, point.flat))
        else:
            packed = stack_outputs(kernel(self.reference_values, point), group_count)
        packed = packed.reshape(len(self.names), -1, group_count)
        return packed[:, 0], packed[:, 1:]

    def compile_target(self, expr: Expr, at: Mapping[str, Any] | None = None) -> Target:
        if at is not None:
            raise DataError("at= gives covariates, but this fit has none.")
        space = self.parametrization
        is_increasing = isinstance(expr, Symbol) and expr.name in space.links
        return Target(
            space.reparametrize(expr),
            space.reference_symbols,
            self.reference_values,
            space.step_symbols,
            None,
            is_increasing,
        )
