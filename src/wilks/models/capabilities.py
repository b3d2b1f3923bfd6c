"""What a `Model` may offer beyond its likelihood. Callers test with `isinstance`, or call `require_capability`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar, cast

import numpy as np

from wilks.data.batches import ObservationBatch
from wilks.data.dataset import UPPER, Dataset
from wilks.errors import DataError
from wilks.families.density import CAUSE
from wilks.families.family import Family, Values
from wilks.models.base import Model, ParametrizedModel
from wilks.models.parametrization import Parametrization
from wilks.numerics.arrays import Array, Numeric
from wilks.symbolic.kernels import Names, RowsKernel

if TYPE_CHECKING:
    from wilks.data.designs.specification import DesignSpecification, EncodedRows
    from wilks.data.table import Table

_CapabilityT = TypeVar("_CapabilityT")


def describe_requirement(model: Model, capability: Any) -> str:
    """Return why a feature that needs `capability` does not apply to `model`, as the predicate of a sentence."""
    has_it_without_effects = isinstance(get_conditional_model(model), capability)
    return "is not available with random terms." if has_it_without_effects else str(capability.requirement)


def require_capability(model: Model, capability: Callable[..., _CapabilityT], feature: str) -> _CapabilityT:
    """Return `model` if it has `capability`; otherwise raise DataError, naming `feature` and what it requires."""
    if not isinstance(model, cast(Any, capability)):
        raise DataError(f"{feature} {describe_requirement(model, capability)}")
    return cast(_CapabilityT, model)


class ScoreProducts(Protocol):
    """Sums over independent units of (score at a base point) * (log-likelihood, score) at another point."""

    base_products: Array
    """(coordinates, 1 + coordinates, groups): the products at the base point itself."""

    def __call__(self, point: Array, groups: Array) -> Array:
        """Return the products at each column of `point`: (coordinates, 1 + coordinates, problems)."""


class SupportsScores(Model):
    """The log-likelihood is a sum over independent units. For r*, the score test and the sandwich covariance."""

    requirement: ClassVar[str] = (
        "needs the distribution of the data, with a score for each independent unit, and this fit has only a "
        'likelihood. Use method="auto", or for independent rows wilks.fit with a wilks.Family.'
    )

    @abstractmethod
    def build_score_products(self, point: Array, observed: bool = False) -> ScoreProducts:
        """Return the products about `point`: expectations where reliable, else (or if `observed`) empirical sums."""

    @abstractmethod
    def compute_expected_information(self, point: Array) -> Array:
        """Return the expected information at a point in each group, or raise DataError if it is undefined."""

    @abstractmethod
    def compute_score_variance(self, point: Array, groups: Array) -> Array:
        """Return the expected information at each column of `point`, or if undefined its empirical estimate."""

    @abstractmethod
    def sum_score_outer_products(self, point: Array) -> tuple[Array, Array]:
        """Return the sum of the units' score outer products, and the number of units in each group."""

    def count_informative_units(self) -> Array:
        """Return the effective sample size of each group, which bounds the r* correction."""
        return self.observation_counts


class Simulator(Protocol):
    """Draws replicate data sets from one group's model at one point."""

    n: int
    """The number of observations in a replicate: fewer than in the data if they were subsampled."""
    elements_per_replicate: int
    """The number of array elements that one replicate occupies."""

    def draw_replicates(self, count: int, rng: np.random.Generator) -> Any:
        """Return `count` replicates as one batch, which has a `group_count` and which an estimator can fit."""

    def run_replicates(self, statistic: Callable[[Any], Array], replicates: int, seed: int, purpose: str) -> Array:
        """Apply `statistic` to batches of replicates, and concatenate the results on the last axis."""


class SupportsSimulation(Model):
    """Replicate data can be drawn. For the bootstrap, coverage, power and goodness of fit."""

    requirement: ClassVar[str] = (
        "needs the distribution of the data, and this fit has only a likelihood. "
        "Pass data= and simulate= to fit_likelihood, or for independent rows use wilks.fit with a wilks.Family."
    )

    @abstractmethod
    def build_simulator(
        self, point: Array, allow_subsample: bool = False, allow_frequency_table: bool = True
    ) -> Simulator:
        """Return the simulator of a single group at `point`. The flags permit cheaper, equivalent replicates."""

    def compute_design_keys(self) -> Array | None:
        """Return keys that are equal for groups with the same sampling design, or None if no groups share one."""
        return None

    def align_replicates(self, replicate_model: Self) -> Self:
        """Return the fitted `replicate_model` with each periodic parameter in the period nearest to this model's."""
        return replicate_model


