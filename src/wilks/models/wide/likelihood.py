"""`WideLikelihood`: a regression in which some parameters have a `SparseDesign`, evaluated without a dense matrix."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from wilks.data.dataset import Dataset
from wilks.data.deferred_designs import DeferredDesigns, get_stored_designs
from wilks.data.designs.sparse_design import (
    ColumnBlock,
    Indicators,
    SparseDesign,
    count_columns,
    require_dense_size,
    sum_columns,
)
from wilks.data.designs.wide_encoder import WideEncoder
from wilks.models.pointwise import build_score_matrix, compute_row_scores
from wilks.models.regression.chain_rule import run_kernel_with_saturation
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.numerics.arrays import BLOCK_SIZE, Array, Numeric, lazy_property
from wilks.optimize.objective import ObjectiveEvaluation, stack_outputs
from wilks.symbolic.graph import Expr, Symbol
from wilks.symbolic.kernels import build_rows_kernel

_UNPICKLED_CACHES = ("evaluate_rows", "step_designs", "column_blocks")


class WideLikelihood(RegressionLikelihood):
    """Its information is block diagonal in the levels of the widest factor. Inherited methods expand the designs."""

    def with_dataset(self, dataset: Dataset, reference_values: Array) -> RegressionLikelihood:  # type: ignore[override]
        is_wide = isinstance(dataset.designs, DeferredDesigns)
        return (WideLikelihood if is_wide else RegressionLikelihood)(self.regression, dataset, reference_values)

    def select_rows(self, rows: Array) -> WideLikelihood:
        """Return the model of these `rows` of one group."""
        subset = self.with_dataset(self.dataset.select_rows(rows), self.reference_values)
        assert isinstance(subset, WideLikelihood)
        return subset

    @lazy_property
    def step_designs(self) -> list[SparseDesign]:
        """The design of each step. That of a parameter without covariates is a constant."""
        return self._wrap_designs(get_stored_designs(self.dataset.designs), self.dataset.row_count)

    def _wrap_designs(self, designs: Mapping[str, Any], row_count: int) -> list[SparseDesign]:
        ones = np.ones((1, row_count))
        stored = (designs.get(name, ones) for name, _, _ in self.coordinate_blocks)
        return [SparseDesign((), design) if isinstance(design, np.ndarray) else design for design in stored]

    @property
    def sparse_design(self) -> SparseDesign:
        """The design of the modeled parameter."""
        return self.step_designs[self.modeled_index]

    @property
    def modeled_index(self) -> int:
        """The index of the modeled parameter among the steps."""
        return list(self.parametrization.links).index(self.modeled_parameter)

    @property
    def can_saturate(self) -> bool:
        """Whether the modeled parameter is on a link that takes the bounds of its range to infinity."""
        return self.coordinate_blocks[self.modeled_index].can_saturate

    @lazy_property
    def level_steps(self) -> list[int]:
        """The indices of the steps whose designs begin with the widest factor."""
        keys = {
            index: (design.column_offsets[1], encoder.widest_factor)
            for index, (design, block) in enumerate(zip(self.step_designs, self.coordinate_blocks, strict=True))
            if isinstance(encoder := self.encoders.get(block.parameter), WideEncoder)
        }
        widest = max(keys.values(), key=lambda key: key[0])
        return [index for index, key in keys.items() if key == widest]

    @property
    def widest_factor(self) -> Indicators:
        return self.step_designs[self.level_steps[0]].factors[0]

    @lazy_property
    def level_indices(self) -> Array:
        """The coordinate of each level of the widest factor: (`level_steps`, levels)."""
        starts = np.array([[self.coordinate_blocks[index].span.start] for index in self.level_steps])
        return starts + np.arange(count_columns(self.widest_factor))

    @lazy_property
    def elimination_order(self) -> Array:
        """The coordinate of each column of `column_blocks`."""
        indices = np.concatenate([np.arange(span.start, span.stop) for _, span, _ in self.coordinate_blocks])
        return np.concatenate([self.level_indices.ravel(), indices[~np.isin(indices, self.level_indices)]])

    @lazy_property
    def column_blocks(self) -> list[tuple[int, ColumnBlock]]:
        """The blocks of columns, each with the index of its step. The widest factor's come first."""
        return self.build_column_blocks(get_stored_designs(self.dataset.designs), self.dataset.row_count)

    def build_column_blocks(self, designs: Mapping[str, Any], row_count: int) -> list[tuple[int, ColumnBlock]]:
        """Return `column_blocks` for the `designs` of any rows."""
        blocks = [design.blocks for design in self._wrap_designs(designs, row_count)]
        levels = [(index, blocks[index].pop(0)) for index in self.level_steps]
        return levels + [(index, block) for index, own_blocks in enumerate(blocks) for block in own_blocks]

    @lazy_property
    def evaluate_rows(self) -> RowEvaluator:
        return RowEvaluator(self, order=2)

    @property
    def has_sufficient_statistics(self) -> bool:
        return False

    @property
    def has_sparse_scores(self) -> bool:
        return self.dataset.group_count == 1 and self.dataset.chunks is None

    @property
    def has_fixed_curvature(self) -> bool:
        """Whether the rows' curvatures do not depend on the response, as under a canonical link."""
        space, name = self.parametrization, self.modeled_parameter
        is_default_link = space.links[name].link == space.base_parametrization.links[name].link
        return self.family.traits.has_canonical_link and is_default_link and self.dataset.kinds is None

    def count_biasing_levels(self) -> int:
        """Return the number of level effects that bias the other estimates, and at least 1. A Poisson's do not."""
        if self.has_fixed_curvature and self.parametrization.links[self.modeled_parameter].link == "log":
            return 1
        return sum(design.column_offsets[-1] for design in self.step_designs)

    def compute_steps(self, point: Array) -> list[Numeric]:
        """Return each parameter's step in each row, or the one that the rows share, for a vector `point`."""
        return [
            design.compute_predictors(point[span]) if name in self.encoders else point[span.start]
            for design, (name, span, _) in zip(self.step_designs, self.coordinate_blocks, strict=True)
        ]

    def compute_row_steps(self, point: Array, groups: Array) -> Numeric:
        if point.shape[1] == 1:
            return [np.broadcast_to(step, len(groups)) for step in self.compute_steps(point[:, 0])]
        steps = [
            self.select_groups(np.array([group])).compute_row_steps(point[:, [group]], np.zeros(size, dtype=np.intp))
            for group, size in enumerate(self.dataset.group_sizes.tolist())
        ]
        return list(np.hstack(steps))

    def sum_scores(self, step_scores: Array) -> Array:
        """Apply the chain rule to `step_scores`, (steps, rows), and sum over the rows."""
        score, sums = np.empty(len(self.names)), [sum_columns(block, step_scores[a]) for a, block in self.column_blocks]
        score[self.elimination_order] = np.concatenate(sums)
        return score

    def compute_loglik(self, point: Array, groups: Array) -> Array:
        if self.dataset.group_count > 1:
            models = (self.select_groups(group) for group in groups[:, None])
            return np.hstack([model.compute_loglik(point[:, [i]], 0 * groups[:1]) for i, model in enumerate(models)])
        weights = 1.0 if self.dataset.weights is None else self.dataset.weights
        return np.array([(self.evaluate_rows(self.compute_steps(column))[0] * weights).sum() for column in point.T])

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        require_dense_size(len(self.names))
        return super().__call__(point, groups)

    @lazy_property
    def sparse_transforms(self) -> dict[str, Any]:
        """The `coefficient_transform` of each encoder, as a CSR array."""
        return {
            name: e.sparse_transform if isinstance(e, WideEncoder) else sparse.csr_array(e.coefficient_transform)
            for name, e in self.encoders.items()
        }

    def compute_sparse_parameters(self, point: Array) -> tuple[Array, Any]:
        """Return the results of `compute_parameters` for a vector `point`, with the Jacobian as a CSR array."""
        space, values, blocks = self.parametrization, np.empty(len(point)), {}
        steps = [point[span.start] for _, span, _ in self.coordinate_blocks]
        shared = stack_outputs(space.reported_kernel(self.reference_values, steps), 1) if space.names else np.zeros(0)
        for index, (name, span, _) in enumerate(self.coordinate_blocks):
            if name in self.encoders:
                blocks[span.start] = transform = self.sparse_transforms[name]
                values[span] = transform @ point[span] + self._compute_reference_coefficients(name)[:, 0]
            else:
                own = shared.reshape(len(space.names), -1)[space.names.index(name)]
                values[span], blocks[span.start] = own[0], own[None, None, 1 + index]
        return values, sparse.csr_array(sparse.block_diag([blocks[start] for start in sorted(blocks)]))

    def express_in_parameters(self, form: Array) -> tuple[Array, Array, Array]:
        from scipy.sparse.linalg import norm, spsolve

        values, jacobian = self.compute_sparse_parameters(np.zeros(len(form)))
        return values, spsolve(jacobian.T, form), norm(jacobian, axis=1)

    def _build_linear_form(self, multipliers: Mapping[Symbol, float]) -> tuple[Array, Array]:
        weights, form, constant = np.zeros(len(self.names)), np.zeros(len(self.names)), np.zeros(1)
        weights[[self.names.index(symbol.name) for symbol in multipliers]] = list(multipliers.values())
        for name, transform in self.sparse_transforms.items():
            span = self.get_coordinate_spans()[name]
            form[span] = weights[span] @ transform
            constant = constant + weights[span] @ self._compute_reference_coefficients(name)
        return form, constant

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k not in _UNPICKLED_CACHES}


