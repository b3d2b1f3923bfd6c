"""`Specification` and `Solution`: what every estimator takes and returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeAlias, TypeGuard, cast

import numpy as np

from wilks.data.dataset import Dataset
from wilks.errors import DataError
from wilks.families.family import Family
from wilks.families.traits import Threshold
from wilks.models.base import Model, TargetSpecification
from wilks.models.capabilities import SupportsRows, require_capability
from wilks.models.dense_covariance import DenseCovariance
from wilks.models.target import Target
from wilks.numerics.arrays import Array, Numeric, any_true, ignore_float_errors, lazy_property
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.linalg import fill_rows_and_columns, get_diagonal, transform_covariance
from wilks.numerics.tolerances import INFINITE_COORDINATE, INFINITY_THRESHOLD
from wilks.optimize.diagnosis import Status
from wilks.optimize.objective import Objective

if TYPE_CHECKING:
    from wilks.models import jackknife
else:
    jackknife = LazyModule("wilks.models.jackknife")

_NEGLIGIBLE_VARIANCE_RATIO = 1e-12
"""A sandwich variance below this fraction of the model's is 0: its rounding error could make it negative."""
_MAX_USABLE_STATUS = int(Status.NON_REGULAR)  # NumPy compares with an enum several times more slowly.
_PER_GROUP_FIELDS = (
    "point",
    "loglik",
    "information",
    "covariance",
    "status",
    "boundary_signs",
    "df",
    "inverse_information",
)
_DECREMENT_PER_OBSERVATION, _MAX_DECREMENT = 1e-13, 1e-6
"""At this Newton decrement, the information is within about 1e-7 of its value at the maximum."""


class Pivot(NamedTuple):
    """The distribution of an estimate's error, in standard errors on the link scale."""

    compute_errors: Callable[[Array], Array]
    """Maps standard normal quantiles to those of the error."""
    is_accurate: bool = True
    """If not, the error is still nearly normal, but its mean and its spread are only starting values."""


class Specification(Protocol):
    """Everything but the data, so that a fit can be repeated on simulated data. Each kind of model adds its own."""

    estimator: str
    start: Mapping[str, float] | None
    use_sandwich: bool


@dataclass(eq=False)
class ModelSpecification:
    """The `Specification` of rows from one family, with or without covariates."""

    family: Family
    estimator: str = "mle"
    start: Mapping[str, float] | None = None
    use_sandwich: bool = False
    regression: Any = None


if TYPE_CHECKING:  # typing.TypeVar takes a default from Python 3.13.
    from typing_extensions import TypeVar

    ModelT = TypeVar("ModelT", bound=Model, default=Model, covariant=True)
    SpecificationT = TypeVar("SpecificationT", bound=Specification, default=Specification, covariant=True)
else:
    from typing import TypeVar

    ModelT, SpecificationT = TypeVar("ModelT"), TypeVar("SpecificationT")


class RivalMaxima(NamedTuple):
    """Local maxima below the estimates. Each is one group of `solution`."""

    groups: Array
    """The group of the fit that each belongs to."""
    deficits: Array
    """How much lower its log-likelihood is."""
    solution: Solution


class EndpointProfiles(NamedTuple):
    """Constrained maxima, each a knot of the profile of one non-regular parameter in one group."""

    groups: Array
    names: Array
    is_linked: Array
    """Whether the next knot is the next one on the same profile."""
    is_continuous: Array
    """Whether the profile is also continuous up to the next knot. If not, the two knots differ by a rounding error."""
    points: Array
    logliks: Array


