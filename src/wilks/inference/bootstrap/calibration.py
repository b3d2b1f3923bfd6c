"""The bootstrap distribution of the root, shared between groups where it is pivotal. See docs/planning.md."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from wilks.errors import NonRegularError
from wilks.estimation.generating_model import GeneratingModel
from wilks.estimation.local_refits import can_refit_locally
from wilks.estimation.refit_cost import MAX_OPERATION_COUNT, count_refit_operations, select_replicate_count
from wilks.inference.bootstrap.roots import (
    compute_estimate_and_scale,
    compute_local_roots,
    compute_refitted_roots,
    has_likelihood_root,
)
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity
from wilks.models import barrier
from wilks.models.capabilities import Simulator, SupportsCovariates, SupportsSimulation, require_capability
from wilks.models.density_properties import find_location_parameters, find_scale_parameters
from wilks.models.parametrization import get_default_parametrization
from wilks.models.simulation.replicates import IS_SIMULATING, derive_seed
from wilks.models.solution import RowSolution, Solution, has_rows
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import get_diagonal
from wilks.numerics.progress import track_progress
from wilks.numerics.special import get_scipy_special
from wilks.numerics.work_budget import ACTIVE_BUDGET
from wilks.optimize.diagnosis import Status

DEFAULT_REPLICATES = 1999
_MIN_TAIL_REPLICATES = 2
"""However costly the replicates, this many are expected beyond each limit, since half of them may have no fit."""
_MIN_SHARING_GROUPS = 300
"""In a study with fewer groups, a few replicates for each cell cost less than a full set for each shape."""
_MAX_CELL_SIZE = 32
"""The samples of a study that share a distribution. Its error adds at most a sixth to the variance of a coverage."""
_MAX_CACHED_GROUPS = 32
"""The distributions of more groups take too much memory, and are simulated again for each request."""
_PIVOT_CHECK_REPLICATES, _PIVOT_TOLERANCE = 8, 1e-4
"""A root is pivotal if this many replicates reproduce it, to the solver's precision, at other parameter values."""
_SHARED_ROOT_DIGITS = 4
"""Shared roots are rounded, so that no result depends on which fit was the first to simulate them."""
_MAX_CACHE_ENTRIES = 50
"""Bounds a cache of distributions at some tens of megabytes."""
_SHAPE_GRID_SPACING = 0.25
"""Divided by sqrt(n), on the shape's link scale: about a quarter of its standard error."""
_REFERENCE_SAMPLE_SIZE, _MAX_REPLICATE_MULTIPLIER = 100, 10
"""A smaller sample gets proportionally more replicates for the same cost, up to this multiple."""
_CHECKED_TAIL, _MIN_TAIL_RATIO = 0.025, 0.8
"""A root is censored if this quantile is nearer to its median than this fraction of the normal's distance. With the
fewest replicates, that is two Monte Carlo standard errors."""

_Distributions: TypeAlias = dict[int, Array]
"""The sorted roots of the replicates, by the index of the quantity."""
DistributionCache: TypeAlias = dict[object, tuple[list[tuple[Array, Array]], Array]]
"""For a quantity and the options of its simulation: (groups, sorted roots) pairs, and where it is an exact pivot."""