class SupportsComponents(Model):
    """The log-likelihood is a sum of labeled models. For the targets of each one's distribution."""

    @property
    @abstractmethod
    def components(self) -> Mapping[str, tuple[Model, Mapping[str, str]]]:
        """For each label: the model, and the name in this model of each of its parameters."""


class SupportsRows(ParametrizedModel):
    """Each row of `dataset` has a distribution in `family`. For distribution targets, prediction and residuals."""

    requirement: ClassVar[str] = (
        "needs the distribution of the data, and this fit has only a likelihood. "
        "For independent rows, use wilks.fit with a wilks.Family."
    )

    parametrization: Parametrization
    dataset: Dataset

    @property
    def family(self) -> Family:
        """The family in its reported parameters. `parametrization.family` is in the working parameters."""
        return self.parametrization.public_family

    @property
    def has_scalar_rows(self) -> bool:
        """Whether each row is one value, so that it has a distribution function and quantiles."""
        return not self.parametrization.family.is_vector

    @property
    def has_iid_rows(self) -> bool:
        """Whether the rows of a group are scalars with one distribution, before any censoring."""
        return self.has_scalar_rows and not has_row_specific_distributions(self.dataset)

    @property
    @abstractmethod
    def has_sufficient_statistics(self) -> bool:
        """Whether an evaluation reads only totals that were computed once, as in an exponential family."""

    @property
    def has_sparse_scores(self) -> bool:
        """Whether `build_score_matrix` of all rows is a sparse array, which takes little memory to keep."""
        return False

    @abstractmethod
    def with_dataset(self, dataset: Dataset, reference_values: Array) -> Self:
        """Return the same model for other rows."""

    @abstractmethod
    def sum_over_chunks(self, summand: Callable[[Any], Any]) -> Any:
        """Return the sum of `summand(model of a chunk)` over the chunks of the data."""

    def locate_groups(self, groups: Array) -> Iterator[tuple[int, Array | slice, Array]]:
        """Yield (batch index, problem indices, their rows in the batch) for each batch with some of `groups`."""
        dataset, order = self.dataset, None
        for index, batch in enumerate(dataset.observation_batches):
            if len(batch.groups) == dataset.group_count:
                yield index, slice(None), groups
            elif len(batch.groups) == 1:
                order = np.argsort(groups, kind="stable") if order is None else order
                first, last = np.searchsorted(groups, [batch.groups[0], batch.groups[0] + 1], sorter=order)
                if last > first:
                    yield index, order[first:last], np.zeros(last - first, dtype=np.intp)
            else:
                group_rows = np.minimum(np.searchsorted(batch.groups, groups), len(batch.groups) - 1)
                if len(problems := np.flatnonzero(batch.groups[group_rows] == groups)):
                    yield index, problems, group_rows[problems]

    def compute_row_parameters(self, point: Array) -> Values:
        """Return the parameters of `parametrization.family` in each row, for a point in each group."""
        groups = self.dataset.compute_group_indices()
        return self.parametrization.compute_parameter_values(
            self.reference_values[:, groups], self.compute_row_steps(point, groups), self.dataset.offset_columns
        )

    def compute_row_arguments(self, point: Array) -> dict[str, Numeric]:
        """Return `compute_row_parameters` and the further columns that determine a row's distribution, as trials do."""
        columns = {name: self.dataset.columns[name] for name in self.parametrization.family.columns[1:]}
        return {**self.compute_row_parameters(point), **columns}

    def compute_row_steps(self, point: Array, groups: Array) -> Numeric:
        """Return the parametrization's steps in each row, given the rows' `groups`."""
        return point[:, groups]

    def build_score_kernel(self, kind: int) -> tuple[RowsKernel, Names]:
        """Return the kernel of the log-likelihood and the score of a row of this `kind`, and its data columns."""
        return self.parametrization.build_rows_kernel(kind, order=1), self.parametrization.get_loglik_term(kind)[1]

    def compute_observation_steps(self, batch: ObservationBatch, point: Array, group_rows: Array) -> Numeric:
        """Return the steps in `group_rows` of `batch`, each broadcastable to (problems, observations)."""
        return point[:, :, None]

    def compute_observation_scores(
        self, batch: ObservationBatch, group_rows: Array, step_scores: list[Numeric]
    ) -> list[Numeric]:
        """Apply the chain rule to each observation's derivatives in the steps, giving those in the coordinates."""
        return step_scores