@dataclass(eq=False)
class Solution(DenseCovariance, Generic[ModelT, SpecificationT]):
    """The fit of every group, in the coordinates of `model`. Groups are on the last axis.

    At a boundary, `point` is far enough out that the likelihood has reached its limit, in the direction given by
    `boundary_signs`.
    """

    specification: SpecificationT
    model: ModelT
    point: Array
    loglik: Array
    information: Array
    covariance: Array
    status: Array
    boundary_signs: Array
    notes: tuple[str, ...] = ()
    failure_message: str | None = None
    """Why the first failed group failed, if the estimator can be more specific than the message for its status."""
    nonregular_parameters: frozenset[str] = frozenset()
    """The parameters that have no standard error in a group whose status is NON_REGULAR."""
    has_kinks: bool = False
    """Whether the log-density has a kink, so that `information` is the expected one and r* does not apply."""
    df: Array | None = None
    """The degrees of freedom of a sandwich covariance, with which no likelihood-based method is valid."""
    inverse_information: Array | None = None
    """The model-based covariance, if a sandwich of the likelihood's scores has replaced it in `covariance`."""
    objective_factory: Callable[[Any], Objective] | None = None
    """Builds the maximized objective from the model, if that objective is not the likelihood."""

    has_separate_groups: ClassVar[bool] = False
    """Whether each group has its own factorization, which only the solution of that group alone can apply."""
    has_batched_refits: ClassVar[bool] = True
    """Whether refits to other rows can share one batched Newton iteration. If not, optional refits are omitted."""
    excludes_plateaus: ClassVar[bool] = False
    """Whether the search has verified that Newton's steps vanish, so that the maximum is not on a plateau."""
    is_multimodal: ClassVar[bool] = False
    """Whether the search has kept lower local maxima, which `find_rival_maxima` refines."""
    has_profile_branches: ClassVar[bool] = False
    """Whether a value of a target often has several constrained maxima."""
    has_endpoint_profiles: ClassVar[bool] = False
    """Whether the non-regular parameters are points inside the support, which have `endpoint_profiles`."""

    @classmethod
    def from_solution(cls, solution: Solution[Any, Any], **changes: Any) -> Self:
        """Return the common fields of `solution` as an instance of this class, with `changes` and its own fields."""
        return cls(**{field.name: getattr(solution, field.name) for field in fields(Solution)} | changes)

    @property
    def is_usable(self) -> Array:
        """Whether each group has estimates."""
        return self.status <= _MAX_USABLE_STATUS

    @property
    def parameter_count(self) -> int:
        """The number of estimated parameters, including those that an active constraint determines."""
        return len(self.point) + self.model.constrained_parameter_count

    @property
    def incidental_count(self) -> int:
        """The number of parameters if it grows with the rows, which biases the estimates; otherwise 0."""
        return 0

    @property
    def group_indices(self) -> Array:
        """The index of every group."""
        return np.arange(len(self.status))

    @property
    def estimates(self) -> Array:
        """The estimates, (names, groups)."""
        return self.estimates_and_covariance[0]

    @lazy_property
    @ignore_float_errors
    def standard_errors(self) -> Array:
        """The standard errors, (names, groups), with NaN where they are undefined."""
        return np.sqrt(self.estimates_and_covariance[1].diagonal().T)

    @property
    def score_model(self) -> Any:
        """The model from whose scores a sandwich covariance is computed."""
        return self.model

    def apply_sandwich_covariance(self) -> Solution[Any, Any]:
        """Return a copy with the sandwich covariance, on one degree of freedom fewer than the independent units."""
        meat, unit_counts = self.score_model.sum_score_outer_products(self.point)
        covariance = transform_covariance(self.covariance, meat * unit_counts / (unit_counts - 1))
        is_zero = np.abs(get_diagonal(covariance)) < _NEGLIGIBLE_VARIANCE_RATIO * get_diagonal(self.covariance)
        covariance = fill_rows_and_columns(covariance, is_zero, 0.0)
        return self._replace_df(unit_counts - 1, covariance=covariance, inverse_information=self.covariance)

    def _replace_df(self, df: Array, **changes: Any) -> Self:
        """Return a copy with `df` and `changes`, and the status INVALID_DATA in each group of one unit."""
        status = np.where(self.is_usable & (df < 1), Status.INVALID_DATA, self.status)
        return replace(self, df=df, status=status, **changes)

    def build_jackknife(self) -> jackknife.Jackknife:
        """Return the deletion diagnostics of rows with a sandwich covariance."""
        assert self.df is not None
        assert self.inverse_information is not None
        model = require_capability(self.model, SupportsRows, "The jackknife")
        matrices = self.inverse_information, self.covariance
        return jackknife.DenseJackknife(model, self.score_model, self.point, *matrices, self.df)

    def list_components(self) -> list[Solution]:
        """Return the separate fit of each independent data set in this one."""
        return [self]

    def split_directions(self, directions: Array) -> list[Array]:
        """Return `directions`, (any, coordinates, groups), in the coordinates of each of `list_components`."""
        return [directions]

    @property
    def min_rival_deficits(self) -> Numeric:
        """How much lower the log-likelihood is at each group's next local maximum, if the search found one."""
        return np.inf

    def find_rival_maxima(self, max_deficits: Numeric) -> RivalMaxima | None:
        """Return the known local maxima that are within `max_deficits` of their group's, or None if there are none."""
        return None

    @property
    def endpoint_profiles(self) -> EndpointProfiles:
        """The profile likelihoods of the non-regular parameters, if `has_endpoint_profiles`."""
        raise NotImplementedError

    def fix_endpoints(self, groups: Array, points: Array) -> Solution:
        """Return the regular solution at each of these knots of `endpoint_profiles`, with the endpoints known."""
        raise NotImplementedError

    def remove_effects(self) -> Solution[Any, Any]:
        """Return the solution of the rows with any random effects set to 0."""
        return self

    def condition_on_effects(self) -> Solution[Any, Any]:
        """Return the solution of the rows given predictions of any random effects, for residuals."""
        return self

    def build_pivots(self, gradients: Array) -> list[Pivot | None]:
        """Return the pivot of the linear form in each row of `gradients`, or None where it has no approximation."""
        return [None] * len(gradients)

    def concentrate_on_target(self, *targets: TargetSpecification) -> Solution:
        """Return a solution with the same constrained maxima for `targets`, in as few coordinates as is worthwhile."""
        return self

    def partition_targets(self, targets: Sequence[TargetSpecification]) -> Iterable[tuple[slice, Solution]]:
        """Return each slice of `targets` that is profiled as one batch, with its `concentrate_on_target`."""
        return [(slice(None), self)]

    def expand_directions(self, directions: Array) -> tuple[Solution, Array]:
        """Undo `concentrate_on_target`, also for `directions` with shape (any, coordinates, groups)."""
        return self, directions

    def expand_point(self, point: Array) -> tuple[Solution, Array]:
        """Undo `concentrate_on_target`, also for a `point`."""
        return self, point

    def select_groups(self, groups: Array) -> Solution[ModelT, SpecificationT]:
        """Return the solution of `groups`, which must be increasing."""
        if len(groups) == len(self.status):
            return self
        arrays = {name: value[..., groups] for name in _PER_GROUP_FIELDS if (value := getattr(self, name)) is not None}
        return replace(self, model=self.model.select_groups(groups), **arrays)

    @lazy_property
    def objective(self) -> Objective:
        """The function that was maximized."""
        return self.objective_factory(self.model) if self.objective_factory else self.model

    def compute_objective_values(self, points: Array, groups: Array) -> Array:
        """Return `objective` at each column of `points`, without its derivatives where that is cheaper."""
        return (
            self.objective(points, groups).value
            if self.objective_factory
            else self.model.compute_loglik(points, groups)
        )

    @lazy_property
    def limit_point(self) -> Array:
        """`point`, with each coordinate at a boundary set to `INFINITE_COORDINATE`."""
        signs = self.boundary_signs
        return np.where(signs != 0, signs * INFINITE_COORDINATE, self.point) if any_true(signs) else self.point

    def evaluate_target_limit(self, target: Target) -> tuple[Array, Array]:
        """Return the target at `limit_point`, and where it has no standard error whatever that value is."""
        limit = restore_infinities(target.compute_value(self.limit_point, self.group_indices))
        return limit, self.boundary_signs.all(0) & ~np.isnan(limit)

    @property
    def profile_boundary_signs(self) -> Array:
        """`boundary_signs` of the model in which profiles are traced, which may omit separated rows."""
        return self.boundary_signs

    def can_profile(self, target: Target) -> Array:
        """Return whether the target's profile path can be followed, in each group."""
        return self.is_usable

    def is_separated(self, group: int) -> bool:
        """Return whether the only infinite estimates in `group` are coefficients of separated rows."""
        return False

    def compute_divergence_signs(self, forms: Array, span: slice, groups: Array) -> Array | None:
        """Return the direction in which each column of `forms`, on the coordinates `span`, diverges in its group.

        That is 1 or -1, 0 if it is finite and NaN if undetermined; or None if the solution has no recession cone.
        """
        return None

    def classify_recession_directions(self, forms: Array, groups: Array) -> Array:
        """Return 1 for a linear form that increases along a direction of recession, -1 if none does, 0 if unknown."""
        return np.zeros(len(groups))

    @lazy_property
    def estimates_and_covariance(self) -> tuple[Array, Array]:
        """The estimates, (names, groups), and their covariance, with NaN where they are undefined."""
        estimates, jacobian = self.model.compute_parameters(self.point)
        covariance = transform_covariance(jacobian, self.covariance)
        if not any_true(self.status):
            return estimates, covariance
        if any_true(at_boundary := ((jacobian != 0) & (self.boundary_signs != 0)).any(1)):
            limits = restore_infinities(self.model.compute_parameters(self.limit_point)[0])
            estimates = np.where(at_boundary, limits, estimates)
        is_nonregular = np.array([[name in self.nonregular_parameters] for name in self.model.names])
        is_undefined = at_boundary | (is_nonregular & (self.status == Status.NON_REGULAR)) | ~self.is_usable
        covariance = fill_rows_and_columns(covariance, is_undefined, np.nan)
        return np.where(self.is_usable, estimates, np.nan), covariance