@build_score_matrix.register
def _build_sparse_score_matrix(model: WideLikelihood, point: Array) -> Any:
    if point.shape[1] > 1:
        return compute_row_scores(model, point)
    step_scores = RowEvaluator(model, order=1)(model.compute_steps(point[:, 0]))[1:]
    indices = sorted(range(len(step_scores)), key=lambda index: model.coordinate_blocks[index].span.start)
    blocks = [model.step_designs[index].to_csr(step_scores[index]) for index in indices]
    return (sparse.hstack(blocks, format="csr") if len(blocks) > 1 else blocks[0]).T


class RowEvaluator:
    """Each row's unweighted log-likelihood, or another `term`, followed by its derivatives up to `order`."""

    def __init__(self, model: RegressionLikelihood, order: int, term: Expr | None = None) -> None:
        space, dataset, self.blocks = model.parametrization, model.dataset, []
        self.reference_values, self.coordinate_blocks = tuple(model.reference_values.flat), model.coordinate_blocks
        self.shape = sum(len(space.step_symbols) ** power for power in range(order + 1)), dataset.row_count
        for batch in dataset.observation_batches:
            columns = space.find_columns(own_term := model.get_loglik_term(batch.kind) if term is None else term)
            kernel = build_rows_kernel(own_term, columns, space.reference_symbols, space.step_symbols, order)
            indices = np.arange(dataset.row_count)[batch.rows]
            for start in range(0, len(indices), BLOCK_SIZE):
                span = slice(start, start + BLOCK_SIZE)
                rows = span if len(indices) == dataset.row_count else indices[span]
                precomputed = kernel.prepare([dataset.columns[name][rows] for name in columns], self.reference_values)
                self.blocks.append((kernel, rows, precomputed))

    def __call__(self, steps: Sequence[Numeric], handle_overflow: bool = True) -> Array:
        result = np.zeros(self.shape)
        for kernel, rows, precomputed in self.blocks:
            inputs = precomputed, self.reference_values, [step[rows] if np.ndim(step) else step for step in steps]
            for target, output in zip(result, kernel.evaluate(*inputs), strict=True):
                target[rows] = output
            if handle_overflow and not math.isfinite(result[:, rows].sum()):
                result[:, rows] = run_kernel_with_saturation(kernel, *inputs, self.coordinate_blocks)
        return result