class BootstrapCalibration:
    """The solution whose roots are calibrated, and their bootstrap distributions."""

    def __init__(self, fit: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> None:
        self.fit, self.quantities = fit, quantities
        self.replicates, self.seed = request.replicates, derive_seed(request.rng)
        self.min_replicates = select_replicate_count(np.inf, None, _MIN_TAIL_REPLICATES / request.tail_probability - 1)
        self.is_study = IS_SIMULATING.get() and self.replicates is None and len(fit.status) > 1
        self.design_keys = require_capability(fit.model, SupportsSimulation, "The bootstrap").compute_design_keys()
        self.solution, self.uses_barrier = fit, barrier.needs_barrier(fit)
        self._refit_plans: dict[int, tuple[bool, float]] = {}
        self.bounded_sides = np.zeros((len(quantities), len(fit.status)), dtype=np.intp)
        """1 where a quantity cannot be below its estimate, -1 where it cannot be above, and otherwise 0."""
        self.is_exact_pivot = np.zeros(self.bounded_sides.shape, dtype=bool)
        """Set by `iterate_distributions`."""
        self.has_distant_estimate = np.zeros(len(fit.status), dtype=bool)
        self.shape_parameter: str | None = None
        self.shape_cache: dict[tuple[float, ...], _Distributions] = {}
        if self.uses_barrier:
            self.solution = barrier.maximize_barrier_objective(fit)
            self.has_distant_estimate = barrier.find_distant_estimates(fit, self.solution)
            if request.side == "both":
                self.bounded_sides[:] = [barrier.find_bounded_side(fit, quantity.expr) for quantity in quantities]
            is_small_study = IS_SIMULATING.get() and len(fit.status) < _MIN_SHARING_GROUPS
            if self.design_keys is not None and has_rows(fit) and not is_small_study:
                self.shape_parameter = _find_single_shape_parameter(fit)
        values, errors = zip(*(compute_estimate_and_scale(self.solution, each) for each in quantities), strict=True)
        self.has_standard_error = np.isfinite(errors)
        self.is_infinite = np.isinf(values) & np.isin(fit.status, (Status.OK, Status.NON_REGULAR))
        if len(fit.status) == 1 and fit.status[0] == Status.BOUNDARY and not self.has_standard_error.all():
            raise NonRegularError(
                f"The estimate of {quantities[int(self.has_standard_error.argmin())].label} is on the boundary of its "
                'range, where the parametric bootstrap is not valid. Use method="auto".'
            )

    def _plan_refits(self, group: int) -> tuple[bool, float]:
        """Return whether the replicates of `group` are refitted locally, and the cost of each."""
        if group not in self._refit_plans:
            fit = self.fit.select_groups(np.array([group]))
            is_local = self.uses_barrier or can_refit_locally(fit)
            self._refit_plans[group] = is_local, count_refit_operations(fit, is_local)
        return self._refit_plans[group]

    def _find_max_replicates(self, group: int, index: int) -> float:
        """Return the limit on the default replicates of a group and a quantity: inf unless they are costly."""
        count = select_replicate_count(self._plan_refits(group)[1], self.quantities[index].expr, self.min_replicates)
        return count if count < DEFAULT_REPLICATES else np.inf

    def _compute_replicate_multiplier(self, group: int) -> int:
        """Return the multiple of the default replicates that a small sample with cheap refits can afford."""
        n, operation_count = self.fit.model.observation_counts[group], self._plan_refits(group)[1]
        affordable = MAX_OPERATION_COUNT / max(operation_count * DEFAULT_REPLICATES, 1)
        return max(int(min(_REFERENCE_SAMPLE_SIZE // n, affordable, _MAX_REPLICATE_MULTIPLIER)), 1)

    def iterate_distributions(self, cache: DistributionCache) -> Iterator[tuple[int, Array, Array]]:
        """Yield the index of a quantity, some groups, and the sorted roots of their replicates."""
        keys = [self._build_cache_key(quantity) for quantity in self.quantities]
        uncached: dict[int, list[tuple[Array, Array]]] = {}
        for index, key in enumerate(keys):
            if cached := cache.get(key):
                self.is_exact_pivot[index] = cached[1]
                yield from ((index, groups, roots) for groups, roots in cached[0])
            else:
                uncached[index] = []
        for index, groups, roots in self._simulate_all_groups(list(uncached)) if uncached else ():
            if keys[index]:
                uncached[index].append((groups, roots))
            yield index, groups, roots
        if ACTIVE_BUDGET.get():
            return  # Otherwise the same work would be charged less the next time, and could have another outcome.
        if len(cache) > _MAX_CACHE_ENTRIES:
            cache.clear()
        cache |= {keys[index]: (pairs, self.is_exact_pivot[index]) for index, pairs in uncached.items() if keys[index]}

    def _build_cache_key(self, quantity: Quantity) -> tuple[object, ...] | None:
        """Return all that the distributions of `quantity` depend on besides the fit, or None if they are not kept."""
        covariates = {} if quantity.at is None else quantity.at
        is_hashable = isinstance(covariates, dict) and all(map(np.isscalar, covariates.values()))
        is_small = len(self.fit.status) <= _MAX_CACHED_GROUPS and not IS_SIMULATING.get()
        if not (is_hashable and is_small and type(quantity) is Quantity):
            return None
        return quantity.expr, quantity.bounds, *covariates.items(), self.seed, self.replicates, self.min_replicates

    def _simulate_all_groups(self, indices: list[int]) -> Iterator[tuple[int, Array, Array]]:
        """Yield the same for the quantities at `indices`, sharing each simulation among as many groups as possible."""
        for index in indices:
            # A moment that is infinite in the generating model has no root there, so the normal limit is used.
            if len(groups := np.flatnonzero(self.is_infinite[index])):
                yield index, groups, get_scipy_special().ndtri(np.linspace(0, 1, DEFAULT_REPLICATES + 2)[1:-1])
        for groups in _track_if_several(self._partition_groups()):
            # In a study, a pivot's full set of replicates pays only if other groups share it.
            is_unshared = self.is_study and (len(groups) == 1 or self.design_keys is None)
            shared = {} if is_unshared else self._simulate_pivot_distributions(groups[0], indices)
            for index, roots in shared.items():
                self.is_exact_pivot[index, groups] = self.design_keys is not None
                yield index, groups, roots
            if not (others := [index for index in indices if index not in shared]):
                continue
            shape_indices = self._find_pivots(groups[0], others, self.shape_parameter) if self.shape_parameter else []
            cells = list(groups[:, None])
            if self.is_study and not shape_indices:
                cells = _split_into_cells(groups, self.solution.estimates_and_covariance[0])
            for cell in _track_if_several(cells):
                group = cell.min()
                defined = [index for index in others if self.has_standard_error[index, group]]
                for index, roots in self._simulate_group_distributions(group, defined, shape_indices).items():
                    yield index, cell[self.has_standard_error[index, cell]], roots

    def _partition_groups(self) -> list[Array]:
        """Return the classes of regular groups that share a sampling design, and each other group alone.

        The samples of a study all share one, so they are classed only by the kind of their estimates.
        """
        groups, status = np.flatnonzero(self.has_standard_error.any(0)), self.solution.status
        if self.is_study:
            keys = (2 * status + self.has_distant_estimate * (self.design_keys is None))[groups]
        elif self.design_keys is None:
            return list(groups[:, None])
        else:
            keys = np.where(status[groups] == Status.OK, self.design_keys[groups], -1 - groups)
        return [groups[keys == key] for key in np.unique(keys)]

    def _simulate_pivot_distributions(self, group: int, indices: list[int]) -> _Distributions:
        """Return the distributions of pivotal roots. Their only error is Monte Carlo, so they get more replicates."""
        solution = self.solution
        if solution.status[group] != Status.OK:
            return {}
        if has_rows(solution) and (solution.model.family.discrete or solution.model.dataset.is_truncated):
            return {}  # No root is a pivot if the values or the limits stay fixed while the parameters change.
        if not solution.has_batched_refits:
            return {}  # The check for a pivot would cost more refits than it saves.
        limits = {index: self._find_max_replicates(group, index) for index in indices}
        if self.design_keys is None and not self.has_distant_estimate[group]:
            # A pivot would be shared with no other group, so it matters only if it gets more replicates.
            indices = [index for index in indices if self.replicates is None and limits[index] == np.inf]
        if not indices:
            return {}
        truth = GeneratingModel.from_solution(solution, group)
        if not has_rows(solution):  # Replicates may be costly, and there is no family to cache them in.
            return self._simulate_distributions(truth, group, self._find_pivots(group, indices), 1)
        model, n = solution.model, solution.model.observation_counts[group]
        estimator = solution.specification.estimator, solution.specification.use_sandwich
        design = (*model.fixed_parameters.items(), *estimator, n, self.replicates, self.seed)
        keys = {index: (*design, self.quantities[index].expr, limits[index]) for index in indices}
        cache: dict[object, Array] = {}
        if self.design_keys is not None and not isinstance(model, SupportsCovariates):
            cache = model.family.get_cached(BootstrapCalibration, dict)
        distributions = {index: roots for index, key in keys.items() if (roots := cache.get(key)) is not None}
        if uncached := [index for index in indices if index not in distributions]:
            pivots = self._find_pivots(group, uncached)
            simulated = self._simulate_distributions(truth, group, pivots, self._compute_replicate_multiplier(group))
            if len(cache) > _MAX_CACHE_ENTRIES:
                cache.clear()
            for index, roots in simulated.items():
                distributions[index] = cache[keys[index]] = roots.round(_SHARED_ROOT_DIGITS)
        return distributions

    def _find_pivots(self, group: int, indices: list[int], constant_parameter: str | None = None) -> list[int]:
        """Return the `indices` whose roots, with common random numbers, depend only on `constant_parameter`."""
        truth = GeneratingModel.from_solution(self.solution, group)
        errors = np.sqrt(get_diagonal(self.solution.covariance[..., [group]]))
        shift = np.minimum(errors, truth.model.max_step / 3) * np.cos(np.arange(1, len(errors) + 1))[:, None]
        if constant_parameter and has_rows(self.solution):
            shift[list(self.solution.model.parametrization.links).index(constant_parameter)] = 0.0
        roots, shifted_roots = (
            self._simulate_roots(
                source, group, source.build_simulator(allow_subsample=True), indices, _PIVOT_CHECK_REPLICATES
            )
            for source in (truth, truth._replace(point=truth.point + shift))
        )
        is_pivot = (np.abs(roots - shifted_roots) < _PIVOT_TOLERANCE).all(1)
        return [index for index, is_same in zip(indices, is_pivot, strict=True) if is_same]

    def _simulate_group_distributions(self, group: int, indices: list[int], shape_indices: list[int]) -> _Distributions:
        """Return the distributions of one group's non-pivotal roots.

        Where the barrier objective's maximum is far from the estimate, half of the replicates are drawn at each.
        """
        sources = (self.solution, self.fit) if self.has_distant_estimate[group] else (self.solution,)
        by_shape = [index for index in indices if index in shape_indices]
        others = [index for index in indices if index not in shape_indices]
        merged: _Distributions = {}
        for source in sources:
            truth, multiplier = GeneratingModel.from_solution(source, group), 1 / len(sources)
            if self.is_study:
                # A study averages over many cells' intervals, so each needs only a few replicates of its own.
                fraction = (self.min_replicates + 1) / (DEFAULT_REPLICATES + 1)
                distributions = self._simulate_distributions(truth, group, others, fraction, self.seed + 1 + int(group))
            else:
                distributions = self._simulate_distributions(truth, group, others, multiplier)
            if by_shape and has_rows(source):
                distributions |= self._simulate_shape_distributions(source, group, by_shape, multiplier)
            for index, roots in distributions.items():
                merged[index] = _merge_conservative_tails(merged[index], roots) if index in merged else roots
        return merged

    def _simulate_shape_distributions(
        self, source: RowSolution, group: int, indices: list[int], multiplier: float
    ) -> _Distributions:
        """Return distributions that depend only on `shape_parameter`, which is rounded to a grid that groups share."""
        assert self.shape_parameter is not None
        model, n = source.model, source.model.observation_counts[group]
        links, spacing = model.parametrization.links, _SHAPE_GRID_SPACING / np.sqrt(n)
        values = model.parametrization.compute_parameter_values(
            model.reference_values[:, group], source.point[:, group]
        )
        link, shape = links[self.shape_parameter], values[self.shape_parameter]
        position = float(link.compute_step(link.compute_reference_value(link.typical_value), shape) / spacing)
        if (key := (n, round(position), multiplier, *indices)) not in self.shape_cache:
            if self.fit.model.constrained_parameter_count:
                # With an endpoint at the data, replicates are cheap and the root is nearly pivotal.
                multiplier *= self._compute_replicate_multiplier(group)
            truth = GeneratingModel.from_solution(source, group)
            is_shape = np.array([[name == self.shape_parameter] for name in links])
            truth = truth._replace(point=truth.point + is_shape * (round(position) - position) * spacing)
            simulated = self._simulate_distributions(truth, group, indices, multiplier)
            self.shape_cache[key] = {index: roots.round(_SHARED_ROOT_DIGITS) for index, roots in simulated.items()}
        return self.shape_cache[key]

    def _simulate_distributions(
        self, truth: GeneratingModel, group: int, indices: list[int], multiplier: float, seed: int | None = None
    ) -> _Distributions:
        """Simulate the roots, conditionally on a fit. A quantity for which most replicates fail is omitted."""
        if not indices:
            return {}
        if self.uses_barrier and has_rows(self.fit) and self.fit.model.family.discrete:
            # A discrete endpoint must be an integer, as it is at the reference values.
            truth = truth._replace(point=0 * truth.point)
        simulator, n = truth.build_simulator(allow_subsample=True), truth.model.observation_counts[0]
        default_count = round((DEFAULT_REPLICATES + 1) * multiplier) - 1
        counts = {
            index: self.replicates or int(min(default_count, self._find_max_replicates(group, index)))
            for index in indices
        }
        simulated: _Distributions = {}
        for count in set(counts.values()):
            selected = [index for index in indices if counts[index] == count]
            simulated.update(
                zip(selected, self._simulate_roots(truth, group, simulator, selected, count, seed), strict=True)
            )
        distributions = {}
        for index, all_roots in simulated.items():
            roots = np.sort(all_roots[~np.isnan(all_roots)])
            if simulator.n < n and not self.uses_barrier and not self.fit.specification.use_sandwich:
                # The replicates are subsamples, and the departure from normality is of order 1 / sqrt(n).
                # With clusters or weights it depends on those instead, which a subsample preserves.
                normal = get_scipy_special().ndtri(np.arange(1, len(roots) + 1) / (len(roots) + 1))
                roots = normal + (roots - normal) * np.sqrt(simulator.n / n)
            if 2 * len(roots) >= len(all_roots):
                is_nearly_normal = not self.uses_barrier and has_likelihood_root(self.solution, self.quantities[index])
                distributions[index] = _restore_censored_tails(roots) if is_nearly_normal else roots
        return distributions

    def _simulate_roots(
        self,
        truth: GeneratingModel,
        group: int,
        simulator: Simulator,
        indices: list[int],
        count: int,
        seed: int | None = None,
    ) -> Array:
        local_roots = partial(compute_local_roots, self.solution.objective_factory)
        compute_roots: Callable[..., Array] = local_roots if self._plan_refits(group)[0] else compute_refitted_roots
        statistic = partial(compute_roots, truth, [self.quantities[index] for index in indices])
        return simulator.run_replicates(statistic, count, self.seed if seed is None else seed, "Bootstrap")


def _track_if_several(items: list[Array]) -> Iterator[Array]:
    return iter(track_progress(items, "Bootstrap", len(items)) if len(items) > 1 else items)


def _split_into_cells(groups: Array, estimates: Array, depth: int = 0) -> list[Array]:
    """Return cells of `groups` with similar `estimates`, by halving them at the median of each parameter in turn."""
    if len(groups) <= _MAX_CELL_SIZE:
        return [groups]
    ordered = groups[np.argsort(estimates[depth % len(estimates), groups], kind="stable")]
    return [cell for half in np.array_split(ordered, 2) for cell in _split_into_cells(half, estimates, depth + 1)]


def _merge_conservative_tails(first: Array, second: Array) -> Array:
    """Return the quantiles of two sorted samples, taking the more extreme one in each tail."""
    levels = np.linspace(0, 1, len(first))
    second = np.quantile(second, levels)
    return np.where(levels < 0.5, np.minimum(first, second), np.maximum(first, second))


def _restore_censored_tails(roots: Array) -> Array:
    """Return sorted likelihood roots in which a tail that is far shorter than the normal's is replaced by that.

    Near a boundary of the parameters, the replicates' estimates stop there, and so do their roots. The root at a
    confidence limit on the other side has no such bound.
    """
    levels, median = np.arange(1, len(roots) + 1) / (len(roots) + 1), np.median(roots)
    normal, rank = get_scipy_special().ndtri(levels), int(_CHECKED_TAIL * len(roots))
    is_lower_short, is_upper_short = (roots - median)[[rank, -1 - rank]] / normal[[rank, -1 - rank]] < _MIN_TAIL_RATIO
    lower = np.minimum(roots, normal + min(median, 0.0)) if is_lower_short else roots
    upper = np.maximum(roots, normal + max(median, 0.0)) if is_upper_short else roots
    return np.where(levels < 0.5, lower, upper)


def _find_single_shape_parameter(solution: RowSolution) -> str | None:
    """Return the free parameter of a continuous family that is neither a location nor a scale, if it is unique."""
    parametrization = get_default_parametrization(solution.model.family)
    names = parametrization.links.keys()
    shapes = names - {*find_location_parameters(parametrization), *find_scale_parameters(parametrization)}
    is_unique = len(shapes) == 1 < len(names) and shapes <= solution.model.parametrization.links.keys()
    return shapes.pop() if is_unique and not parametrization.family.discrete else None