RowSolution: TypeAlias = Solution[SupportsRows, ModelSpecification]


def has_rows(solution: Solution) -> TypeGuard[RowSolution]:
    """Return whether the solution's model is a `SupportsRows`."""
    return isinstance(solution.model, SupportsRows)


def require_rows(solution: Solution, feature: str, scalar: bool = False) -> RowSolution:
    """Return `solution` if its model has rows (of one value each, if `scalar`); otherwise raise DataError."""
    if not require_capability(solution.model, SupportsRows, feature).has_scalar_rows and scalar:
        raise DataError(f"{feature} needs a family for rows of one value each, but this fit's rows are vectors.")
    return cast(RowSolution, solution)


def get_threshold(solution: Solution) -> Threshold | None:
    """Return the threshold of a peaks-over-threshold fit, and None for any other."""
    return solution.model.family.traits.threshold if has_rows(solution) else None


def compute_newton_tolerance(dataset: Dataset) -> Numeric:
    """Return the Newton decrement at which each group's maximization stops."""
    n = dataset.n
    if len(n) == 1:
        return min(_DECREMENT_PER_OBSERVATION * n.item(), _MAX_DECREMENT)
    return np.minimum(_DECREMENT_PER_OBSERVATION * n, _MAX_DECREMENT)


def restore_infinities(values: Array) -> Array:
    """Return `values`, computed at a `limit_point`, with those beyond `INFINITY_THRESHOLD` made infinite."""
    return np.where(np.abs(values) > INFINITY_THRESHOLD, values * np.inf, values)