class SupportsCovariates(SupportsRows):
    """The rows' parameters are functions of covariates. For coefficients, terms and prediction at new rows."""

    requirement: ClassVar[str] = "needs a regression, and this fit has no covariates."

    design: DesignSpecification
    """How a table's columns become design matrices."""
    modeled_parameter: str
    """The parameter that takes the main formula, the link and the offset."""

    @abstractmethod
    def get_coordinate_spans(self) -> Mapping[str, slice]:
        """Return the coordinates of each free parameter of the family, in the order of the parametrization's steps."""


class SupportsRandomEffects(Model):
    """Rows are independent given normal effects of the levels of grouping factors, which are integrated out."""

    requirement: ClassVar[str] = 'needs a formula with a random term, such as "y ~ x + (1|batch)".'

    conditional_model: SupportsCovariates
    """The rows with effects of 0. Its coordinates are the first of this model's."""
    level_counts: Mapping[str, Array]
    """For each grouping factor, the number of its levels in each group."""
    predictor_names: tuple[str, ...]
    """The parameters of the family to whose links the effects are added."""
    regression_size: int
    """The number of coordinates of `conditional_model`."""

    @property
    def min_level_counts(self) -> Array:
        """In each group, the number of levels of the factor that has the fewest."""
        counts: Array = np.min(list(self.level_counts.values()), 0)
        return counts

    @property
    @abstractmethod
    def coefficient_span(self) -> slice:
        """The coordinates of the formula's coefficients."""

    @property
    @abstractmethod
    def has_nuisance_parameters(self) -> bool:
        """Whether the family has a free parameter besides the coefficients, such as sigma."""

    @property
    @abstractmethod
    def effect_covariates(self) -> tuple[str, ...]:
        """The covariates that have random slopes."""

    @property
    @abstractmethod
    def is_meta_analysis(self) -> bool:
        """Whether the model is a mean and one factor's intercepts, for normal rows whose sds are known."""

    @property
    @abstractmethod
    def supports_reml(self) -> bool:
        """Whether the rows are jointly normal, and in memory, so that the model can be refitted by REML."""

    @property
    @abstractmethod
    def sd_names(self) -> list[str]:
        """The parameters that are sds of effects."""

    @abstractmethod
    def validate_nested_terms(self, larger: Model) -> None:
        """Raise DataError unless `larger` has all of this model's random terms."""

    @abstractmethod
    def describe_integration(self) -> str:
        """Return how the effects are integrated out, or nothing if that is exact."""

    @abstractmethod
    def find_named_factors(self, at: Mapping[str, Any] | None) -> list[str]:
        """Return the grouping factors of which `at` gives a level."""

    @abstractmethod
    def add_effect_covariates(self, rows: EncodedRows, table: Table) -> EncodedRows:
        """Return `rows` with the `effect_covariates` of `table`, as designs that are named after a target's symbols."""

    @abstractmethod
    def compute_population_parameters(self, point: Array, row_indices: Array) -> tuple[Values, Array]:
        """Return the family's arguments in one group's rows, (nodes, rows), and the weights of those effects."""

    @abstractmethod
    def compute_log_prior(self, point: Array, groups: Array) -> Array:
        """Return the log-density, in the coordinates, of a prior whose credible limits are confidence limits."""

    @abstractmethod
    def compute_coefficient_covariance(self, point: Array, groups: Array) -> Array:
        """Return the covariance of the coordinates `coefficient_span` if all others were known."""


def get_conditional_model(model: Model) -> Model:
    """Return the model of the rows given any random effects. It has the family, the data and the design."""
    return model.conditional_model if isinstance(model, SupportsRandomEffects) else model


def has_row_specific_distributions(dataset: Dataset) -> bool:
    """Return whether rows of one group can have different distributions."""
    return bool(dataset.designs) or len(dataset.columns.keys() - {"x", UPPER, CAUSE}) > 0
