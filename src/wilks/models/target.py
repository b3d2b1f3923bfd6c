"""A quantity of interest as a function of the solver's coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from wilks.numerics.arrays import Array
from wilks.numerics.linalg import get_identity_matrix
from wilks.numerics.work_budget import ACTIVE_BUDGET
from wilks.optimize.objective import ObjectiveEvaluation, stack_outputs
from wilks.symbolic.calculus import build_derivatives, differentiate
from wilks.symbolic.cost import count_call_overhead
from wilks.symbolic.emit import compile_expressions
from wilks.symbolic.graph import Expr, Number
from wilks.symbolic.kernels import Kernel, Names


class LinearForms(NamedTuple):
    """Linear forms in the coordinates `span`: one for each column of `multipliers`, which may be sparse."""

    span: slice
    multipliers: Any


@lru_cache(maxsize=1024)
def compile_kernel(expr: Expr, constants: Names, forms: Names, order: int) -> Kernel:
    """Return the function from the values of `constants` and `forms` to `expr` and its derivatives up to `order`."""
    return compile_expressions(tuple(build_derivatives(expr, forms, order)), constants, forms)


@lru_cache(maxsize=1024)
def _find_single_form(expr: Expr, forms: Names) -> int | None:
    """Return the index of the only one of `forms` that occurs in `expr`, or None."""
    used = [index for index, name in enumerate(forms) if name in expr.free_names]
    return used[0] if len(used) == 1 else None


@dataclass
class Target:
    """`expr` is in the `constants`, whose values are (constants, groups), and in linear `forms` of the coordinates.

    `matrix` is (forms, coordinates); without one, the forms are the coordinates themselves.
    """

    expr: Expr
    constants: Names
    values: Array
    forms: Names
    matrix: Array | None = None
    is_increasing: bool = False
    """Whether the target is known to increase along its `direction`."""

    def _run_kernel(self, point: Array, groups: Array, order: int) -> Array:
        """Return the value and its derivatives in the forms up to `order`, packed on the first axis."""
        forms = point if self.matrix is None else self.matrix @ point
        values = self.values[:, 0] if self.values.shape[1] == 1 else self.values.take(groups, axis=1)
        kernel = compile_kernel(self.expr, self.constants, self.forms, order)
        return stack_outputs(kernel(values, forms.flat if len(groups) == 1 else forms), len(groups))

    def compute_value(self, point: Array, groups: Array) -> Array:
        """Return the value at each column of `point`."""
        value: Array = self._run_kernel(point, groups, 0)[0]
        return value

    def compute_value_and_gradient(self, point: Array, groups: Array) -> tuple[Array, Array]:
        """Return the value and the gradient in the coordinates."""
        outputs = self._run_kernel(point, groups, 1)
        return outputs[0], outputs[1:] if self.matrix is None else self.matrix.T @ outputs[1:]

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        if budget := ACTIVE_BUDGET.get():
            budget.charge_operations(self.count_call_operations())
        evaluation = ObjectiveEvaluation(self._run_kernel(point, groups, 2), len(self.forms))
        if self.matrix is None:
            return evaluation
        curvature = np.einsum("ai,ajb->ijb", self.matrix, np.einsum("acb,cj->ajb", evaluation.information, self.matrix))
        return ObjectiveEvaluation.from_components(evaluation.value, self.matrix.T @ evaluation.score, curvature)

    def count_call_operations(self) -> float:
        """Return the cost of a call, in multiplications, that does not depend on the number of problems."""
        return count_call_overhead(self.expr, self.forms)

    def stack_targets(self, targets: Sequence[object]) -> _TargetStack | None:
        """Return a function that evaluates any of `targets` in one call, if all have the kernel of this one."""
        key = self.expr, self.constants, self.forms, self.matrix is None
        alike = [t for t in targets if type(t) is Target and (t.expr, t.constants, t.forms, t.matrix is None) == key]
        return _TargetStack(alike) if len(alike) == len(targets) else None

    @property
    def is_affine(self) -> bool:
        """Whether the target is a constant in each group plus one linear form that all groups share."""
        return all(isinstance(differentiate(self.expr, name), Number) for name in self.forms)

    @property
    def direction(self) -> Array | None:
        """The single linear form of the coordinates that the target depends on, or None if there are several."""
        if (index := _find_single_form(self.expr, self.forms)) is None:
            return None
        return (get_identity_matrix(len(self.forms)) if self.matrix is None else self.matrix)[index]


class _TargetStack:
    """Targets that differ only in their constants and linear forms, such as one function at many covariates."""

    def __init__(self, targets: Sequence[Target]) -> None:
        first, self.group_count = targets[0], targets[0].values.shape[1]
        self.in_forms = replace(first, values=np.hstack([each.values for each in targets]), matrix=None)
        self.matrices = None if first.matrix is None else np.array([each.matrix for each in targets])

    def __call__(self, point: Array, groups: Array, target_indices: Array) -> ObjectiveEvaluation:
        columns = target_indices * self.group_count + groups % self.group_count
        if self.matrices is None:
            return self.in_forms(point, columns)
        matrices = self.matrices[target_indices]
        evaluation = self.in_forms(np.einsum("bai,ib->ab", matrices, point), columns)
        gradient, curvature = np.einsum("bai,ab->ib", matrices, evaluation.score), evaluation.information.T
        return ObjectiveEvaluation.from_components(evaluation.value, gradient, (matrices.mT @ curvature @ matrices).T)
